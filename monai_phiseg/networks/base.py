"""What every network here offers: a mean prediction, samples, and a pass for `PHiSegLoss`."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from monai_phiseg.errors import InputError
from monai_phiseg.networks.blocks import like, plain
from monai_phiseg.networks.context import attach_context


class Latents(NamedTuple):
    """Per level, [B, N, channels, ...] in float32. The coarsest `mean` and `std` have N = 1: no draw precedes them."""

    draws: list[Tensor]
    mean: list[Tensor]
    std: list[Tensor]


def presence_score(prior: Latents) -> Tensor:
    """[B]. The normal distribution function of this is the chance that a sample with `presence` finds something."""
    mean, std = _presence_channel(prior)
    return mean.sum(1) / std.square().sum(1).sqrt()


def presence_unit(prior: Latents) -> Tensor:
    """[B]. The shift of the presence channel's mean that raises the `presence_score` by 1."""
    std = _presence_channel(prior)[1]
    return std.norm(dim=1) / std.shape[1]


def presence_noise_unit(prior: Latents) -> Tensor:
    """[B]. The shift of the presence channel's noise that does the same."""
    std = _presence_channel(prior)[1]
    return std.norm(dim=1) / std.sum(1)


def _presence_channel(prior: Latents) -> list[Tensor]:
    return [each[-1][:, 0, -1].flatten(1) for each in (prior.mean, prior.std)]


class TrainingPass(NamedTuple):
    """What a loss needs. Along N, the posterior's draw comes first and the prior's own samples follow."""

    posterior: Latents
    prior: Latents
    logits: list[Tensor]  # of the foreground classes, per supervised level


