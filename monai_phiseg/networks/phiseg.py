"""PHiSeg: Baumgartner et al., "Capturing Uncertainty in Medical Image Segmentation", arXiv:1906.04045."""

from collections.abc import Sequence

import torch
from torch import Tensor

from monai_phiseg.errors import InputError
from monai_phiseg.networks.base import Latents, SamplingNetwork, TrainingPass
from monai_phiseg.networks.blocks import with_background
from monai_phiseg.networks.compact import COMPACT, LEAN
from monai_phiseg.networks.geometry import Pyramid
from monai_phiseg.networks.hierarchy import Decoder, LatentNet
from monai_phiseg.networks.paper import PAPER

ARCHITECTURES = {"lean": LEAN, "compact": COMPACT, "paper": PAPER}


class PHiSeg(SamplingNetwork):
    """A network that draws plausible segmentations, through one Gaussian latent map per resolution level.

    Everything given per level (`temperature`, `noise`, draws) runs from the finest level to the coarsest.

    Args:
        spatial_dims: 2 or 3.
        in_channels: the image's channels.
        out_channels: the classes, counting the background.
        architecture: "compact"; "lean", which does about half its work; or "paper", the original, which does far more.
        latent_levels: how many of the coarsest levels carry a latent. By default all but the finest two.
        channels: the encoder's width at each resolution level.
        strides: the pooling between each two levels, as a number or one per axis: (2, 2, 1) suits thick slices.
        latent_channels: the channels of each latent map.
        presence: give the coarsest latent one more channel, whose sign decides whether a sample finds anything.
            It suits images of one object that some raters do not mark at all.
        width: scales every entry of `channels`.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        architecture: str = "compact",
        latent_levels: int | None = None,
        channels: Sequence[int] | None = None,
        strides: Sequence[int | Sequence[int]] | None = None,
        latent_channels: int | None = None,
        presence: bool = False,
        width: float = 1.0,
    ) -> None:
        super().__init__(spatial_dims, in_channels, out_channels)
        if architecture not in ARCHITECTURES:
            raise InputError(f"architecture is {architecture!r}; use one of {', '.join(ARCHITECTURES)}")
        blocks = ARCHITECTURES[architecture]
        pyramid = Pyramid(spatial_dims, channels, blocks.channels, strides, width, latent_levels)
        latent_channels = latent_channels or blocks.latent_channels
        levels = range(pyramid.finest_latent, pyramid.coarsest + 1)

        self.presence = presence
        self.latent_widths = [latent_channels] * (len(levels) - 1) + [latent_channels + presence]
        self.latent_strides = [pyramid.factor(level) for level in levels]
        self.prior = LatentNet(blocks, pyramid, in_channels, self.latent_widths, is_prior=True)
        self.posterior = LatentNet(blocks, pyramid, in_channels + out_channels, self.latent_widths, is_prior=False)
        self.decoder = Decoder(blocks, pyramid, latent_channels, out_channels - 1)
        self.logit_strides = self.decoder.factors
        self.sample_cost = 2 * out_channels + blocks.sample_cost(pyramid)

    def encode_image(self, image: Tensor) -> list[Tensor]:
        return self.prior.encode(image)

    def draw(self, conditions: list[Tensor], noise: list[Tensor], size: list[int]) -> Tensor:
        return self.decode(self.prior(conditions, noise).draws, size, conditions[0].dtype)

    def decode(self, draws: list[Tensor], size: list[int], dtype: torch.dtype = torch.float32) -> Tensor:
        """[B, N, C, *size] logits from the draws. The image has no other way to the output."""
        logits = self.decoder(draws, size, dtype)[0]
        if self.presence:
            absent = draws[-1][:, :, -1].flatten(2).sum(dim=2) < 0
            logits = logits.masked_fill(absent.reshape(list(absent.shape) + [1] * (len(size) + 1)), -20.0)
        return with_background(logits)

    @torch.jit.export
    def mean_prior(self, image: Tensor) -> Latents:
        """The prior of each image, with every latent at its mean."""
        return self.prior(self.encode(image), self.no_noise(image))

    @torch.jit.unused
    def scale_presence(self, factor: float, shift: float = 0.0) -> None:
        """Multiply the `presence_score` by `factor`, then move the mean of its channel by `shift`."""
        *_, weight, bias = self.prior.heads[0].parameters()
        with torch.no_grad():
            weight[self.latent_widths[-1] - 1] *= factor
            bias[self.latent_widths[-1] - 1].mul_(factor).add_(shift)

    @torch.jit.unused
    def training_pass(self, image: Tensor, conditions: list[Tensor], mask: Tensor, noise: list[Tensor]) -> TrainingPass:
        seen = self.posterior.encode(torch.cat([image, mask - 0.5], dim=1))
        posterior = self.posterior(seen, self.draw_noise(image, 1))
        prior = self.prior(conditions, noise, posterior.draws)
        return TrainingPass(posterior, prior, self.decoder(prior.draws, list(image.shape[2:]), conditions[0].dtype))
