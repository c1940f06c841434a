"""The `compact` and `lean` architectures, which do all their per-sample work at the latents' resolutions."""

from functools import partial
from math import prod

from torch import Tensor, nn

from monai_phiseg.networks.blocks import PixelShuffle, conv, conv_norm, convs, crop, per_sample, upsample
from monai_phiseg.networks.geometry import Pyramid
from monai_phiseg.networks.hierarchy import Architecture


class Head(nn.Module):
    """The parameters of one level's Gaussian, from the image's features and the coarser draw."""

    def __init__(
        self, pyramid: Pyramid, level: int, latent_channels: int, out_channels: int, lean: bool = False
    ) -> None:
        super().__init__()
        dims, width = pyramid.dims, pyramid.channels[min(1 if lean else 2, pyramid.coarsest)]
        self.condition = conv_norm(dims, pyramid.channels[level], width)
        self.from_coarser = None
        if level < pyramid.coarsest:
            self.from_coarser = nn.Sequential(
                upsample(pyramid.strides[level], smooth=not lean), conv(dims, latent_channels, width, bias=False)
            )
        self.body = nn.Sequential(nn.ReLU(), *convs(dims, width, width, 1), conv(dims, width, out_channels, 1))

    def forward(self, condition: Tensor, coarser: Tensor | None) -> Tensor:
        x = condition
        if self.from_coarser is not None and coarser is not None:
            drawn = crop(self.from_coarser(coarser), list(condition.shape[2:]))
            x = (per_sample(drawn, condition.shape[0]) + condition.unsqueeze(1)).flatten(0, 1)
        return self.body(x)


class Stage(nn.Module):
    """One level of the decoder. Its logits are up to two levels finer than its features."""

    def __init__(self, pyramid: Pyramid, level: int, latent_channels: int, classes: int, lean: bool = False) -> None:
        super().__init__()
        dims, width = pyramid.dims, pyramid.channels[level]
        self.from_draw = conv(dims, latent_channels, width) if level >= pyramid.finest_latent else None
        self.from_coarser = None
        if level < pyramid.coarsest:
            self.from_coarser = nn.Sequential(
                conv(dims, pyramid.channels[level + 1], width, 1), upsample(pyramid.strides[level], smooth=False)
            )
        self.body = nn.Sequential(nn.ReLU(inplace=True), *convs(dims, width, width, 1 if lean else 2))
        factor = pyramid.factor(level, level - last_stage(pyramid))
        self.to_logits = nn.Sequential(conv(dims, width, classes * prod(factor), 1), PixelShuffle(factor))
        # The voxels of one block start alike. Unlearning a random checkerboard is slow, above all for SGD.
        for parameter in self.to_logits.parameters():
            parameter.data = parameter.data[:: prod(factor)].repeat_interleave(prod(factor), dim=0)

    def forward(self, draw: Tensor | None, coarser: Tensor | None) -> tuple[Tensor, Tensor]:
        x: Tensor | None = None
        if self.from_draw is not None and draw is not None:
            x = self.from_draw(draw)
        if self.from_coarser is not None and coarser is not None:
            grown = self.from_coarser(coarser)
            x = grown if x is None else x.add_(crop(grown, list(x.shape[2:])))
        assert x is not None
        features = self.body(x)
        return features, self.to_logits(features)


def last_stage(pyramid: Pyramid) -> int:
    """The decoder's finest level. With few latent levels it goes on past the finest latent."""
    return min(2, pyramid.finest_latent)


def sample_cost(pyramid: Pyramid) -> int:
    level = last_stage(pyramid)
    return 2 * pyramid.channels[level] // prod(pyramid.factor(level))


COMPACT = Architecture(
    channels=(16, 32, 64, 96, 128, 128, 128),
    latent_channels=4,
    prior_convs=2,
    posterior_convs=2,
    shares_coarse_features=True,
    head=Head,
    stage=Stage,
    last_stage=last_stage,
    sample_cost=sample_cost,
)
# The prior's encoder, which alone has to understand the image, stays whole.
LEAN = COMPACT._replace(posterior_convs=1, head=partial(Head, lean=True), stage=partial(Stage, lean=True))