class SamplingNetwork(nn.Module):
    """A segmentation network with Gaussian latents. Whatever is given per level runs from the finest to the coarsest.

    Subclasses define `encode_image`, `draw` and `training_pass`, and describe their latents by the attributes below.
    """

    def __init__(self, spatial_dims: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        if spatial_dims not in (2, 3):
            raise InputError(f"spatial_dims is {spatial_dims}; use 2 or 3")
        if out_channels < 2:
            raise InputError(f"out_channels is {out_channels}; it counts the background, so use 2 or more")
        self.spatial_dims, self.in_channels, self.out_channels = spatial_dims, in_channels, out_channels
        self.presence = False
        self.latent_widths = [0]
        self.latent_strides = [[1 << 30] * spatial_dims]  # voxels per latent value: this is one for the whole image
        self.logit_strides = [[1] * spatial_dims]
        self.sample_cost = out_channels  # roughly, the activations that one voxel of one sample holds

    if TYPE_CHECKING:

        def encode_image(self, image: Tensor) -> list[Tensor]:
            """All the work that does not depend on a draw."""

        def draw(self, conditions: list[Tensor], noise: list[Tensor], size: list[int]) -> Tensor:
            """[B, N, C, *size] logits of encoded images."""

        def training_pass(
            self, image: Tensor, conditions: list[Tensor], mask: Tensor, noise: list[Tensor]
        ) -> TrainingPass:
            """Decode one posterior draw for the one-hot `mask` and, in the same batch, the prior's for `noise`."""

    def forward(self, image: Tensor) -> Tensor:
        """[B, C, ...] logits with every latent at its mean. In training, `PHiSegLoss` must be what scores them."""
        conditions = self.encode(image)
        if not torch.jit.is_scripting():
            return self._forward_eagerly(image, conditions)
        return self.predict_mean(conditions, list(image.shape[2:]))

    @torch.jit.unused
    def _forward_eagerly(self, image: Tensor, conditions: list[Tensor]) -> Tensor:
        if self.training and torch.is_grad_enabled():
            return like(attach_context(self, plain(image), conditions), image)
        return like(self.predict_mean(conditions, list(image.shape[2:])), image)

    @torch.jit.export
    def sample(
        self,
        image: Tensor,
        num_samples: int = 16,
        generator: torch.Generator | None = None,
        temperature: float | list[float] = 1.0,
        noise: list[Tensor] | None = None,
        chunk_size: int | None = None,
    ) -> Tensor:
        """[B, N, C, ...] logits of independent samples. The image is encoded once. Call `eval()` first.

        Args:
            image: [B, channels, ...].
            num_samples: N.
            generator: the source of the noise.
            temperature: scales the noise, with one number or one per level. At 0 a level stays at its mean.
            noise: standard normal maps as from `draw_noise`. They set N.
            chunk_size: how many samples of each image are decoded at once. It does not change the result.
        """
        conditions = self.encode(image)
        size = list(image.shape[2:])
        noise = self.prepare_noise(image, num_samples, generator, temperature, noise)
        count = noise[0].shape[1]
        step = max(1, self.fitting(size, 1 << 27) // image.shape[0]) if chunk_size is None else chunk_size
        out = torch.empty([image.shape[0], count, self.out_channels] + size, device=image.device)
        for start in range(0, count, step):
            out[:, start : start + step] = self.draw(conditions, [n[:, start : start + step] for n in noise], size)
        return out

    def encode(self, image: Tensor) -> list[Tensor]:
        if image.dim() != self.spatial_dims + 2 or image.shape[1] != self.in_channels:
            raise InputError(
                f"the image has shape {list(image.shape)}; this network takes a batch axis, "
                f"{self.in_channels} channel(s) and {self.spatial_dims} spatial axes"
            )
        return self.encode_image(plain(image))

    def predict_mean(self, conditions: list[Tensor], size: list[int]) -> Tensor:
        return self.draw(conditions, self.no_noise(conditions[0]), size)[:, 0]

    def no_noise(self, beside: Tensor) -> list[Tensor]:
        zero = torch.zeros([1] * (self.spatial_dims + 3), device=beside.device)
        return [zero for _ in self.latent_widths]

    @torch.jit.export
    def draw_noise(self, image: Tensor, num_samples: int, generator: torch.Generator | None = None) -> list[Tensor]:
        """Standard normal [B, N, channels, ...] maps, one per level, on the image's device."""
        device = image.device
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a test that stands alone)
            if generator is not None:
                device = generator.device
        return [
            torch.randn([image.shape[0], num_samples] + shape, generator=generator, device=device).to(image.device)
            for shape in self.latent_shapes(list(image.shape[2:]))
        ]

    def latent_shapes(self, size: list[int]) -> list[list[int]]:
        return [
            [self.latent_widths[level]] + [(length + step[axis] - 1) // step[axis] for axis, length in enumerate(size)]
            for level, step in enumerate(self.latent_strides)
        ]

    def prepare_noise(
        self,
        image: Tensor,
        num_samples: int,
        generator: torch.Generator | None,
        temperature: float | list[float],
        noise: list[Tensor] | None,
    ) -> list[Tensor]:
        """The arguments of `sample`, checked and turned into scaled noise."""
        if noise is None:
            if num_samples < 1:
                raise InputError(f"num_samples is {num_samples}; use 1 or more")
            noise = self.draw_noise(image, num_samples, generator)
        expected = [[image.shape[0], noise[0].shape[1]] + shape for shape in self.latent_shapes(list(image.shape[2:]))]
        if len(noise) != len(expected) or not all([list(n.shape) == expected[i] for i, n in enumerate(noise)]):  # noqa: C419
            raise InputError(f"the noise does not fit this image; it must have the shapes {expected}")
        scales = [float(temperature) for _ in noise] if isinstance(temperature, (int, float)) else list(temperature)
        if len(scales) != len(noise):
            raise InputError(f"temperature has {len(scales)} values; give one, or one for each of {len(noise)} levels")
        return [level if scales[index] == 1.0 else level * scales[index] for index, level in enumerate(noise)]

    def fitting(self, size: list[int], activations: int) -> int:
        """How many samples of this size can be decoded within a number of activations; at least one."""
        cost = self.sample_cost
        for length in size:
            cost *= length
        return max(1, activations // cost)
