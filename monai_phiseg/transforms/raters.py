"""Several raters' masks for one image, as the channels of one tensor."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.config import KeysCollection, PathLike
from monai.data import MetaTensor
from monai.transforms import MapTransform, Randomizable, Transform
from monai.utils import ensure_tuple
from scipy import ndimage
from torch import Tensor

from monai_phiseg.errors import InputError
from monai_phiseg.io import is_seg, read_scan, read_seg
from monai_phiseg.transforms.grid import Grid, grid_of, lazy_zeros
from monai_phiseg.transforms.spatial import on_grid


def read_mask(path: PathLike, grid: Grid, image_format: str = "") -> np.ndarray:
    """One rater's whole-number values on the image's `grid`. The file may store the same voxels in another order.

    A picture has no grid, and also fits one DICOM image with its rows and columns. Other formats leave those open.
    """
    if is_seg(Path(path)):
        return read_seg(Path(path), grid.affine, grid.shape)
    volume = read_scan(path)
    mask, own = volume.array, Grid(volume.affine, volume.shape)
    is_drawn_on = (volume.source_format, image_format) == ("picture", "dicom") and own.shape == tuple(grid.shape)
    if not (is_drawn_on or own.matches(grid)):
        if not own.oriented(grid.axcodes).matches(grid):
            raise InputError(
                f"{path}: its grid ({_describe(own)}) is not the image's ({_describe(grid)}); resample it to the image"
            )
        change = nib.orientations.ornt_transform(nib.io_orientation(own.affine), nib.io_orientation(grid.affine))
        mask = nib.apply_orientation(mask, change)
    if Path(path).suffix.lower() in (".jpg", ".jpeg") and mask.any():
        if mask.max() < 128 or ndimage.minimum_filter((mask >= 16) & (mask < 240), 3).any():  # not white on black
            raise InputError(f"{path}: JPEG has blurred its label values; save the original mask as PNG")
        mask = (mask >= 128) * np.uint8(255)
    if mask.dtype.kind == "f":
        whole = np.rint(mask)
        if (error := np.abs(mask - whole)).max() > 0.01:
            raise InputError(
                f"{path}: the label value {mask.flat[error.argmax()]:g} is not a whole number; "
                "threshold the mask, or resample it by nearest neighbour"
            )
        mask = whole.astype(np.int32)
    return mask


def stray_label(path: PathLike, value: int, labels: list[int]) -> InputError:
    return InputError(
        f"{path}: the label value {value} is none of the classes {labels}; correct it, or add it to `labels`"
    )


def _describe(grid: Grid) -> str:
    shape, spacing = ("x".join(f"{value:.4g}" for value in values) for values in (grid.shape, grid.spacing))
    origin = ", ".join(f"{value:.2f}" for value in grid.affine[:3, 3])
    return f"{shape} voxels of {spacing} mm, {grid.axcodes} from {origin}"


class LoadRaters(Transform):
    """Load one mask per rater as [R, X, Y, Z] uint8 class indices, and refuse any that is not on the image's grid.

    Args:
        labels: the value that stands for each class in the files, background first; or the number of classes.
    """

    def __init__(self, labels: Sequence[int] | int = 2) -> None:
        self.labels = list(range(labels) if isinstance(labels, int) else labels)

    def __call__(  # type: ignore[override]
        self, paths: PathLike | Sequence[PathLike], image: MetaTensor | Grid, image_format: str = ""
    ) -> MetaTensor:
        image_format = getattr(image, "meta", {}).get("source_format", image_format)
        grid, paths = image if isinstance(image, Grid) else grid_of(image), ensure_tuple(paths)
        if not paths:
            raise InputError("a case has no mask; give one file per rater")
        raters = lazy_zeros(len(paths), grid.shape, np.uint8)
        for rater, path in zip(raters, paths, strict=True):
            mask = read_mask(path, grid, image_format)
            for index, value in enumerate(self.labels[1:], start=1):
                rater[mask == value] = index
            if (stray := (rater == 0) & (mask != self.labels[0])).any():
                raise stray_label(path, mask[stray][0], self.labels)
        return on_grid(torch.from_numpy(raters), grid)


class LoadRatersd(MapTransform):
    """`LoadRaters` for dictionaries. It goes right after the image is loaded, before anything moves it."""

    def __init__(
        self,
        keys: KeysCollection,
        image_key: str = "image",
        labels: Sequence[int] | int = 2,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.image_key, self.load = image_key, LoadRaters(labels)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.load(data[key], data[self.image_key]) for key in self.key_iterator(data)}}


class RandRater(Randomizable, Transform):
    """Keep one of [R, ...] raters, at random, as [1, ...]. Put it before any crop that looks at the label."""

    def __call__(self, raters: Tensor) -> Tensor:
        index = self.R.randint(len(raters))
        return raters[index : index + 1]


class RandRaterd(Randomizable, MapTransform):
    """`RandRater` for dictionaries. Every key keeps the same rater."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        keys = list(self.key_iterator(data))
        index = self.R.randint(len(data[keys[0]])) if keys else 0
        return {**data, **{key: data[key][index : index + 1] for key in keys}}
