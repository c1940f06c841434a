"""Augmentation of whole batches on their device. MONAI's transforms go image by image, on the host."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_phiseg.transforms.grid import interpolate_labels


class BatchAugment:
    """Mirror, turn, zoom and change the contrast of windows, and cut patches from their middles.

    Rotation and zoom act in the plane of the first two axes. No step waits for the device.

    Args:
        patch_size: the size that comes out, with 2 or 3 axes.
        flip_axes: the axes that may be mirrored.
        quarter_turns: also swap the first two axes. With both mirrored, that gives every quarter turn.
        warp_share: the share of images that are rotated and zoomed, and get `gain` and `noise`.
        degrees: the largest rotation.
        zoom: the largest change of scale.
        gamma: the largest change of the exponent that is applied to each image's range.
        gain: the deviation of a factor on that range. The range also moves, by a quarter as much.
        noise: the largest deviation of Gaussian noise, as a share of the range.
    """

    def __init__(
        self,
        patch_size: Sequence[int],
        flip_axes: Sequence[int] = (),
        quarter_turns: bool = False,
        warp_share: float = 0.5,
        degrees: float = 20.0,
        zoom: float = 0.2,
        gamma: float = 0.2,
        gain: float = 0.15,
        noise: float = 0.025,
    ) -> None:
        self.patch_size = list(patch_size)
        self.flip_axes, self.quarter_turns = list(flip_axes), quarter_turns
        self.warp_share, self.radians, self.zoom = warp_share, math.radians(degrees), zoom
        self.gamma, self.gain, self.noise = gamma, gain, noise
        # The window has a margin for most of what a warp brings into view; its far corners are padded.
        margin = math.ceil(max(patch_size[:2]) * min(0.25, zoom / 2 + self.radians / 4)) if warp_share else 0
        plane = [max(patch_size[:2])] * 2 if quarter_turns else patch_size[:2]
        self.window_size = [length + 2 * margin for length in plane] + list(patch_size[2:])

    def __call__(
        self, image: Tensor, raters: Tensor, classes: int, strength: Tensor | float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """[B, channels, *window_size] and [B, R, *window_size] class indices, to the same at `patch_size`.

        `strength`, from 0 to 1, scales `warp_share`.
        """
        chosen = torch.rand(len(image), device=image.device) < self.warp_share * strength
        warp = partial(F.grid_sample, grid=self._grid(chosen), align_corners=False)
        return self._intensities(warp(image.float()), chosen), interpolate_labels(warp, raters, range(1, classes))

    def _grid(self, warp: Tensor) -> Tensor:
        dims, batch, device = len(self.patch_size), len(warp), warp.device
        random = torch.rand(6, batch, device=device)
        angle = warp * (2 * random[0] - 1) * self.radians
        scale = 1 + warp * (2 * random[1] - 1) * self.zoom
        cos, sin = angle.cos() * scale, angle.sin() * scale
        matrix = torch.eye(dims, dims + 1, device=device).repeat(batch, 1, 1)
        matrix[:, :2, :2] = torch.stack([cos, -sin, sin, cos], dim=1).view(batch, 2, 2)
        if self.quarter_turns:
            matrix[:, :2] = torch.where(random[2, :, None, None] < 0.5, matrix[:, :2].flip(1), matrix[:, :2])
        for axis in range(dims):
            if axis in self.flip_axes:
                matrix[:, axis] *= 1 - 2 * (random[3 + axis, :, None] < 0.5).float()
            matrix[:, axis] /= self.window_size[axis]
            matrix[:, :, axis] *= self.patch_size[axis]
        matrix[:, :, :dims] = matrix[:, :, :dims].flip(1, 2)  # grids list their axes last to first
        return F.affine_grid(matrix, [batch, 1, *self.patch_size], align_corners=False)

    def _intensities(self, image: Tensor, chosen: Tensor) -> Tensor:
        if not (self.gamma or self.gain or self.noise):
            return image
        axes = tuple(range(2, image.dim()))
        low = image.amin(axes, keepdim=True)
        span = (image.amax(axes, keepdim=True) - low).clamp(min=1e-6)
        chosen = chosen.view(-1, *[1] * (image.dim() - 1))
        unit = ((image - low) / span).pow(1 + self.gamma * (2 * torch.rand_like(low) - 1))
        factor, shift = chosen * self.gain * torch.randn(2, *low.shape, device=low.device)
        grain = chosen * self.noise * torch.rand_like(low)
        return torch.addcmul(unit * (1 + factor) + shift / 4, grain, torch.randn_like(unit)) * span + low
