"""One pass over a data set that finds every problem, and gathers what planning needs."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from tqdm import tqdm

from monai_phiseg.data.cases import SPLITS, Case, DataSet
from monai_phiseg.errors import InputError
from monai_phiseg.io import ANY_CHANNELS, Volume, read_channels
from monai_phiseg.io.digests import voxel_digest
from monai_phiseg.metrics.functional import mean_within, pairwise_iou
from monai_phiseg.transforms.grid import Grid, bounding_box, source_axes
from monai_phiseg.transforms.raters import read_mask, stray_label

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


@dataclass
class Survey:
    data: DataSet
    facts: list[Facts]
    labels: list[int]
    channels: int
    problems: list[str]

    def require_sound(self) -> None:
        if len(self.problems) == 1:
            raise InputError(self.problems[0])
        if self.problems:
            raise InputError("\n".join([*self.problems, f"{self.data.source}: {len(self.problems)} problems"]))

    def describe(self) -> str:
        def span(values: list, form: str = "g") -> str:
            low, high = (
                "x".join(f"{x:{form}}" for x in np.atleast_1d(end)) for end in (np.min(values, 0), np.max(values, 0))
            )
            return low if low == high else f"{low} to {high}"

        splits = {name: self.data.split(name) for name in SPLITS}
        agreements = [each.agreement for each in self.facts if each.agreement is not None]
        lines = {
            "cases": ", ".join(
                f"{len(cases)} {name} ({len({case.patient for case in cases})} patients)"
                for name, cases in splits.items()
            ),
            "size": f"{span([each.shape for each in self.facts])} voxels, {self.channels} channel(s)",
            "spacing": f"{span([each.spacing for each in self.facts], '.3g')} mm"
            if any(each.in_mm for each in self.facts)
            else "unknown, so sizes are in pixels",
            "labels": ", ".join(f"{value} {self.data.class_names.get(value, '')}".strip() for value in self.labels),
            "raters": f"{span([len(case.labels) for case in self.data.cases])} per case",
            "agreement": f"IoU between raters {np.mean(agreements):.2f} on average, {min(agreements):.2f} at worst"
            if agreements
            else "unknown, with one rater per case",
        }
        return "\n".join(f"{name:10} {text}" for name, text in lines.items())


def survey(data: DataSet, labels: list[int] | None = None, channels: int | None = None) -> Survey:
    """`labels` and `channels` are found from the data unless they are given."""
    problems: list[str] = []
    facts = []
    for case in tqdm(data.cases, "checking", unit="case", leave=False, disable=None):
        if found := _examine(case, channels, problems):
            facts.append(found)
    if not channels and facts:
        channels = Counter(each.channels for each in facts).most_common(1)[0][0]
        for each in (each for each in facts if each.channels != channels):
            _read(each.case, channels, problems)
    values = {path: found for each in facts for path, found in each.values.items()}
    labels = labels or _find_labels(data, values, {value for each in facts for value in each.solid}, problems)
    problems += [
        str(stray_label(path, min(stray), labels))
        for path, found in values.items()
        if (stray := set(found) - set(labels))
    ]
    return Survey(data, facts, labels, channels or 1, problems + _leaks(data, facts))


def _read(case: Case, channels: int | None, problems: list[str]) -> Volume | None:
    try:
        return read_channels(case.images, channels or ANY_CHANNELS)
    except InputError as error:
        problems.append(str(error))
        return None


def _examine(case: Case, channels: int | None, problems: list[str]) -> Facts | None:
    if not case.labels:
        problems.append(f"{case.images[0]}: it has no mask; add one, or remove the image")
    if (volume := _read(case, channels, problems)) is None:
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
            mask = read_mask(path, grid)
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
    facts.foreground = np.percentile(image[box][stacked.any(0)], [0.5, 99.5])
    if facts.is_picture:
        sizes = np.bincount(ndimage.label(stacked.any(0))[0].ravel())[1:]
        facts.is_one_object = bool(sizes.max() > 0.9 * sizes.sum())
    values = sorted({value for found in facts.values.values() for value in found} - {0})
    indices = np.zeros(stacked.shape, np.uint8)
    for index, value in enumerate(values[:MOST_CLASSES], start=1):
        member = stacked == value
        indices[member] = index
        profiles = [member.sum(tuple({0, 1, 2, 3} - {axis})) for axis in (1, 2, 3)]
        facts.centres[value] = from_middle(corners[0] + [np.average(range(len(p)), weights=p) for p in profiles])
    if len(masks) > 1:
        distance = 1 - pairwise_iou(torch.from_numpy(indices)[None], int(indices.max()) + 1)
        facts.agreement = 1 - float(mean_within(distance, unbiased=True))


def _find_labels(data: DataSet, values: dict[Path, list[int]], solid: set[int], problems: list[str]) -> list[int]:
    """The declared values; else those in the masks, without any so rare that it looks like a slip."""
    uses = Counter(value for found in values.values() for value in found if value)
    edges = uses.keys() - solid - data.class_names.keys()
    if len(edges) > max(2, len(uses) / 2):
        example = next(path for path, found in values.items() if edges & set(found))
        problems.append(
            f"{example}: {len(edges)} label values occur only along edges, as after smooth resizing or JPEG; "
            "threshold the masks, or list the classes in `labels`"
        )
        return [0, *sorted(uses)]
    usual = sorted(
        value for value, count in uses.items() if count > len(values) / 50 and (count > 1 or len(values) < 4)
    )
    labels = sorted({*data.class_names} - {0}) or usual or sorted(uses)
    if labels == [1, 255] and not any({1, 255} <= set(found) for found in values.values()):
        labels = [max(labels, key=lambda value: uses[value])]  # one class, saved in two ways
    if values and not labels:
        problems.append(f"{data.source}: every mask is empty; check that the right files are listed")
    return [0, *labels]


def _leaks(data: DataSet, facts: list[Facts]) -> list[str]:
    problems = []
    splits: dict[str, dict[str, Case]] = defaultdict(dict)
    for case in data.cases:
        splits[case.patient].setdefault(case.split, case)
    for patient, cases in splits.items():
        if len(cases) > 1:
            files = " and ".join(f"{case.images[0]} ({split})" for split, case in cases.items())
            problems.append(f"{files}: the patient '{patient}' is in two splits; keep each patient in one")
    first: dict[str, Case] = {}
    for each in (each for each in facts if each.digest):
        case, earlier = each.case, first.setdefault(each.digest, each.case)
        same_patient = earlier.patient == case.patient
        if earlier is not case and not (same_patient and (earlier.point, earlier.labels) != (case.point, case.labels)):
            problems.append(f"{case.images[0]}: it is a duplicate of {earlier.images[0]}; keep one, with all the masks")
    return problems
