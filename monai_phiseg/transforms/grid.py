"""Moving arrays between grids whose axes are parallel: reordered, mirrored, rescaled or cropped.

MONAI's `Spacing` and `Invertd` build a coordinate for every voxel and work in floats, which takes many gigabytes for
the samples of one CT. Here each axis is treated on its own, and only where the grids overlap.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import nibabel as nib
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from monai_phiseg.io.writing import in_file_order
from monai_phiseg.threads import in_batches

Box = tuple[slice, ...]
TILE = 1 << 18  # voxels


class Grid(NamedTuple):
    affine: np.ndarray  # voxel index to RAS mm
    shape: tuple[int, ...]

    @property
    def spacing(self) -> np.ndarray:
        return nib.affines.voxel_sizes(self.affine)

    @property
    def axcodes(self) -> str:
        return "".join(nib.aff2axcodes(self.affine))

    @property
    def centre(self) -> np.ndarray:
        return nib.affines.apply_affine(self.affine, (np.array(self.shape) - 1) / 2)

    def index_of(self, points: np.ndarray) -> np.ndarray:
        return nib.affines.apply_affine(np.linalg.inv(self.affine), points)

    def oriented(self, axcodes: str) -> Grid:
        """The same voxels, with the axes running towards `axcodes` as nearly as they can."""
        change = nib.orientations.ornt_transform(
            nib.io_orientation(self.affine), nib.orientations.axcodes2ornt(axcodes)
        )
        shape = tuple(self.shape[axis] for axis in np.argsort(change[:, 0]))
        return Grid(self.affine @ nib.orientations.inv_ornt_aff(change, self.shape), shape)

    def transposed(self, order: Sequence[int]) -> Grid:
        return Grid(self.affine[:, [*order, 3]], tuple(self.shape[axis] for axis in order))

    def resized(self, shape: np.ndarray) -> Grid:
        """The same extent in another number of voxels."""
        scale = np.array(self.shape) / shape
        return Grid(self.affine @ nib.affines.from_matvec(np.diag(scale), (scale - 1) / 2), tuple(map(int, shape)))

    def cropped(self, box: Box) -> Grid:
        """A part of the grid, which may reach beyond it."""
        shift = nib.affines.from_matvec(np.eye(3), [side.start for side in box])
        return Grid(self.affine @ shift, tuple(int(side.stop - side.start) for side in box))

    def matches(self, other: Grid) -> bool:
        """Whether both have the same voxels in the same order, up to the rounding that headers suffer."""
        corners = np.array(list(itertools.product(*((-0.5, length - 0.5) for length in self.shape))))
        moved = other.index_of(nib.affines.apply_affine(self.affine, corners)) - corners
        return tuple(self.shape) == tuple(other.shape) and bool(np.abs(moved).max() < 0.1)


def grid_of(image: Tensor) -> Grid:
    """Of a channel-first MetaTensor."""
    return Grid(np.asarray(image.affine.cpu(), dtype=float), tuple(image.shape[-3:]))  # type: ignore[attr-defined]


def source_axes(source: Grid, target: Grid) -> list[int]:
    """For each axis of `target`, the axis of `source` that is parallel to it."""
    return np.abs(np.linalg.solve(source.affine, target.affine)[:3, :3]).argmax(0).tolist()


def overlap(source: Grid, target: Grid) -> Box:
    """The voxels of `target` whose centres lie in `source`."""
    box = []
    for axis, positions in _positions(source, target):
        inside = np.flatnonzero((positions >= -0.5) & (positions <= source.shape[axis] - 0.5))
        box.append(slice(int(inside[0]), int(inside[-1]) + 1) if inside.size else slice(0, 0))
    return tuple(box)


def needed(source: Grid, target: Grid) -> Box:
    """The voxels of `source` that `regrid` reads."""
    return tuple(slice(math.floor(places.min()), math.ceil(places.max()) + 1) for places in _places(source, target))


def blur_for(array: Tensor, source: Grid, target: Grid) -> Tensor:
    """Average [C, ...] over `target`'s voxel size where that is much coarser, so that `regrid` does not alias."""
    for axis, coarse in zip(source_axes(source, target), target.spacing, strict=True):
        if (ratio := coarse / source.spacing[axis]) > 1.5:
            array = torch.from_numpy(ndimage.gaussian_filter1d(array.float().cpu().numpy(), (ratio - 1) / 2, 1 + axis))
    return array


def regrid(array: Tensor, source: Grid, target: Grid) -> Tensor:
    """[C, ...] values on `target`: linear between voxels, and the nearest edge's beyond them."""
    axes = _positions(source, target)
    array = array.permute(0, *(1 + axis for axis, _ in axes))
    for axis in np.argsort([len(positions) / source.shape[axis] for axis, positions in axes]).tolist():
        last = array.shape[1 + axis] - 1
        positions = torch.from_numpy(axes[axis][1].clip(0, last)).to(array.device)
        below = positions.long()
        if (positions != below).any():
            weight = (positions - below).float().view(-1, *[1] * (2 - axis))
            above = array.index_select(1 + axis, (below + 1).clamp(max=last))
            array = array.index_select(1 + axis, below).float().lerp_(above.float(), weight)
        elif (below.diff() == 1).all():
            array = array.narrow(1 + axis, int(below[0]), len(below))
        elif (below.diff() == -1).all():
            array = array.narrow(1 + axis, int(below[-1]), len(below)).flip(1 + axis)
        else:
            array = array.index_select(1 + axis, below)
    return array


