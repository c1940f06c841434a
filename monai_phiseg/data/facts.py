"""What one case's files hold, for checking and planning."""

import itertools
import re
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F

from monai_phiseg.data.cases import Case
from monai_phiseg.errors import InputError
from monai_phiseg.io import ANY_CHANNELS, Volume, read_channels
from monai_phiseg.io.digests import digest, voxel_digest
from monai_phiseg.metrics.functional import mean_within, pairwise_iou
from monai_phiseg.transforms.grid import Grid, bounding_box, source_axes
from monai_phiseg.transforms.raters import read_mask

MOST_CLASSES = 200
THUMBNAIL = 16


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
    identifiers: set[str]  # digests of the patient and the study that a DICOM header names
    thumbnail: np.ndarray | None  # of a single slice; the product of two is their correlation
    values: dict[Path, list[int]] = field(default_factory=dict)
    borders: dict[Path, int] = field(default_factory=dict)  # the commonest value along each mask's border
    solid: set[int] = field(default_factory=set)  # the values that are more than the edge of another
    centres: dict[int, np.ndarray] = field(default_factory=dict)  # of each label value, in voxels from the middle
    box: np.ndarray | None = None  # the foreground's two corners, in voxels from the middle
    foreground: np.ndarray | None = None  # its darkest and brightest values, without outliers
    is_one_object: bool = False  # in a picture: most of what the raters marked is connected
    agreement: float | None = None  # the mean IoU between raters
    overlap: bool | None = None  # whether any two masks share a voxel, if several are not empty
    # For two masks that are named rather than numbered, by their places: how much of each lies in the other.
    shares: dict[tuple[int, int], tuple[float, float]] = field(default_factory=dict)


def read_image(case: Case, channels: int | None, problems: list[str]) -> Volume | None:
    try:
        return read_channels(case.images, channels or ANY_CHANNELS)
    except InputError as error:
        problems.append(str(error))
        return None


def examine(case: Case, channels: int | None, labels: list[int] | None, problems: list[str]) -> Facts | None:
    """`channels` and `labels` are those that the user gave, if any."""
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
        _identifiers(volume),
        _thumbnail(image[0]),
    )
    masks = []
    for path in case.labels:
        try:
            mask = read_mask(path, grid, volume.source_format)
            found = np.unique(mask.T[mask.T != 0]).tolist()
            if len(found) > MOST_CLASSES:
                raise InputError(f"{path}: it holds {len(found)} different values; give a mask, saved without loss")
            facts.values[path] = found + [0] * (not mask.all())
            facts.borders[path] = _border(mask)
            if not labels:
                facts.solid.update(_solid_values(mask, found))
            masks.append(mask)
        except InputError as error:
            problems.append(str(error))
    background = labels[0] if labels else 0
    if len(masks) == len(case.labels) and any(set(found) - {background} for found in facts.values.values()):
        _measure(facts, masks, background, image[0], grid, upright)
        problems += _negatives(facts, masks)
    return facts


def _identifiers(volume: Volume) -> set[str]:
    values = (frame.header.get(key) for frame in volume.dicom_frames[:1] for key in ("PatientID", "StudyInstanceUID"))
    return {digest(str(value)) for value in values if value}


def _thumbnail(image: np.ndarray) -> np.ndarray | None:
    if (plane := image.squeeze()).ndim != 2:
        return None
    small = F.adaptive_avg_pool2d(torch.from_numpy(plane.astype(np.float32))[None], THUMBNAIL).flatten()
    return F.normalize(small - small.mean(), dim=0).numpy()


def _border(mask: np.ndarray) -> int:
    """Only across the two longest axes, since an object may well reach the first and the last of a few slices."""
    sides = [np.moveaxis(mask, axis, 0)[[0, -1]].ravel() for axis in np.argsort(mask.shape)[-2:]]
    values, counts = np.unique(np.concatenate(sides), return_counts=True)
    return int(values[counts.argmax()])


def _negatives(facts: Facts, masks: list[np.ndarray]) -> list[str]:
    """One rater drew black on white, and another white on black."""
    drawn = [each for each in zip(facts.case.labels, masks, strict=True) if len(facts.values[each[0]]) == 2]
    for (a, first), (b, second) in itertools.combinations(drawn, 2):
        is_swapped = facts.values[a] == facts.values[b] and facts.borders[a] != facts.borders[b]
        if is_swapped and np.mean(first != second) > 0.9:
            return [f"{b}: it is nearly the negative of {a}; save both with the same value as the background"]
    return []


def _solid_values(mask: np.ndarray, found: list[int]) -> list[int]:
    """Those with an inside. Only a mask of several grey levels can owe values to blur, so others are not searched."""
    if len(found) < 3 or found[-1] < 128:
        return found
    return np.unique(mask[ndimage.minimum_filter(mask, 3) == ndimage.maximum_filter(mask, 3)]).tolist()


def _measure(
    facts: Facts, masks: list[np.ndarray], background: int, image: np.ndarray, grid: Grid, upright: Grid
) -> None:
    def from_middle(index: np.ndarray) -> np.ndarray:
        moved = np.linalg.solve(upright.affine, grid.affine) @ [*index, 1]
        return moved[:3] - (facts.shape - 1) / 2

    box = bounding_box(torch.from_numpy(reduce(np.logical_or, (mask != background for mask in masks))[None]))
    corners = np.array([(side.start, side.stop - 1) for side in box]).T
    facts.box = np.sort([from_middle(corner) for corner in corners], axis=0)
    stacked = np.stack([mask[box] for mask in masks])
    each_marked = stacked != background
    marked = each_marked.any(0)
    facts.foreground = np.percentile(image[box][marked], [0.5, 99.5])
    if facts.is_picture:
        sizes = np.bincount(ndimage.label(marked)[0].ravel())[1:]
        facts.is_one_object = bool(sizes.max() > 0.9 * sizes.sum())
    values = sorted({value for found in facts.values.values() for value in found} - {background})
    indices = np.zeros(stacked.shape, np.uint8)
    for index, value in enumerate(values[:MOST_CLASSES], start=1):
        member = stacked == value
        indices[member] = index
        profiles = [member.sum(tuple({0, 1, 2, 3} - {axis})) for axis in (1, 2, 3)]
        facts.centres[value] = from_middle(corners[0] + [np.average(range(len(p)), weights=p) for p in profiles])
    areas = {place: area for place, each in enumerate(each_marked) if (area := np.count_nonzero(each))}
    if len(areas) > 1:
        facts.overlap = bool(sum(areas.values()) > np.count_nonzero(marked))
    names = [re.sub(r"\d", "", str(path)) for path in facts.case.labels]
    for a, b in itertools.combinations(areas, 2):
        if names[a] != names[b]:
            both = np.count_nonzero(each_marked[a] & each_marked[b])
            facts.shares[a, b] = float(both / areas[a]), float(both / areas[b])
            facts.shares[b, a] = facts.shares[a, b][::-1]
    if len(masks) > 1:
        distance = 1 - pairwise_iou(torch.from_numpy(indices)[None], num_classes=int(indices.max()) + 1)
        facts.agreement = 1 - float(mean_within(distance, unbiased=True))
