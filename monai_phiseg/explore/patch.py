"""The part of a scan that is explored, and how it lies on the screen."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from monai_phiseg.engines.segmenter import Prepared, Segmenter
from monai_phiseg.errors import InputError
from monai_phiseg.networks.blocks import plain
from monai_phiseg.report.plane import Plane
from monai_phiseg.report.viewer import viewer_data
from monai_phiseg.transforms.grid import Grid, overlap, regrid, source_axes
from monai_phiseg.transforms.spatial import is_given

DEFAULT_SIDE = {2: 256, 3: 64}  # for an inferer that has no window


class Patch:
    """One training-sized window of the model's grid, around the point or else the largest finding.

    For a 2D model it runs through all slices. Slices are counted along the grid's last axis.
    """

    def __init__(self, segmenter: Segmenter, source: Any, point: Any, seed: int) -> None:
        prepared, dims = segmenter.prepare(source, point), segmenter.network.spatial_dims
        self.volume, self.source_grid, grid = prepared.volume, prepared.grid, prepared.model_grid
        self.shown, self.point = prepared.shown, _point(prepared)
        centre = _finding(segmenter, prepared, seed) if self.point is None else grid.index_of(self.point)
        self.window = list(segmenter.inferer.roi_size or [min(n, DEFAULT_SIDE[dims]) for n in grid.shape[:dims]])
        size = np.minimum([*self.window, *grid.shape[dims:]], grid.shape)
        start = np.floor(centre.round(3) - size / 2 + 1).astype(int).clip(0, grid.shape - size)
        box = tuple(map(slice, start.tolist(), (start + size).tolist(), strict=True))
        self.grid, self.image = grid.cropped(box), plain(prepared.data["image"])[(slice(None), *box)].clone()
        self.opening = int(np.clip(round(centre[2] - start[2]), 0, size[2] - 1))
        self.plane = _plane(self.grid, self.source_grid, self.volume.oriented)
        self.modality = segmenter.shown_as(self.volume)

    def on_screen(self, labels: np.ndarray) -> np.ndarray:
        """One slice [X, Y] as [row, column]."""
        return self.plane.view(labels[..., None])[0]

    def viewer(self, found: np.ndarray) -> dict[str, Any]:
        """The case report's viewer data, zoomed and windowed for what was `found` [X, Y] on the opening slice."""
        box = overlap(self.grid, self.source_grid)
        channels = 3 if not self.volume.oriented and len(self.shown) == 3 else 1
        raw = torch.from_numpy(self.shown[(slice(channels), *box)].astype(np.float32))
        image = regrid(raw, self.source_grid.cropped(box), self.grid).numpy()
        mask = np.zeros(self.grid.shape, np.uint8)
        mask[..., self.opening] = found
        data = viewer_data(self.plane, image, [mask], np.zeros_like(mask), self.modality, self.point)
        slices = np.arange(self.grid.shape[2])[:: self.plane.signs[0]][data["shown"]]
        return data | {"slices": slices.tolist(), "opening": int(np.abs(slices - self.opening).argmin())}


def _point(prepared: Prepared) -> np.ndarray | None:
    point, grid = prepared.data["point"], prepared.grid
    if point is None:
        return None
    point = np.asarray(point, float) if is_given(point) else grid.centre
    if not (np.abs(grid.index_of(point) - grid.index_of(grid.centre)) <= np.array(grid.shape) / 2).all():
        raise InputError(f"{prepared.volume.path}: the point {point.tolist()} is outside the scan; give it in RAS mm")
    return point


def _finding(segmenter: Segmenter, prepared: Prepared, seed: int) -> np.ndarray:
    """The index of the middle of the largest shape in the mean prediction, or of the image's if there is none."""
    shapes, count = ndimage.label(segmenter.draw(prepared, 1, seed, temperature=0.0).labels[0].cpu().numpy())
    if not count:
        return (np.array(shapes.shape) - 1) / 2
    voxels = np.argwhere(shapes == np.bincount(shapes[shapes > 0]).argmax())
    return (voxels.min(0) + voxels.max(0)) / 2


def _plane(grid: Grid, source: Grid, oriented: bool) -> Plane:
    """The view across the model's slices: radiological, or as the file stores it where it has no orientation."""
    if oriented:
        return replace(Plane.of(grid.affine, (*grid.shape[:2], 1), True), shape=grid.shape)
    stored, steps = source_axes(source, grid), np.linalg.solve(source.affine, grid.affine)
    axes = (2, 1, 0) if stored[0] < stored[1] else (2, 0, 1)
    signs = tuple(int(np.sign(steps[stored[axis], axis])) for axis in axes)
    return Plane("", axes, signs, grid.affine, grid.shape, False)
