"""The blocks of the `paper` architecture, as in the code that Baumgartner et al. released."""

import torch
from torch import Tensor, nn

from monai_phiseg.networks.blocks import conv, convs, crop, upsample
from monai_phiseg.networks.geometry import Pyramid
from monai_phiseg.networks.hierarchy import Architecture


class Head(nn.Module):
    """The parameters of one level's Gaussian, from the image's features and the coarser draw."""

    def __init__(self, pyramid: Pyramid, level: int, latent_channels: int, out_channels: int) -> None:
        super().__init__()
        dims, features = pyramid.dims, pyramid.channels[level]
        self.condition = nn.Identity()
        self.from_coarser = None
        self.body = nn.Sequential(conv(dims, features, out_channels, 1))
        if level < pyramid.coarsest:
            drawn, width = 2 * pyramid.channels[0], pyramid.channels[level - pyramid.finest_latent]
            self.from_coarser = nn.Sequential(
                upsample(pyramid.strides[level], smooth=True), *convs(dims, latent_channels, drawn, 2)
            )
            self.body = nn.Sequential(*convs(dims, features + drawn, width, 2), conv(dims, width, out_channels, 1))

    def forward(self, condition: Tensor, coarser: Tensor | None) -> Tensor:
        x = condition
        if self.from_coarser is not None and coarser is not None:
            drawn = crop(self.from_coarser(coarser), list(condition.shape[2:]))
            x = torch.cat([condition.repeat_interleave(drawn.shape[0] // condition.shape[0], dim=0), drawn], dim=1)
        return self.body(x)


class Stage(nn.Module):
    """One level of the decoder. It first upsamples its draw, so that the finest stage works at full resolution."""

    def __init__(self, pyramid: Pyramid, level: int, latent_channels: int, classes: int) -> None:
        super().__init__()
        dims, output_level = pyramid.dims, level - pyramid.finest_latent
        width = features = pyramid.channels[output_level]
        self.from_draw = convs(dims, latent_channels, width, 2)
        for stride in reversed(pyramid.strides[output_level:level]):
            self.from_draw.extend([upsample(stride, smooth=True), *convs(dims, width, width, 1)])
        self.from_coarser = None
        self.body = nn.Sequential()
        if level < pyramid.coarsest:
            features = pyramid.channels[level]
            coarser = pyramid.channels[level + 1 if level + 1 < pyramid.coarsest else output_level + 1]
            self.from_coarser = nn.Sequential(
                upsample(pyramid.strides[output_level], smooth=True), *convs(dims, coarser, width, 1)
            )
            self.body = convs(dims, 2 * width, features, 2)
        self.to_logits = nn.Sequential(conv(dims, features, classes, 1))

    def forward(self, draw: Tensor | None, coarser: Tensor | None) -> tuple[Tensor, Tensor]:
        assert draw is not None
        x = self.from_draw(draw)
        if self.from_coarser is not None and coarser is not None:
            x = torch.cat([x, crop(self.from_coarser(coarser), list(x.shape[2:]))], dim=1)
        features = self.body(x)
        return features, self.to_logits(features)


def last_stage(pyramid: Pyramid) -> int:
    return pyramid.finest_latent


def sample_cost(pyramid: Pyramid) -> int:
    return 2 * pyramid.channels[pyramid.finest_latent]


PAPER = Architecture(
    channels=(32, 64, 128, 192, 192, 192, 192),
    latent_channels=2,
    prior_convs=3,
    posterior_convs=3,
    shares_coarse_features=False,
    head=Head,
    stage=Stage,
    last_stage=last_stage,
    sample_cost=sample_cost,
)
