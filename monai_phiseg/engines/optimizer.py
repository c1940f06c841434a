"""Muon (Jordan et al. 2024) for the hidden convolutions, and AdamW for the rest."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from monai_phiseg.networks.precision import fast_dtype


class Muon(torch.optim.AdamW):
    """AdamW, except that each hidden convolution steps along its momentum with the singular values evened out.

    `torch.optim.Muon` takes only matrices, one at a time, and cannot be captured in a CUDA graph with a changing
    learning rate. Updates are scaled to the size of AdamW's, so that one learning rate serves both kinds.
    """

    def __init__(self, params: Iterable[Tensor], momentum: float = 0.9, **adamw: Any) -> None:
        params = list(params)
        hidden = [p.dim() > 2 and min(p.shape[:2]) >= 16 for p in params]
        kernels, others = (
            [p for p, flag in zip(params, hidden, strict=True) if flag == kind] for kind in (True, False)
        )
        super().__init__([{"params": others}], **adamw)
        self.add_param_group({"params": kernels, "orthogonal": momentum})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups.pop()
        try:
            super().step()
        finally:
            self.param_groups.append(group)
        by_shape = defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None:
                by_shape[parameter.shape].append(parameter)
        for parameters in by_shape.values():
            self._step_alike(parameters, group["lr"], group["weight_decay"], group["orthogonal"])

    def _step_alike(self, parameters: list[Any], lr: Any, decay: float, momentum: float) -> None:
        rows = []
        for parameter in parameters:
            state = self.state[parameter]
            if not state:
                state.update(step=torch.zeros(()), velocity=torch.zeros_like(parameter))
            state["velocity"].lerp_(parameter.grad, 1 - momentum)
            rows.append(
                parameter.grad.lerp(state["velocity"], momentum).movedim(1, -1).to(fast_dtype(parameter.device))
            )
        directions = torch.stack(rows)
        matrices = directions.flatten(2)
        updates = orthogonalise(matrices).float() * (lr * 0.2 * max(matrices.shape[1:]) ** 0.5)
        for parameter, update in zip(parameters, updates.reshape(directions.shape), strict=True):
            parameter.mul_(1 - lr * decay).sub_(update.movedim(-1, 1))


def orthogonalise(x: Tensor) -> Tensor:
    """Bring the singular values of [n, rows, columns] near 1, by five Newton-Schulz steps."""
    if x.shape[1] > x.shape[2]:
        return orthogonalise(x.mT).mT
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
