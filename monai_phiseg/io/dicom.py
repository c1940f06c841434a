"""Read one DICOM series."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset

from monai_phiseg.io.dicom_frames import frames_of
from monai_phiseg.io.dicom_geometry import stack_frames
from monai_phiseg.io.dicom_pixels import read_frames
from monai_phiseg.io.dicom_series import Series, group_series, list_series
from monai_phiseg.io.guards import blame, damaged, no_image, quiet, refusal
from monai_phiseg.io.volume import Volume, check_channels, check_size


def read_dicom(path: Path, files: Sequence[Path], channels: int | None, series: str | int | None) -> Volume:
    """Read the one series among `files`, or the one that `series` picks, as [1, X, Y, Z]. Messages name `path`."""
    headers: dict[Path, Dataset] = {}
    chosen = _choose(path, group_series(files, headers), series)
    if chosen.broken:
        with blame(chosen.broken[0]), chosen.broken[0].open("rb"):  # a file that cannot be opened says why
            raise damaged(chosen.broken[0])
    check_channels(path, 1, channels)

    with quiet():
        frames = []
        for file in chosen.files:
            with blame(file):
                frames += frames_of(file, headers[file])
        stack = stack_frames(path, frames)
        first = stack.frames[0]
        slices = len(stack.frames) if stack.uneven is None else round(stack.uneven[-1]) + 1
        check_size(path, (*first.shape[::-1], slices))
        if not all(np.array_equal(read_frames([kept]), read_frames([other])) for kept, other in stack.repeats):
            raise refusal(
                path,
                "different images lie at the same position, as in several acquisitions, echoes or phases",
                "export one of them to a folder of its own",
            )
        array = read_frames(stack.frames)
        modality = str(first.header.get("Modality") or "").strip().upper()
        if first.negative:
            stack.notes.append("The image is MONOCHROME1: the file stores white as low, and reports turn its values.")

    if stack.uneven is not None:
        array = _resample(array, stack.uneven, slices)
    return Volume(
        array.T[None],
        stack.affine,
        "dicom",
        modality=modality if re.fullmatch("[A-Z]{2,8}", modality) and modality != "OT" else "",
        notes=" ".join(stack.notes),
        path=path,
        dicom_frames=tuple(stack.frames),
        flat=slices == 1 and (first.position is None or first.thickness is None),
    )


def _choose(path: Path, found: list[Series], selector: str | int | None) -> Series:
    if not found:
        raise no_image(path)
    picked = [series for series in found if selector is None or series.matches(selector)]
    if not picked:
        raise refusal(path, f"no series matches {selector!r}", f"pick one of {list_series(found)}")
    if len(picked) > 1:
        if unreadable := [series for series in picked if not series.files]:
            return unreadable[0]
        cause = f"it holds {len(picked)} series: {list_series(picked)}"
        raise refusal(path, cause, "pick one with `series`, by number, description or UID")
    return picked[0]


def _resample(array: np.ndarray, coordinates: np.ndarray, slices: int) -> np.ndarray:
    """Interpolate linearly between frames that lie at the slice `coordinates`."""
    result = np.empty((slices, *array.shape[1:]), np.float32)
    for k, place in enumerate(np.interp(np.arange(slices), coordinates, np.arange(len(array)))):
        below = min(int(place), len(array) - 2)
        result[k] = array[below] * (below + 1 - place) + array[below + 1] * (place - below)
    return result
