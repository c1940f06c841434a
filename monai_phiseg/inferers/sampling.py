"""Coherent samples of images of any size."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from monai.inferers import Inferer
from torch import Tensor

from monai_phiseg.errors import InputError
from monai_phiseg.inferers.blending import Piece, blended
from monai_phiseg.inferers.neighbours import terms
from monai_phiseg.inferers.windows import Axis, on_canvas
from monai_phiseg.metrics.functional import EPSILON
from monai_phiseg.networks import Sampler
from monai_phiseg.networks.base import presence_noise_unit, presence_score
from monai_phiseg.networks.blocks import like, plain
from monai_phiseg.transforms.grid import as_images
from monai_phiseg.transforms.samples import largest_shapes


class Drawn(NamedTuple):
    labels: Tensor  # [N, ...] uint8 class indices
    moments: Tensor | None  # [2C, ...]: the means over samples of each class's probability, then of its logarithm


def background_moments(classes: int) -> Tensor:
    """The `Drawn.moments` of a voxel that is certainly background."""
    certain = torch.eye(classes)[0]
    return torch.cat([certain, (certain + EPSILON).log()])


def likeliest(logits: Tensor) -> Tensor:
    """`logits.argmax(2)` as uint8. Class by class, the CPU is several times faster."""
    best, *others = logits.unbind(2)
    chosen = (others[0] > best).byte()
    for index, (earlier, this) in enumerate(itertools.pairwise(others), 2):
        best = torch.maximum(best, earlier)
        chosen = torch.maximum(chosen, (this > best).byte() * index)
    return chosen


class SamplingInferer(Inferer):
    """`inferer(images, network)` gives [B, N, ...] uint8 label maps, each one whole shape.

    All windows of a sample read one noise field and are blended before its classes are chosen, so they neither meet
    in seams nor average each other away. A 2D network takes a volume slice by slice, with the same noise for each.

    Args:
        roi_size: the window, which should be the size that the network was trained on. By default the whole image.
        num_samples: N.
        overlap: the least share by which windows overlap.
        seed: makes every call draw the same noise, on any device. By default torch's own random state is used.
        temperature: as for `PHiSeg.sample`.
        centre_only: segment only the window in the middle of the first two axes, and call the rest background.
        one_object: keep only the largest connected shape of each sample.
        neighbours: for a 2D network with presence and `centre_only`, three weights that training fits. They give a
            slice's presence score from its own, its gap to the best slice nearby, and 1. With [], training fits none.
    """

    def __init__(
        self,
        roi_size: Sequence[int] | None = None,
        num_samples: int = 16,
        overlap: float = 0.25,
        seed: int | None = None,
        temperature: float | list[float] = 1.0,
        centre_only: bool = False,
        one_object: bool = False,
        neighbours: Sequence[float] | None = None,
    ) -> None:
        if not 0 <= overlap < 1:
            raise InputError(f"overlap is {overlap}; use a share from 0 to below 1")
        if neighbours and not (isinstance(neighbours, list | tuple) and len(neighbours) == 3):
            raise InputError(f"neighbours is {neighbours}; give a list of three weights, or [] for none")
        self.roi_size, self.num_samples, self.overlap = roi_size, num_samples, overlap
        self.seed, self.temperature, self.centre_only = seed, temperature, centre_only
        self.one_object, self.neighbours = one_object, neighbours
        self.sampler: Sampler | None = None

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        drawn = [self.draw(image, network).labels for image in plain(inputs)]
        return like(drawn[0][None] if len(drawn) == 1 else torch.stack(drawn), inputs)

    @torch.no_grad()
    def draw(
        self,
        image: Tensor,
        network: Any,
        num_samples: int | None = None,
        seed: int | None = None,
        temperature: float | list[float] | None = None,
        moments: bool = False,
        shifts: Tensor | None = None,
    ) -> Drawn:
        """The samples of one channel-first image, on its device. The arguments replace the inferer's own.

        For slices that were taken out of a volume, `shifts` are their part of its `presence_shifts`.
        """
        sampler = self._sampler_for(network)
        net, count = sampler.fast, self.num_samples if num_samples is None else num_samples
        images = as_images(plain(image), net.spatial_dims)
        size = list(images.shape[2:])
        window, middle = self._view(size, net.spatial_dims)

        labels = images.new_zeros((count, len(images), *size), dtype=torch.uint8).transpose(0, 1)
        sums = None
        if moments:
            sums = background_moments(net.out_channels).to(images.device).view(-1, *[1] * len(size))
            sums = sums.repeat(len(images), 1, *size)
        seen, seen_labels = images[middle], labels[middle]
        seen_sums = None if sums is None else sums[middle].zero_()

        seed = self.seed if seed is None else seed
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        heat = self.temperature if temperature is None else temperature
        shifts = self.presence_shifts(image, network) if shifts is None else shifts
        for which, samples, place, logits in self._logits(sampler, seen, window, count, generator, heat, shifts):
            seen_labels[(which, samples, *place)] = likeliest(logits)
            if seen_sums is not None:
                probability = logits.softmax(2)
                both = torch.cat([probability.sum(1), probability.add_(EPSILON).log_().sum(1)], dim=1)
                seen_sums[(which, slice(None), *place)] += both.to(images.device) / count

        def as_volume(batch: Tensor) -> Tensor:
            return batch.movedim(0, -1) if batch.dim() == image.dim() else batch[0]

        volumes = as_volume(labels)
        return Drawn(largest_shapes(volumes) if self.one_object else volumes, None if sums is None else as_volume(sums))

    @torch.no_grad()
    def presence_shifts(self, image: Tensor, network: Any) -> Tensor | None:
        """What `neighbours` adds to the presence noise of each slice. None where they say nothing, as of one slice."""
        if not (self.neighbours and self.centre_only):
            return None
        sampler = self._sampler_for(network)
        net: Any = sampler.fast
        images = as_images(plain(image), net.spatial_dims)
        if not net.presence or len(images) == 1:
            return None
        window, middle = self._view(list(images.shape[2:]), net.spatial_dims)
        axes = [Axis(length, side, 0, ()) for length, side in zip(images[middle].shape[2:], window, strict=True)]
        parts = on_canvas(images[middle], axes).split(max(1, net.fitting(window, sampler.activations) // 4))
        priors = [net.mean_prior(part.to(sampler.device, sampler.dtype)) for part in parts]
        scores, units = (torch.cat([of(prior) for prior in priors]) for of in (presence_score, presence_noise_unit))
        return ((terms(scores) * scores.new_tensor(self.neighbours)).sum(1) - scores) * units

    def _view(self, size: list[int], dims: int) -> tuple[list[int], tuple[slice, ...]]:
        """The window, and the part of a batch of images of this size that is segmented."""
        window = size if self.roi_size is None else list(self.roi_size)
        if not len(size) == len(window) == dims:
            raise InputError(f"a {dims}D network cannot take windows of {window} from an image of {size}")
        middle = [slice(None)] * (2 + dims)
        if self.centre_only:
            starts = [max(0, length - side) // 2 for length, side in zip(size, window, strict=True)]
            middle[2:4] = [slice(start, start + side) for start, side in zip(starts[:2], window, strict=False)]
        return window, tuple(middle)

    def _sampler_for(self, network: Any) -> Sampler:
        network = getattr(network, "predictor", network)  # MONAI Deploy's wrapper
        network = getattr(network, "module", network)  # DDP's
        network = getattr(network, "_orig_mod", network)  # torch.compile's
        if self.sampler is None or self.sampler.network is not network:
            self.sampler = Sampler(network)
        self.sampler.follow()
        return self.sampler

    def _logits(
        self,
        sampler: Sampler,
        images: Tensor,
        window: list[int],
        count: int,
        generator: torch.Generator | None,
        temperature: float | list[float],
        shifts: Tensor | None,
    ) -> Iterator[Piece]:
        net = sampler.fast
        axes = [
            Axis(length, window[axis], self.overlap, [stride[axis] for stride in net.latent_strides])
            for axis, length in enumerate(images.shape[2:])
        ]
        canvas = on_canvas(images, axes)
        shape_only = torch.empty((), device=sampler.device).expand(1, *canvas.shape[1:])
        if generator is None:
            noise = net.prepare_noise(shape_only, count, None, temperature, None)
        else:  # drawn on the host, so that the device does not change the result
            noise = net.prepare_noise(torch.empty(()).expand_as(shape_only), count, generator, temperature, None)
        noise = [level.to(sampler.device).expand(len(images), *level.shape[1:]) for level in noise]
        if shifts is not None:
            noise[-1] = noise[-1].clone()
            noise[-1][:, :, -1] += shifts.view(-1, 1, 1, 1)
        return blended(sampler, canvas, noise, axes)
