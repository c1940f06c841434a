"""The networks that PHiSeg is compared with. They have its interface, and train with `PHiSegLoss`."""

from bisect import bisect_left
from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from monai.networks.nets import UNet
from torch import Tensor, nn
from torch.nn import functional as F

from monai_phiseg.networks.base import Latents, SamplingNetwork, TrainingPass
from monai_phiseg.networks.blocks import conv, convs, crop, per_sample, upsample, with_background
from monai_phiseg.networks.geometry import Pyramid
from monai_phiseg.networks.hierarchy import encoder_levels, gaussian
from monai_phiseg.networks.paper import PAPER
from monai_phiseg.networks.phiseg import PHiSeg


class GlobalLatent(nn.Module):
    """The parameters of one Gaussian code for a whole image, as [B, 1, 2 * size, 1, ...]."""

    def __init__(self, pyramid: Pyramid, in_channels: int, size: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(*encoder_levels(pyramid, in_channels, PAPER.prior_convs))
        self.head = conv(pyramid.dims, pyramid.channels[-1], 2 * size, 1)
        self.axes = list(range(2, 2 + pyramid.dims))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x).mean(self.axes, keepdim=True)).unsqueeze(1)


class ProbabilisticUNet(SamplingNetwork):
    """Kohl et al. 2018, arXiv:1806.05034: a U-Net whose last features are combined with one random code per image.

    The arguments are those of `PHiSeg`, and the default widths those of its `paper` architecture.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        channels: Sequence[int] | None = None,
        strides: Sequence[int | Sequence[int]] | None = None,
        latent_channels: int = 6,
        width: float = 1.0,
    ) -> None:
        super().__init__(spatial_dims, in_channels, out_channels)
        pyramid = Pyramid(spatial_dims, channels, PAPER.channels, strides, width)
        widths, finer = pyramid.channels, pyramid.down_to(0)[1:]
        self.down = nn.ModuleList(encoder_levels(pyramid, in_channels, PAPER.prior_convs))
        self.grow = nn.ModuleList(upsample(pyramid.strides[level], smooth=True) for level in finer)
        self.up = nn.ModuleList(
            convs(spatial_dims, widths[level] + widths[level + 1], widths[level], PAPER.prior_convs) for level in finer
        )
        self.prior = GlobalLatent(pyramid, in_channels, latent_channels)
        self.posterior = GlobalLatent(pyramid, in_channels + out_channels, latent_channels)
        # A 1x1 convolution of the features joined with the tiled code is the sum of one of each.
        self.from_features = conv(spatial_dims, widths[0], widths[0], 1)
        self.from_code = conv(spatial_dims, latent_channels, widths[0], 1, bias=False)
        last = conv(spatial_dims, widths[0], out_channels - 1, 1)
        nn.init.constant_(last.get_parameter("bias"), -4.0)
        self.combine = nn.Sequential(nn.ReLU(), conv(spatial_dims, widths[0], widths[0], 1), nn.ReLU(), last)
        self.latent_widths = [latent_channels]
        self.sample_cost = 2 * out_channels + 2 * widths[0]

    def encode_image(self, image: Tensor) -> list[Tensor]:
        x = image
        skips: list[Tensor] = []
        for level in self.down:
            x = level(x)
            skips.append(x)
        for step, (grow, up) in enumerate(zip(self.grow, self.up)):  # noqa: B905 (TorchScript has no strict)
            skip = skips[-2 - step]
            x = up(torch.cat([skip, crop(grow(x), list(skip.shape[2:])).to(skip.dtype)], dim=1))
        return [self.from_features(x), self.prior(image)]

    def draw(self, conditions: list[Tensor], noise: list[Tensor], size: list[int]) -> Tensor:
        return with_background(self._decode(conditions[0], gaussian(conditions[1], noise[0])[0]))

    def _decode(self, features: Tensor, codes: Tensor) -> Tensor:
        shifts = per_sample(self.from_code(codes.flatten(0, 1).to(features.dtype)), features.shape[0])
        return per_sample(self.combine((features.unsqueeze(1) + shifts).flatten(0, 1)), features.shape[0]).float()

    @torch.jit.unused
    def training_pass(self, image: Tensor, conditions: list[Tensor], mask: Tensor, noise: list[Tensor]) -> TrainingPass:
        posterior = gaussian(self.posterior(torch.cat([image, mask - 0.5], dim=1)), self.draw_noise(image, 1)[0])
        prior = gaussian(conditions[1], noise[0], posterior[0])
        latents = (Latents([draw], [mean], [std]) for draw, mean, std in (posterior, prior))
        return TrainingPass(next(latents), next(latents), [self._decode(conditions[0], prior[0])])


class DeterministicUNet(SamplingNetwork):
    """MONAI's `UNet` behind the same interface. It has no latent, so its samples are all alike."""

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        channels: Sequence[int] | None = None,
        strides: Sequence[int | Sequence[int]] | None = None,
        width: float = 1.0,
    ) -> None:
        super().__init__(spatial_dims, in_channels, out_channels)
        pyramid = Pyramid(spatial_dims, channels, PAPER.channels, strides, width)
        steps: list = [tuple(stride) for stride in pyramid.strides]
        self.unet = UNet(
            spatial_dims, in_channels, out_channels - 1, pyramid.channels, steps, num_res_units=2, norm="batch"
        )
        self.multiple = pyramid.factor(pyramid.coarsest)

    def encode_image(self, image: Tensor) -> list[Tensor]:
        size = list(image.shape[2:])
        padding: list[int] = []
        for axis, length in enumerate(size):
            padding = [0, -length % self.multiple[axis]] + padding
        image = F.pad(image, padding)
        if self.spatial_dims == 3 and self.training and not image.is_cuda:  # see `blocks.Conv3d`
            with torch.autocast("cpu", enabled=False):
                logits = self.unet(image)
        else:
            logits = self.unet(image)
        return [crop(logits, size).float().unsqueeze(1) - 4.0]

    def draw(self, conditions: list[Tensor], noise: list[Tensor], size: list[int]) -> Tensor:
        return with_background(conditions[0]).repeat_interleave(noise[0].shape[1], dim=1)

    @torch.jit.unused
    def training_pass(self, image: Tensor, conditions: list[Tensor], mask: Tensor, noise: list[Tensor]) -> TrainingPass:
        nothing = self.draw_noise(image, 1)
        latents = Latents(nothing, nothing, nothing)
        return TrainingPass(latents, latents, [conditions[0].repeat_interleave(1 + noise[0].shape[1], dim=1)])


def matched_one_level(patch_size: Sequence[int], width: float = 1.0, **arguments: Any) -> PHiSeg:
    """`PHiSeg(**arguments)` without its hierarchy: one latent level, with as many latent values and parameters."""

    def parameters(**changes: Any) -> int:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in PHiSeg(**(arguments | changes)).parameters())

    with torch.device("meta"):
        shapes = PHiSeg(**arguments).latent_shapes(list(patch_size))
    single: dict[str, Any] = {
        "latent_levels": 1,
        "latent_channels": round(sum(map(prod, shapes)) / prod(shapes[-1][1:])),
    }
    widths = [width * step / 100 for step in range(50, 400)]
    first = bisect_left(widths[:-1], parameters(width=width), key=lambda each: parameters(width=each, **single))
    return PHiSeg(**(arguments | single), width=widths[first])
