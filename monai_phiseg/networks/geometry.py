"""The resolution levels of a network."""

from collections.abc import Sequence
from math import prod

import numpy as np

from monai_phiseg.errors import InputError


class Pyramid:
    """Widths and strides by resolution level, 0 being the image's. The coarsest `latent_levels` carry a latent."""

    def __init__(
        self,
        dims: int,
        channels: Sequence[int] | None,
        default_channels: Sequence[int],
        strides: Sequence[int | Sequence[int]] | None,
        width: float = 1.0,
        latent_levels: int | None = None,
    ) -> None:
        if channels is None:
            count = len(default_channels) if strides is None else len(strides) + 1
            channels = [default_channels[min(level, len(default_channels) - 1)] for level in range(count)]
        strides = [2] * (len(channels) - 1) if strides is None else strides
        latent_levels = max(1, len(channels) - 2) if latent_levels is None else latent_levels
        if len(strides) != len(channels) - 1:
            raise InputError(f"{len(channels)} levels of channels need {len(channels) - 1} strides, not {len(strides)}")
        if not 1 <= latent_levels <= len(channels):
            raise InputError(f"latent_levels is {latent_levels}; use 1 to {len(channels)}, the number of levels")
        self.channels = [max(2, round(count * width)) for count in channels]
        self.dims, self.strides = dims, [list(each) if np.iterable(each) else [each] * dims for each in strides]
        if any(len(each) != dims for each in self.strides):
            raise InputError(f"strides is {strides}; give each level one number, or one for each of {dims} axes")
        self.coarsest = len(channels) - 1
        self.finest_latent = len(channels) - latent_levels

    def factor(self, coarse: int, fine: int = 0) -> list[int]:
        """How many voxels of level `fine` one voxel of level `coarse` spans, per axis."""
        return [prod(stride[axis] for stride in self.strides[fine:coarse]) for axis in range(self.dims)]

    def down_to(self, level: int) -> range:
        """The levels from the coarsest to `level`."""
        return range(self.coarsest, level - 1, -1)