def regrid_labels(labels: Tensor, source: Grid, target: Grid, inplace: bool = False) -> Tensor:
    """[N, ...] uint8 class indices on `target`, with background beyond `source`.

    `inplace` may reuse their memory, and leaves them in the order in which files hold their voxels.
    """
    order = source_axes(source, target)
    if inplace and source.oriented(target.axcodes).matches(target):
        mirrored = tuple(1 + axis for axis, code in enumerate(source.axcodes) if code not in target.axcodes)
        arranged = np.flip(labels.numpy(), mirrored).transpose(0, *(1 + axis for axis in order))
        stored = in_memory_order(labels).reshape(len(labels), *target.shape[::-1]).permute(0, 3, 2, 1)
        in_batches(lambda into, part: np.copyto(into, in_file_order(part)), stored.numpy(), arranged)
        return stored
    if source.transposed(order).matches(target):
        return labels.permute(0, *(1 + axis for axis in order))
    out = torch.from_numpy(lazy_zeros(len(labels), target.shape, np.uint8))
    for tile in _tiles(overlap(source.cropped(bounding_box(labels, margin=1)), target)):
        into = target.cropped(tile)
        near = needed(source, into)
        move = partial(regrid, source=source.cropped(near), target=into)
        is_exact = all((places == places.round()).all() for places in _places(source, into))
        step = max(1, 8 * TILE // max(math.prod(into.shape), labels[0][near].numel()))
        for part, result in zip(labels[:, *near].split(step), out[:, *tile].split(step), strict=True):
            if present := (part.flatten().byte().bincount()[1:].nonzero()[:, 0] + 1).tolist():
                result.copy_(move(part) if is_exact else interpolate_labels(move, part, present))
    return out


def _tiles(box: Box) -> Iterator[Box]:
    """Each holds few of the classes, and stays in the cache."""
    shape = [side.stop - side.start for side in box]
    if math.prod(shape) > TILE:
        axis = int(np.argmax(shape))
        middle = (box[axis].start + box[axis].stop) // 2
        for half in (slice(box[axis].start, middle), slice(middle, box[axis].stop)):
            yield from _tiles((*box[:axis], half, *box[axis + 1 :]))
    elif all(shape):
        yield box


def lazy_zeros(count: int, shape: Sequence[int], dtype: type) -> np.ndarray:
    """[count, *shape] in the order in which files hold their voxels. What is never written takes no memory."""
    return np.zeros((count, *shape[::-1]), dtype).transpose(0, *range(len(shape), 0, -1))


def in_memory_order(labels: Tensor) -> Tensor:
    """A view of [N, ...] with the other axes from the longest stride to the shortest."""
    return labels.permute(0, *sorted(range(1, labels.dim()), key=labels.stride, reverse=True))


def interpolate_labels(interpolate: Callable[[Tensor], Tensor], labels: Tensor, foreground: Sequence[int]) -> Tensor:
    """Interpolate each class's share and take the largest. Taking the nearest voxel would fray small outlines."""
    first, *others = sorted(foreground)
    best = interpolate((labels == first).float())
    background, out = 1 - best, torch.full_like(best, first, dtype=torch.uint8)
    for index in others:
        share = interpolate((labels == index).float())
        torch.maximum(out, (share > best).byte() * index, out=out)
        torch.maximum(best, share, out=best)
        background -= share
    return out * (best > background)


def bounding_box(labels: Tensor, margin: int = 0) -> Box:
    """Around all that is not zero in [N, ...], within the array. One voxel if there is nothing."""
    filled = labels.cpu().numpy().max(0)
    box = []
    for axis in range(filled.ndim):
        found = np.flatnonzero(filled.max(tuple(other for other in range(filled.ndim) if other != axis)))
        box.append(slice(int(found[0]), int(found[-1]) + 1) if found.size else slice(0, 1))
    return widened(box, margin, filled.shape)


def widened(box: Sequence[slice], margin: int, shape: Sequence[int]) -> Box:
    """No further than an array of that shape."""
    return tuple(slice(max(0, s.start - margin), min(n, s.stop + margin)) for s, n in zip(box, shape, strict=True))


def union(*boxes: Box) -> Box:
    return tuple(slice(min(s.start for s in sides), max(s.stop for s in sides)) for sides in zip(*boxes, strict=True))


def as_images(volume: Tensor, spatial_dims: int) -> Tensor:
    """[C, X, Y, Z] as a batch for a network: its slices for a 2D one, and a batch of one for a 3D one."""
    return volume.movedim(3, 0) if volume.dim() == 4 and spatial_dims == 2 else volume.unsqueeze(0)


def _places(source: Grid, target: Grid) -> list[np.ndarray]:
    """For each axis of `source`: where `target`'s voxels read it."""
    return [places.clip(0, source.shape[axis] - 1) for axis, places in sorted(_positions(source, target))]


def _positions(source: Grid, target: Grid) -> list[tuple[int, np.ndarray]]:
    """For each axis of `target`: its axis in `source`, and each voxel's index there."""
    matrix = np.linalg.solve(source.affine, target.affine)
    return [
        (axis, (matrix[axis, index] * np.arange(target.shape[index]) + matrix[axis, 3]).round(4))
        for index, axis in enumerate(source_axes(source, target))
    ]
