"""Overlapping windows that share one noise field."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Axis:
    """The windows along one axis of an image, which lies in the middle of a canvas that they cover exactly.

    Windows start on the latent maps' grids, so that overlapping ones read the same noise at the same voxel.
    """

    def __init__(self, length: int, window: int, overlap: float, strides: Sequence[int]) -> None:
        align = max([1, *(stride for stride in strides if 2 * stride <= window)])
        self.length, self.window = length, window
        self.step = max(align, int(window * (1 - overlap)) // align * align)
        self.starts = list(range(0, max(0, length - window) + self.step, self.step))
        self.canvas = self.starts[-1] + window
        self.before = (self.canvas - length) // 2

    def weights(self, device: torch.device) -> dict[int, Tensor]:
        """By each window's start: Gaussian weights that sum to 1 at every voxel."""
        bell = torch.exp(-0.5 * (torch.linspace(-1, 1, self.window, device=device) * 4) ** 2)
        total = torch.zeros(self.canvas, device=device)
        for start in self.starts:
            total[start : start + self.window] += bell
        return {start: bell / total[start : start + self.window] for start in self.starts}

    def visible(self, start: int = 0, stop: int | None = None) -> tuple[slice, slice]:
        """The image's part of the canvas from `start` to `stop`: counted from `start`, and counted in the image."""
        first, last = max(start, self.before), min(self.canvas if stop is None else stop, self.before + self.length)
        last = max(first, last)
        return slice(first - start, last - start), slice(first - self.before, last - self.before)


def on_canvas(images: Tensor, axes: Sequence[Axis]) -> Tensor:
    """Padded with zeros, as training patches are beyond an image."""
    padding = [side for axis in axes[::-1] for side in (axis.before, axis.canvas - axis.length - axis.before)]
    return torch.nn.functional.pad(images, padding) if any(padding) else images


def crop_noise(
    noise: list[Tensor], strides: Sequence[Sequence[int]], corner: Sequence[int], size: Sequence[int]
) -> list[Tensor]:
    """Each level's noise under a window."""
    cropped = []
    for level, stride in zip(noise, strides, strict=True):
        for axis, (start, length, step) in enumerate(zip(corner, size, stride, strict=True)):
            level = level.narrow(3 + axis, start // step, -(-length // step))
        cropped.append(level)
    return cropped
