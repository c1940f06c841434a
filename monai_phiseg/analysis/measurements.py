"""Volume and longest axial diameter, on any grid."""

import nibabel as nib
import numpy as np

from monai_phiseg.analysis.runs import Runs
from monai_phiseg.threads import in_batches

SLAB = 1 << 20  # voxels; so a speckled volume's runs are never all held
_ANGLES = np.linspace(0, np.pi, 90, endpoint=False)  # a diameter comes out at most 0.015% short


def units(in_mm: bool, flat: bool) -> dict[str, str]:
    """Of each measurement. The volume of a `flat` shape is its area."""
    size, length = ("mm²" if flat else "mm³", "mm") if in_mm else ("pixels", "pixels")
    return {"volume": size, "diameter": length}


def slice_axis(affine: np.ndarray, shape: tuple[int, ...]) -> int:
    """The axis across the most nearly axial planes; for a single slice, the axis across that slice."""
    return shape.index(1) if shape.count(1) == 1 else int(np.flatnonzero(nib.io_orientation(affine)[:, 0] == 2)[0])


def measure(
    masks: np.ndarray, affine: np.ndarray, axis: int, num_classes: int, flat: bool = False
) -> dict[str, np.ndarray]:
    """Each measurement of [N, X, Y, Z] label maps, as [C-1, N]. It is 0 where a class is absent.

    The diameter is the longest distance within one connected region of one slice across `axis`. With `flat`, the maps
    are one such slice, and its thickness does not count.
    """
    edges = np.delete(affine[:3, :3], axis, axis=1)
    if flat:
        affine, normal = affine.copy(), np.cross(*edges.T)
        affine[:3, axis] = normal / np.linalg.norm(normal)
    plane = np.linalg.qr(edges, mode="r")  # a pixel's edges in the plane, in mm
    steps = (np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1) @ plane).astype(np.float32)

    def measure_batch(batch: np.ndarray) -> np.ndarray:
        voxels, longest = values = np.zeros((2, num_classes, len(batch)))
        step = max(1, SLAB // batch[:, 0].size)
        for slab in np.split(batch, range(step, batch.shape[1], step), axis=1):
            classes, slices, sizes, diameters = _regions(slab, steps)
            np.add.at(voxels, (classes, slices // slab.shape[1]), sizes)
            np.maximum.at(longest, (classes, slices // slab.shape[1]), diameters)
        return values[:, 1:]

    voxels, longest = np.concatenate(in_batches(measure_batch, np.moveaxis(masks, 1 + axis, 1)), axis=2)
    return {"volume": voxels * abs(np.linalg.det(affine[:3, :3])), "diameter": longest}


def _regions(stacks: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of each connected region in [N, S, U, V] slices: the class, the slice of all N * S, the size, the diameter.

    `steps` is how far a pixel along U and along V leads in each direction. The outline runs through the middles of the
    pixels' outer edges, as marching squares draws it.
    """
    is_turned = stacks.strides[2] < stacks.strides[3]
    slices = stacks.swapaxes(2, 3) if is_turned else stacks
    runs = Runs(slices.reshape(-1, *slices.shape[2:]))
    region = runs.regions()[1]
    order = np.argsort(region, kind="stable")
    first = np.flatnonzero(np.diff(region[order], prepend=-1))
    ends = np.stack([runs.starts[order], runs.stops[order] - 1], axis=1).ravel()  # only they can be extremes
    at, *place = np.unravel_index(ends, runs.shape)
    u, v = place[::-1] if is_turned else place
    corners = np.divmod(np.minimum.reduceat(u * stacks.shape[3] + v, 2 * first), stacks.shape[3])
    # From each region's first pixel, so that rounding does not depend on where it lies.
    pixels = (np.array([u, v]) - np.array(corners)[:, region[order].repeat(2)]).astype(np.float32)
    diameters = np.zeros(len(first))
    for part in np.array_split(steps, 1 + pixels.size // 200_000):
        along = np.einsum("ad,dp->ap", part, pixels)  # `@` would leave BLAS threads spinning beside torch's
        spans = np.maximum.reduceat(along, 2 * first, axis=1) - np.minimum.reduceat(along, 2 * first, axis=1)
        diameters = np.maximum(diameters, (spans + np.abs(part).max(1, keepdims=True)).max(0, initial=0))
    return runs.classes[order[first]], at[2 * first], np.bincount(region, runs.stops - runs.starts), diameters
