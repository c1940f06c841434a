"""One training step, from a batch of windows to updated weights, with nothing in it that waits for the device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from monai_phiseg import distributed
from monai_phiseg.losses import PHiSegLoss
from monai_phiseg.networks import SamplingNetwork
from monai_phiseg.networks.base import presence_score
from monai_phiseg.networks.graphs import Graphed
from monai_phiseg.networks.precision import fast_dtype, to_channels_last
from monai_phiseg.transforms import BatchAugment


class Objective(nn.Module):
    """A network and its loss as one module, which DDP can wrap and `torch.compile` can take whole."""

    def __init__(self, network: SamplingNetwork, loss: PHiSegLoss, check: bool = True) -> None:
        super().__init__()
        self.network, self.loss, self.check = network, loss, check

    def forward(
        self, image: Tensor, raters: Tensor, weights: Tensor | None = None, chance: Tensor | None = None
    ) -> Tensor:
        return self.loss.compute(self.network, image, raters, weights, chance=chance, check=self.check)


class TrainStep:
    """`step(image, raters, weights)` augments, updates the weights and returns the loss and its terms, by name.

    On one GPU the whole step is a CUDA graph. Below an eighth of the full learning rate, the augmentation fades with
    it: training ends on sharp images like those that the network will get, too late to learn them by heart.

    Args:
        max_norm: the gradient is clipped to this norm, unless it is None.
        compile: also run the objective through `torch.compile`, which takes about a minute to start.
        ddp: arguments for `DistributedDataParallel`, which is used when there are several processes.
    """

    def __init__(
        self,
        network: SamplingNetwork,
        loss: PHiSegLoss,
        optimizer: torch.optim.Optimizer,
        augment: BatchAugment,
        max_norm: float | None = 1.0,
        compile: bool = False,
        ddp: dict[str, Any] | None = None,
    ) -> None:
        self.network, self.loss, self.optimizer, self.augment = network, loss, optimizer, augment
        self.parameters, self.max_norm = list(network.parameters()), max_norm
        self.device = self.parameters[0].device
        self.dtype, self.base_rate = fast_dtype(self.device), optimizer.defaults["lr"]
        to_channels_last(network, network.spatial_dims)
        self.objective: Any = Objective(network, loss, check=False)
        alone = distributed.world_size() == 1
        if not alone:
            self.objective = DistributedDataParallel(self.objective, **(ddp or {}))
        if compile:
            self.objective = torch.compile(self.objective)
        self.graphed = alone and self.device.type == "cuda" and "capturable" in optimizer.defaults
        self.run = self._runner()
        self.teacher: Any = None
        self.rate, self.strength = (torch.zeros((), device=self.device) for _ in range(2))  # a graph reads them here

    def __call__(self, image: Tensor, raters: Tensor, weights: Tensor, rate_factor: float = 1.0) -> dict[str, Tensor]:
        rate = self.base_rate * rate_factor
        self.strength.fill_(min(1.0, 8 * rate_factor))
        for group in self.optimizer.param_groups:
            group.update(lr=self.rate.fill_(rate) if self.graphed else rate, capturable=self.graphed)
        return self.run(image, raters, weights)

    def learn_presence_from(self, teacher: nn.Module) -> None:
        """Take the chance of finding anything from this network, and no longer from the raters."""
        if teacher is not self.teacher:
            self.teacher, self.run = teacher, self._runner()

    def _runner(self) -> Callable[..., dict[str, Tensor]]:
        return Graphed(self._step, warmup=3) if self.graphed else self._step

    def _step(self, image: Tensor, raters: Tensor, weights: Tensor) -> dict[str, Tensor]:
        image, raters = self.augment(image, raters, self.network.out_channels, self.strength)
        self.optimizer.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16, cache_enabled=False):
            chance = (
                None if self.teacher is None else torch.special.ndtr(presence_score(self.teacher.mean_prior(image)))
            )
            loss = self.objective(image, raters, weights, chance)
        loss.backward()
        if self.max_norm is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.max_norm, foreach=True)
        self.optimizer.step()
        return {"loss": loss.detach(), **self.loss.terms}
