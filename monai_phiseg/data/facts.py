"""What one case's files hold, for checking and planning."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from monai_phiseg.data.cases import Case
from monai_phiseg.errors import InputError
from monai_phiseg.io import ANY_CHANNELS, Volume, read_channels
from monai_phiseg.io.digests import voxel_digest
from monai_phiseg.metrics.functional import mean_within, pairwise_iou
from monai_phiseg.transforms.grid import Grid, bounding_box, source_axes
from monai_phiseg.transforms.raters import read_mask

MOST_CLASSES = 200


@dataclass
class Facts:
    """About one case. Everything per axis is in the order L, P, S."""

    case: Case
    shape: np.ndarray
    spacing: np.ndarray
    channels: int
    modality: str
    is_picture: bool
    in_mm: bool
    lowest: float
    slices_are_scaled: bool  # each from 0 to 255
    digest: str
    values: dict[Path, list[int]] = field(default_factory=dict)
    solid: set[int] = field(default_factory=set)  # the values that are more than the edge of another
    centres: dict[int, np.ndarray] = field(default_factory=dict)  # of each label value, in voxels from the middle
    box: np.ndarray | None = None  # the foreground's two corners, in voxels from the middle
    foreground: np.ndarray | None = None  # its darkest and brightest values, without outliers
    is_one_object: bool = False  # in a picture: most of what the raters marked is connected
    agreement: float | None = None  # the mean IoU between raters
    overlap: bool | None = None  # whether any two masks share a voxel, if several are not empty


def read_image(case: Case, channels: int | None, problems: list[str]) -> Volume | None:
    try:
        return read_channels(case.images, channels or ANY_CHANNELS)
    except InputError as error:
        problems.append(str(error))
        return None


def examine(case: Case, channels: int | None, problems: list[str]) -> Facts | None:
    if not case.labels:
        problems.append(f"{case.images[0]}: it has no mask; add one, or remove the image")
    if (volume := read_image(case, channels, problems)) is None:
        problems += [f"{path}: no such file; check the path" for path in case.labels if not path.exists()]
        return None
    grid, image = Grid(volume.affine, volume.shape), volume.array
    upright = grid.oriented("LPS")
    across = tuple(axis + 1 for axis in source_axes(grid, upright)[:2])
    lowest, highest = image.min(across), image.max(across)
    facts = Facts(
        case,
        np.array(upright.shape),
        upright.spacing,
        len(image),
        volume.modality,
        volume.source_format == "picture",
        volume.in_mm,
        float(lowest.min()),
        bool((lowest == 0).all() and (highest == 255).all()),
        voxel_digest(volume),
    )
    masks = []
    for path in case.labels:
        try:
            mask = read_mask(path, grid, volume.source_format)
            found = np.unique(mask.T[mask.T != 0]).tolist()
            if len(found) > MOST_CLASSES:
                raise InputError(f"{path}: it holds {len(found)} different values; give a mask, saved without loss")
            facts.values[path] = found + [0] * (not mask.all())
            facts.solid.update(_solid_values(mask, found))
            masks.append(mask)
        except InputError as error:
            problems.append(str(error))
    if masks and any(any(found) for found in facts.values.values()):
        _measure(facts, masks, image[0], grid, upright)
    return facts


def _solid_values(mask: np.ndarray, found: list[int]) -> list[int]:
    """Those with an inside. Only a mask of several grey levels can owe values to blur, so others are not searched."""
    if len(found) < 3 or found[-1] < 128:
        return found
    return np.unique(mask[ndimage.minimum_filter(mask, 3) == ndimage.maximum_filter(mask, 3)]).tolist()


def _measure(facts: Facts, masks: list[np.ndarray], image: np.ndarray, grid: Grid, upright: Grid) -> None:
    def from_middle(index: np.ndarray) -> np.ndarray:
        moved = np.linalg.solve(upright.affine, grid.affine) @ [*index, 1]
        return moved[:3] - (facts.shape - 1) / 2

    box = bounding_box(torch.from_numpy(np.logical_or.reduce(masks)[None]))
    corners = np.array([(side.start, side.stop - 1) for side in box]).T
    facts.box = np.sort([from_middle(corner) for corner in corners], axis=0)
    stacked = np.stack([mask[box] for mask in masks])
    marked = stacked.any(0)
    facts.foreground = np.percentile(image[box][marked], [0.5, 99.5])
    if facts.is_picture:
        sizes = np.bincount(ndimage.label(marked)[0].ravel())[1:]
        facts.is_one_object = bool(sizes.max() > 0.9 * sizes.sum())
    values = sorted({value for found in facts.values.values() for value in found} - {0})
    indices = np.zeros(stacked.shape, np.uint8)
    for index, value in enumerate(values[:MOST_CLASSES], start=1):
        member = stacked == value
        indices[member] = index
        profiles = [member.sum(tuple({0, 1, 2, 3} - {axis})) for axis in (1, 2, 3)]
        facts.centres[value] = from_middle(corners[0] + [np.average(range(len(p)), weights=p) for p in profiles])
    if stacked.any((1, 2, 3)).sum() > 1:
        facts.overlap = bool(np.count_nonzero(stacked) > np.count_nonzero(marked))
    if len(masks) > 1:
        distance = 1 - pairwise_iou(torch.from_numpy(indices)[None], int(indices.max()) + 1)
        facts.agreement = 1 - float(mean_within(distance, unbiased=True))
