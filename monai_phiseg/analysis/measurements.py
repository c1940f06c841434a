"""Volume and longest axial diameter, on any grid."""

import nibabel as nib
import numpy as np
import torch
from scipy import ndimage

from monai_phiseg.threads import in_batches
from monai_phiseg.transforms.grid import bounding_box

_ANGLES = np.linspace(0, np.pi, 90, endpoint=False)  # a diameter comes out at most 0.015% short
_IN_PLANE = np.zeros((3, 3, 3), bool)
_IN_PLANE[1] = True


def volumes(masks: np.ndarray, affine: np.ndarray) -> np.ndarray:
    return np.array([np.count_nonzero(mask) for mask in masks]) * abs(np.linalg.det(affine[:3, :3]))


def units(in_mm: bool, flat: bool) -> dict[str, str]:
    """Of each measurement. The volume of a `flat` shape is its area."""
    size, length = ("mm²" if flat else "mm³", "mm") if in_mm else ("pixels", "pixels")
    return {"volume": size, "diameter": length}


def slice_axis(affine: np.ndarray, shape: tuple[int, ...]) -> int:
    """The axis across the most nearly axial planes; for a single slice, the axis across that slice."""
    return shape.index(1) if shape.count(1) == 1 else int(np.flatnonzero(nib.io_orientation(affine)[:, 0] == 2)[0])


def diameters(masks: np.ndarray, affine: np.ndarray, axis: int = 2) -> np.ndarray:
    """For each of [N, X, Y, Z] masks, the longest distance within one connected region of one slice across `axis`.

    The outline runs through the middles of the pixels' outer edges, as marching squares draws it.
    """
    stacks, longest = np.moveaxis(masks, 1 + axis, 1), np.zeros(len(masks))
    is_filled = stacks.any((2, 3))
    slices = np.ascontiguousarray(stacks[is_filled], dtype=bool)
    if not slices.size:
        return longest
    ends = slices.copy()  # only the ends of a row can be a region's extremes
    ends[:, :, 1:-1] &= ~(slices[:, :, :-2] & slices[:, :, 2:])
    where = np.unravel_index(np.flatnonzero(ends), ends.shape)
    regions = ndimage.label(slices, _IN_PLANE)[0][where]
    order = np.argsort(regions, kind="stable")
    first = np.flatnonzero(np.diff(regions[order], prepend=0))
    owners = np.nonzero(is_filled)[0][where[0][order[first]]]
    plane = np.linalg.qr(np.delete(affine[:3, :3], axis, axis=1), mode="r")  # a pixel's edges in the plane, in mm
    steps = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1) @ plane
    pixels = np.array([each[order] for each in where[1:]], np.float32)
    pixels -= pixels[:, first[regions[order] - 1]]  # so that rounding does not depend on where a region lies
    for part in np.array_split(steps.astype(np.float32), 1 + pixels.size // 200_000):
        along = np.einsum("ad,dp->ap", part, pixels)  # `@` would leave BLAS threads spinning beside torch's
        spans = np.maximum.reduceat(along, first, axis=1) - np.minimum.reduceat(along, first, axis=1)
        np.maximum.at(longest, owners, (spans + np.abs(part).max(1, keepdims=True)).max(0, initial=0))
    return longest


def measure(
    masks: np.ndarray, affine: np.ndarray, axis: int, num_classes: int, flat: bool = False
) -> dict[str, np.ndarray]:
    """Each measurement of [N, X, Y, Z] label maps, as [C-1, N]. It is 0 where a class is absent.

    With `flat`, the maps are one slice across `axis`, and its thickness does not count.
    """
    if flat:
        affine, normal = affine.copy(), np.cross(*np.delete(affine[:3, :3], axis, axis=1).T)
        affine[:3, axis] = normal / np.linalg.norm(normal)

    def measure_batch(batch: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        members = (batch == index for index in range(1, num_classes))
        parts = (member[:, *bounding_box(torch.from_numpy(member))] for member in members)
        return [(volumes(part, affine), diameters(part, affine, axis)) for part in parts]

    values = np.concatenate(in_batches(measure_batch, masks), axis=2)
    return {"volume": values[:, 0], "diameter": values[:, 1]}
