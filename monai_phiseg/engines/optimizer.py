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
        kernels = [parameter for parameter in group["params"] if parameter.grad is not None]
        if kernels:
            self._step_kernels(kernels, group["lr"], group["weight_decay"], group["orthogonal"])

    def _step_kernels(self, kernels: list[Any], lr: Any, decay: float, momentum: float) -> None:
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel].update(step=torch.zeros(()), velocity=torch.zeros_like(kernel))
        gradients, velocities = [each.grad for each in kernels], [self.state[each]["velocity"] for each in kernels]
        torch._foreach_lerp_(velocities, gradients, 1 - momentum)
        updates = torch._foreach_lerp(gradients, velocities, momentum)
        batches = defaultdict(list)
        for update in updates:  # padding costs a GPU less than more launches do
            batches[None if update.is_cuda else update.shape].append(update.movedim(1, -1))
        for batch in batches.values():
            orthogonalise_each(batch)
        torch._foreach_mul_(updates, [0.2 * max(_matrix_shape(each)) ** 0.5 for each in kernels])
        torch._foreach_add_(updates, kernels, alpha=decay)
        torch._foreach_mul_(updates, lr)
        torch._foreach_sub_(kernels, updates)


def _matrix_shape(kernel: Tensor) -> tuple[int, int]:
    return len(kernel), kernel.numel() // len(kernel)


def orthogonalise_each(kernels: list[Tensor]) -> None:
    """In place, and as one batch. Rows and columns of zeros stay zero, and change nothing else."""
    shapes = [_matrix_shape(each) for each in kernels]
    largest = [max(lengths) for lengths in zip(*shapes, strict=True)]
    batch = kernels[0].new_zeros((len(kernels), *largest), dtype=fast_dtype(kernels[0].device))
    slots = [
        matrix[:rows, :columns].view(kernel.shape)
        for matrix, (rows, columns), kernel in zip(batch, shapes, kernels, strict=True)
    ]
    torch._foreach_copy_(slots, kernels)
    batch.copy_(orthogonalise(batch))
    torch._foreach_copy_(kernels, slots)


def orthogonalise(x: Tensor) -> Tensor:
    """Bring the singular values of [n, rows, columns] near 1, by five Newton-Schulz steps."""
    if x.shape[1] > x.shape[2]:
        return orthogonalise(x.mT).mT
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
