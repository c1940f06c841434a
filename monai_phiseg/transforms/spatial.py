"""From a scan's own grid to the one that a model works on, and back."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform

from monai_phiseg.errors import InputError
from monai_phiseg.networks.blocks import plain
from monai_phiseg.transforms.grid import Grid, blur_for, grid_of, overlap, regrid, regrid_labels
from monai_phiseg.transforms.point import GIVE_RAS, raters_at_point

CENTRE = "centre"
Sizes = Sequence[float | Sequence[float] | None]


def unit_and_sizes(spacing: Sizes | Mapping[str, Sizes] | None) -> tuple[str, Sizes]:
    """The two parts of `ToModelGridd`'s `spacing`. The unit is empty if it names none."""
    if not isinstance(spacing, Mapping):
        return "", spacing or ()
    if list(spacing) not in (["mm"], ["pixels"]):
        raise InputError(f"spacing is {spacing}; give a list, alone or under one of mm and pixels")
    return next(iter(spacing.items()))


def is_given(point: Any) -> bool:
    return point is not None and not (isinstance(point, str) and point == CENTRE)


class ToModelGridd(MapTransform):
    """Reorder, resample and crop an image and its raters in one pass. The first key is the image.

    The data gains `source_grid`, for `ToSourceGridd`. With a `crop_size`, its `point` ends up in RAS mm, and
    its `zoom`, if it has one, widens the crop by that factor at a coarser spacing. It `is_pointed`, and the raters keep
    only the object at the point, unless that is the "centre" of a crop, which is at most twice `crop_size`.

    Args:
        axcodes: where the axes should run. A 2D model takes its slices along the last.
        spacing: per axis, a voxel size in mm, a [smallest, largest] range within which nothing is resampled, or None.
            As {"mm": ...} it refuses to resample an image that has no pixel size, and as {"pixels": ...} it
            refuses one that has.
        largest: shrink an image evenly in the plane until it is no larger than this.
        crop_size: the in-plane voxels to keep around the data's `point`, which is in RAS mm, or "centre".
        reach: with `needs_point`, how far to keep from the point across slices, in mm.
        needs_point: refuse data with no point. Otherwise an image of exactly `crop_size` is taken to be centred.
    """

    def __init__(
        self,
        keys: KeysCollection,
        axcodes: str = "LPS",
        spacing: Sizes | Mapping[str, Sizes] | None = None,
        crop_size: Sequence[int] | None = None,
        reach: float = 25.0,
        needs_point: bool = False,
        largest: Sequence[int] | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.axcodes, self.largest = axcodes, largest
        self.unit, self.spacing = unit_and_sizes(spacing)
        self.crop_size, self.reach, self.needs_point = crop_size, reach, needs_point

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        data["source_grid"] = source = grid_of(data[self.keys[0]])
        zoom, upright = data.get("zoom", 1), source.oriented(self.axcodes)
        self._check_unit(upright, data[self.keys[0]].meta.get("in_mm", True))
        target = self._resampled(upright, zoom)
        if self.crop_size:
            plane = self._resampled(upright, 1).shape[:2]
            is_whole = self.needs_point and np.greater(plane, np.multiply(self.crop_size, 2)).any()
            data["is_pointed"] = bool(is_whole or is_given(data.get("point")))
            data["point"] = self._point(data.get("point"), source)
            target = self._around(data["point"], target, self.crop_size, self.reach * zoom if self.needs_point else 1e9)
        for key in self.key_iterator(data):
            if key == self.keys[0]:
                near = overlap(target.cropped(tuple(slice(-2, length + 2) for length in target.shape)), source)
                part = source.cropped(near)
                moved = regrid(blur_for(plain(data[key])[:, *near], part, target), part, target)
            else:
                raters = plain(data[key])
                if data.get("is_pointed"):
                    raters = raters_at_point(raters, source, data["point"])
                moved = regrid_labels(raters, source, target)
            data[key] = on_grid(moved, target, data[key])
        return data

    def _check_unit(self, grid: Grid, in_mm: bool) -> None:
        """Between a picture and a scan, the scale is anyone's guess."""
        fix = "give it in the format that the model was trained on, or set spacing to [] if its pixels are as large"
        if self.unit == "pixels" and not np.allclose(grid.spacing[:2], 1):
            raise InputError(f"its pixels have a size in mm, and the model knows only pictures; {fix}")
        if self.unit == "mm" and not in_mm and self._resampled(grid, 1).shape != grid.shape:
            raise InputError(f"it states no pixel size, and the model needs one; {fix}")

    def _resampled(self, grid: Grid, zoom: float) -> Grid:
        wanted = grid.spacing
        for axis, allowed in enumerate(self.spacing):
            if allowed is not None:
                wanted[axis] = np.clip(wanted[axis], np.min(allowed), np.max(allowed))
        if self.largest:
            zoom *= max(1, *(grid.shape * grid.spacing / wanted)[:2] / self.largest[:2])
        return grid.resized(np.maximum(1, np.round(grid.shape * grid.spacing / wanted / (zoom, zoom, 1))))

    def _point(self, point: Any, grid: Grid) -> np.ndarray:
        if point is None and (self.needs_point or list(grid.oriented(self.axcodes).shape[:2]) != self.crop_size):
            raise InputError("this model outlines what it is pointed at; give a point in RAS mm, as --at=R,A,S")
        if not is_given(point):
            return grid.centre
        point = np.asarray(point, dtype=float)
        index = grid.index_of(point)
        if not ((index >= -0.5) & (index <= np.array(grid.shape) - 0.5)).all():
            half = np.abs(grid.affine[:3, :3]) @ grid.shape / 2
            spans = ", ".join(
                f"{n} {c - h:.1f} to {c + h:.1f}" for n, c, h in zip("RAS", grid.centre, half, strict=True)
            )
            raise InputError(f"the point {point.tolist()} is outside the scan, which spans {spans} mm; {GIVE_RAS}")
        return point

    def _around(self, point: np.ndarray, grid: Grid, size: Sequence[int], reach: float) -> Grid:
        index, reach = grid.index_of(point).round(3), reach / grid.spacing[2] + 0.5
        starts = [int(np.floor(index[axis] - size[axis] / 2 + 1)) for axis in range(2)]
        slices = slice(max(0, int(np.ceil(index[2] - reach))), min(grid.shape[2], int(index[2] + reach) + 1))
        return grid.cropped((*(slice(start, start + size[axis]) for axis, start in enumerate(starts)), slices))


class ToSourceGridd(MapTransform):
    """Put label maps that were predicted for `image_key` back on the grid that `ToModelGridd` was given.

    It reuses their memory where it can, since the samples of one CT take a gigabyte. Do not use its input afterwards.
    """

    def __init__(self, keys: KeysCollection, image_key: str = "image") -> None:
        super().__init__(keys)
        self.image_key = image_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        image, source = data[self.image_key], data["source_grid"]
        for key in self.key_iterator(data):
            data[key] = on_grid(
                regrid_labels(plain(data[key]).cpu(), grid_of(image), source, inplace=True), source, image
            )
        return data


def on_grid(array: torch.Tensor, grid: Grid, like: MetaTensor | None = None) -> MetaTensor:
    return MetaTensor(array, meta={**getattr(like, "meta", {}), "affine": torch.from_numpy(grid.affine.copy())})
