"""The one object that was pointed at, in samples and in raters' masks."""

import itertools
from collections.abc import Hashable, Mapping
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform
from scipy import ndimage
from torch import Tensor

from monai_phiseg.errors import InputError
from monai_phiseg.networks.blocks import like, plain
from monai_phiseg.transforms.grid import Grid, bounding_box, grid_of, lazy_zeros

RADIUS = 5.0  # mm
GIVE_RAS = "give the point in RAS, which is DICOM's LPS with the first two signs changed"


class _Pointer:
    """Called with a mask on `grid`, it gives the connected shape that best covers the `radius` mm around `point`."""

    def __init__(self, grid: Grid, point: np.ndarray, radius: float) -> None:
        radius, middle = max(radius, *grid.spacing), grid.index_of(point)
        reach = radius * np.linalg.norm(np.linalg.inv(grid.affine)[:3, :3], axis=1)
        low, high = (np.ceil(end).astype(int).clip(0, grid.shape) for end in (middle - reach, middle + reach))
        self.near = tuple(np.indices(high - low).reshape(3, -1) + low[:, None])
        places = nib.affines.apply_affine(grid.affine, np.transpose(self.near))
        self.weights = (1 - np.linalg.norm(places - point, axis=-1) / radius).clip(0) ** 2

    def __call__(self, mask: np.ndarray) -> np.ndarray:
        shapes, count = ndimage.label(mask, np.ones((3, 3, 3)))
        cover = np.bincount(shapes[self.near], self.weights, minlength=count + 1)
        cover[0] = 0
        return shapes == (cover.argmax() or -1)


class KeepAtPointd(MapTransform):
    """Keep, of each sample, the one connected shape that best covers the `radius` mm around the data's `point`.

    A slice model can find nothing in a slice between two where it finds the same object. No rater would, so such a
    gap is first filled with what its two sides share, if it is one slice or at most `gap` mm.
    """

    def __init__(
        self, keys: KeysCollection, image_key: str = "image", radius: float = RADIUS, gap: float = 3.0
    ) -> None:
        super().__init__(keys)
        self.image_key, self.radius, self.gap = image_key, radius, gap

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            samples = plain(data[key]).cpu().clone()
            box = bounding_box(samples)
            grid = grid_of(data[self.image_key]).cropped(box)
            shape_in = _Pointer(grid, np.asarray(data["point"], float), self.radius)
            for sample in samples[(slice(None), *box)].numpy():
                filled = np.flatnonzero(sample.any((0, 1)))
                for below, above in itertools.pairwise(filled):
                    if 0 < above - below - 1 <= max(1, self.gap / grid.spacing[2]):
                        sample[..., below + 1 : above] = np.minimum(sample[..., below], sample[..., above])[..., None]
                sample *= shape_in(sample)
            data[key] = like(samples, data[key])
        return data


def raters_at_point(raters: Tensor, grid: Grid, point: np.ndarray) -> Tensor:
    """Of [R, ...] masks, which may hold other objects too, only the shape that they form together at the point."""
    box = (slice(None), *bounding_box(raters))
    part = raters[box].numpy()
    shape = _Pointer(grid.cropped(box[1:]), point, RADIUS)(part.max(0))
    if part.any() and not shape.any():
        raise InputError(
            f"no mask comes within {RADIUS:g} mm of {point.round(1).tolist()}, the case's point or else the image's "
            f"centre; {GIVE_RAS}"
        )
    kept = lazy_zeros(len(raters), grid.shape, np.uint8)
    np.copyto(kept[box], part, where=shape)
    return torch.from_numpy(kept)
