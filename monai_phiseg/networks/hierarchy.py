"""PHiSeg's two halves, for any architecture. Every list here runs from fine to coarse."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_phiseg.networks.base import Latents
from monai_phiseg.networks.blocks import Pool, SmoothLogits, conv, convs, crop, per_sample, upsample
from monai_phiseg.networks.geometry import Pyramid


class Architecture(NamedTuple):
    """All that one PHiSeg does differently from another."""

    channels: tuple[int, ...]
    latent_channels: int
    prior_convs: int  # per level of its encoder
    posterior_convs: int
    shares_coarse_features: bool  # the prior adds each coarser level's features to the finer one's
    head: Callable[[Pyramid, int, int, int], nn.Module]
    stage: Callable[[Pyramid, int, int, int], nn.Module]
    last_stage: Callable[[Pyramid], int]
    sample_cost: Callable[[Pyramid], int]


def encoder_levels(pyramid: Pyramid, in_channels: int, count: int) -> list[nn.Sequential]:
    dims, channels = pyramid.dims, pyramid.channels
    return [convs(dims, in_channels, channels[0], count)] + [
        nn.Sequential(Pool(stride), *convs(dims, narrow, wide, count))
        for stride, narrow, wide in zip(pyramid.strides, channels, channels[1:], strict=False)
    ]


def gaussian(parameters: Tensor, noise: Tensor, given: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Draws, mean and deviation from [B, N, 2 * channels, ...] parameters. One `given` draw may go first along N."""
    mean, spread = parameters.float().chunk(2, dim=2)
    std = F.softplus(spread) + 1e-4
    if given is None:
        return torch.addcmul(mean, std, noise), mean, std
    own = mean.shape[1] - max(1, noise.shape[1])
    return torch.cat([given, torch.addcmul(mean[:, own:], std[:, own:], noise)], dim=1), mean, std


class LatentNet(nn.Module):
    """The prior or the posterior: an encoder, and a diagonal Gaussian per level given the next coarser draw."""

    def __init__(
        self, blocks: Architecture, pyramid: Pyramid, in_channels: int, widths: list[int], is_prior: bool
    ) -> None:
        super().__init__()
        dims, channels = pyramid.dims, pyramid.channels
        depth = blocks.prior_convs if is_prior else blocks.posterior_convs
        self.encoder = nn.ModuleList(encoder_levels(pyramid, in_channels, depth))
        levels = pyramid.down_to(pyramid.finest_latent)
        self.lateral = nn.ModuleList(
            nn.Sequential(conv(dims, channels[at + 1], channels[at], 1), upsample(pyramid.strides[at], smooth=False))
            for at in (levels[1:] if is_prior and blocks.shares_coarse_features else [])
        )
        self.passed_on = widths[0] if len(widths) > 1 else 0
        self.heads = nn.ModuleList(
            blocks.head(pyramid, level, self.passed_on, 2 * width)
            for level, width in zip(levels, reversed(widths), strict=True)
        )

    def encode(self, x: Tensor) -> list[Tensor]:
        """All the work that does not depend on a draw."""
        features: list[Tensor] = []
        for level in self.encoder:
            x = level(x)
            features.append(x)
        for step, lateral in enumerate(self.lateral):
            finer = features[-2 - step]
            features[-2 - step] = finer + crop(lateral(features[-1 - step]), list(finer.shape[2:]))
        conditions: list[Tensor] = []
        for step, head in enumerate(self.heads):
            conditions.insert(0, head.condition(features[-1 - step]))  # type: ignore[operator]
        return conditions

    def forward(self, conditions: list[Tensor], noise: list[Tensor], given: list[Tensor] | None = None) -> Latents:
        """Draw from coarse to fine. The `given` draws, if any, are followed too, and come first along N."""
        draws: list[Tensor] = []
        means: list[Tensor] = []
        stds: list[Tensor] = []
        coarser: Tensor | None = None
        for step, head in enumerate(self.heads):
            condition = conditions[-1 - step]
            parameters = per_sample(head(condition, coarser), condition.shape[0])
            draw, mean, std = gaussian(parameters, noise[-1 - step], None if given is None else given[-1 - step])
            draws.insert(0, draw)
            means.insert(0, mean)
            stds.insert(0, std)
            coarser = draw[:, :, : self.passed_on].flatten(0, 1).to(condition.dtype)
        return Latents(draws, means, stds)


class Decoder(nn.Module):
    """From the draws alone to each level's running sum of foreground logits."""

    def __init__(self, blocks: Architecture, pyramid: Pyramid, latent_channels: int, classes: int) -> None:
        super().__init__()
        last = blocks.last_stage(pyramid)
        levels = pyramid.down_to(last)
        self.stages = nn.ModuleList(blocks.stage(pyramid, level, latent_channels, classes) for level in levels)
        self.grow = nn.ModuleList(
            [nn.Identity(), *(SmoothLogits(pyramid.strides[level - last]) for level in levels[1:])]
        )
        self.factors = [pyramid.factor(level - last) for level in reversed(levels)]
        self.latent_channels = latent_channels
        # Start from "nearly all background", which is what most masks are.
        nn.init.constant_(self.get_parameter("stages.0.to_logits.0.bias"), -4.0)

    def forward(self, draws: list[Tensor], size: list[int], dtype: torch.dtype) -> list[Tensor]:
        """[B, N, C-1, ...] in float32 per level, `factors` times smaller than `size`."""
        features: Tensor | None = None
        total: Tensor | None = None
        sums: list[Tensor] = []
        for step, (stage, grow) in enumerate(zip(self.stages, self.grow)):  # noqa: B905 (TorchScript has no strict)
            draw: Tensor | None = None
            if step < len(draws):
                draw = draws[-1 - step][:, :, : self.latent_channels].flatten(0, 1).to(dtype)
            features, residual = stage(draw, features)
            factor = self.factors[-1 - step]
            shape = [(length + factor[axis] - 1) // factor[axis] for axis, length in enumerate(size)]
            logits = crop(residual, shape).float()
            if total is not None:
                logits = logits + crop(grow(total), shape)
            total = logits
            sums.insert(0, per_sample(logits, draws[0].shape[0]))
        return sums
