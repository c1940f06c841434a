"""The logits of overlapping windows, blended within a bounded memory."""

import itertools
import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import reduce

import torch
from torch import Tensor

from monai_phiseg.allocator import freed_memory_kept
from monai_phiseg.inferers.windows import Axis, crop_noise
from monai_phiseg.networks import Sampler

BLENDED_LOGITS = 1 << 26  # held at once on the host, however many samples are drawn
LARGE_SLAB = 1 << 23  # 32 MB; smaller jobs are spared the milliseconds that handing kept memory back takes

Piece = tuple[slice, slice, tuple[slice, ...], Tensor]  # which images, which samples, where, and their logits


def blended(sampler: Sampler, canvas: Tensor, noise: list[Tensor], axes: list[Axis]) -> Iterator[Piece]:
    """The finished logits of a batch of images, each piece of which lasts until the next."""
    if all(len(axis.starts) == 1 for axis in axes):
        inner, place = zip(*(axis.visible() for axis in axes), strict=True)
        for which, samples, logits in sampler.chunks(canvas, noise):
            yield which, samples, place, logits[(..., *inner)]
        return
    count, on_gpu = noise[0].shape[1], sampler.device.type == "cuda"
    slab = sampler.fast.out_channels * axes[0].window * math.prod(canvas.shape[3:])
    budget = max(BLENDED_LOGITS, sampler.activations) if on_gpu else BLENDED_LOGITS
    group = min(count, max(1, budget // slab))
    batch = max(1, budget // 4 // (slab * group))  # 1 wherever there are several groups
    # As many bytes as the image's labels take. A GPU has larger groups, and its graphs include the encoder.
    room = 0 if on_gpu or group == count else max(BLENDED_LOGITS, count * canvas[0, 0].numel())
    with freed_memory_kept() if slab * group >= LARGE_SLAB and not on_gpu else nullcontext():
        for first in range(0, len(canvas), batch):
            which, encoded = slice(first, first + batch), _Encoded(sampler, room)
            for start in range(0, count, group):
                samples = slice(start, start + group)
                own = [level[which, samples] for level in noise]
                for place, logits in _sweep(sampler, canvas[which], own, axes, encoded):
                    yield which, samples, place, logits


class _Encoded:
    """One image's encoded windows, kept for its next group of samples until `room` bytes are used.

    Encoding a window takes as long as drawing several samples of it.
    """

    def __init__(self, sampler: Sampler, room: int) -> None:
        self.sampler, self.room = sampler, room
        self.kept: dict[tuple[int, ...], list[Tensor]] = {}

    def at(self, corner: tuple[int, ...], window: Tensor) -> list[Tensor] | None:
        if corner not in self.kept and self.room > 0:
            self.kept[corner] = self.sampler.encoded(window)
            self.room -= sum(each.nbytes for each in self.kept[corner])
        return self.kept.get(corner)


def _sweep(
    sampler: Sampler, canvas: Tensor, noise: list[Tensor], axes: list[Axis], encoded: _Encoded
) -> Iterator[tuple[tuple, Tensor]]:
    """Sweep the first axis with one slab of windows, and hand over each part that no later window touches."""
    net, sweep, window = sampler.fast, axes[0], [axis.window for axis in axes]
    weights = [axis.weights(sampler.device) for axis in axes]
    slab = torch.zeros((*noise[0].shape[:2], net.out_channels, sweep.window, *canvas.shape[3:]), device=sampler.device)
    for row in sweep.starts:
        strip = canvas[:, :, row : row + sweep.window].to(sampler.device)
        for corner in itertools.product([row], *(axis.starts for axis in axes[1:])):
            place: tuple = (
                ...,
                *(slice(start, start + side) for start, side in zip(corner[1:], window[1:], strict=True)),
            )
            weight = reduce(lambda a, b: a[..., None] * b, (each[at] for each, at in zip(weights, corner, strict=True)))
            seen, own = strip[place], crop_noise(noise, net.latent_strides, corner, window)
            for which, samples, logits in sampler.chunks(seen, own, encoded.at(corner, seen)):
                slab[which, samples][place].addcmul_(logits, weight)
        done = sweep.window if row == sweep.starts[-1] else sweep.step
        inner, where = zip(sweep.visible(row, row + done), *(axis.visible() for axis in axes[1:]), strict=True)
        for_image = slab[(..., *inner)]
        if for_image.numel():
            yield where, for_image
        kept = slab[:, :, :, done:].clone()
        slab.zero_()[:, :, :, : kept.shape[3]] = kept
