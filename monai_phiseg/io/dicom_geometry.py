"""Stack DICOM frames into a grid, from their positions alone."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_phiseg.io.dicom_frames import Frame
from monai_phiseg.io.guards import refusal
from monai_phiseg.io.volume import LPS_TO_RAS

_SAME_POSITION_MM = 0.005
_SAME_DIRECTION = 0.006  # cosines rounded to two decimals
_ROUNDING_MM = 0.11  # positions rounded to one decimal
_ONE_STACK = "export one stack of parallel slices"


@dataclass
class Stack:
    """Frames in slice order, and their grid.

    Attributes:
        repeats: pairs of a kept frame and another at its position, which must hold the same pixels.
        uneven: where the step varies, each frame's slice coordinate on the grid; None where frame k is slice k.
    """

    frames: list[Frame]
    affine: np.ndarray
    repeats: list[tuple[Frame, Frame]]
    uneven: np.ndarray | None
    notes: list[str]


def stack_frames(path: Path, frames: list[Frame]) -> Stack:
    """Order `frames` along their normal. The slice axis joins their positions, so a gantry tilt stays as shear."""
    if any(frame.position is None or frame.orientation is None for frame in frames):
        return _projection(path, frames)
    frames, notes = _without_reference_image(frames)
    affine, normal = _plane(path, frames)
    positions = np.array([frame.position for frame in frames])
    order = np.argsort(positions @ normal, kind="stable")
    kept, repeats = [order[0]], []
    for index in order[1:]:
        if (positions[index] - positions[kept[-1]]) @ normal > _SAME_POSITION_MM:
            kept.append(index)
        elif np.linalg.norm(positions[index] - positions[kept[-1]]) > _ROUNDING_MM:
            raise refusal(path, "several images lie side by side in one plane", _ONE_STACK)
        else:
            repeats.append((frames[kept[-1]], frames[index]))
    frames, positions = [frames[index] for index in kept], positions[kept]

    affine[:3, 3] = positions[0]
    if len(frames) == 1:
        affine[:3, 2] = normal * (frames[0].thickness or 1.0)
        return Stack(frames, LPS_TO_RAS @ affine, repeats, None, notes)

    offsets = positions - positions[0]
    depths = offsets @ normal
    direction = offsets[-1] / depths[-1]
    if np.linalg.norm(offsets - depths[:, None] * direction, axis=1).max() > 2 * _ROUNDING_MM:
        raise refusal(path, "the slice positions do not lie on one line", _ONE_STACK)
    step, uneven = depths[-1] / (len(frames) - 1), None
    if np.abs(depths - step * np.arange(len(frames))).max() > _tolerance(step):
        steps = np.diff(depths)
        _refuse_gaps(path, frames, steps)
        step = steps.min()
        uneven = depths / step
        notes.append(f"The slice step varies from {step:.3g} to {steps.max():.3g} mm; resampled at {step:.3g} mm.")
    affine[:3, 2] = direction * step
    return Stack(frames, LPS_TO_RAS @ affine, repeats, uneven, notes)


def _tolerance(step: float) -> float:
    return min(0.2 * step, max(_ROUNDING_MM, 0.02 * step))


def _projection(path: Path, frames: list[Frame]) -> Stack:
    """A lone image with no place in the patient lies as a picture does."""
    if len(frames) > 1:
        raise refusal(path, "its images have no positions or no orientation", "export the series with its geometry")
    spacing = frames[0].spacing
    between_rows, between_columns = (1.0, 1.0) if spacing is None else spacing
    affine = LPS_TO_RAS @ np.diag([between_columns, between_rows, frames[0].thickness or 1.0, 1.0])
    notes = ["The image has no position in the patient."]
    if spacing is None:
        notes.append("It has no pixel spacing, so it is measured in pixels.")
    return Stack(frames, affine, [], None, notes)


def _without_reference_image(frames: list[Frame]) -> tuple[list[Frame], list[str]]:
    """Reformatted series often start with one image across the others, which shows where they were cut."""
    cosines = np.array([frame.orientation for frame in frames])
    normals = np.cross(cosines[:, :3], cosines[:, 3:])
    across = np.abs(normals @ np.median(normals, axis=0)) < 0.5
    if len(frames) < 4 or across.sum() != 1:
        return frames, []
    odd = frames[across.argmax()]
    return [f for f in frames if f is not odd], ["One image across the other slices was left out as a localizer."]


def _plane(path: Path, frames: list[Frame]) -> tuple[np.ndarray, np.ndarray]:
    """An LPS affine with the two in-plane axes that all frames share, and their unit normal."""
    if any(frame.spacing is None or frame.spacing.min() <= 0 for frame in frames):
        raise refusal(path, "its images have no valid PixelSpacing", "export the series with its geometry")
    cosines = np.array([frame.orientation for frame in frames])
    spacings = np.array([frame.spacing for frame in frames])
    orientation, spacing = np.median(cosines, axis=0), np.median(spacings, axis=0)
    if np.abs(cosines - orientation).max() > _SAME_DIRECTION:
        raise refusal(path, "its slices differ in orientation", _ONE_STACK)
    if len({frame.shape for frame in frames}) > 1 or not np.allclose(spacings, spacing, rtol=1e-3):
        raise refusal(path, "its slices differ in size or pixel spacing", _ONE_STACK)
    axes = orientation.reshape(2, 3)
    if not np.allclose(axes @ axes.T, np.eye(2), atol=0.03):
        raise refusal(path, "its ImageOrientationPatient is degenerate", "export the series with its geometry")
    axes = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    affine = np.eye(4)
    affine[:3, :2] = axes.T * spacing[::-1]
    normal = np.cross(axes[0], axes[1])
    return affine, normal / np.linalg.norm(normal)


def _refuse_gaps(path: Path, frames: list[Frame], steps: np.ndarray) -> None:
    """Tell missing slices from a step that the scanner varied.

    A gap is a whole multiple of the step around it. Three or more equal steps in a row are the scanner's choice,
    unless the instance numbers skip as well.
    """
    tolerance = _tolerance(steps.min())
    starts = [0, *(np.flatnonzero(np.abs(np.diff(steps)) > tolerance) + 1)]
    runs = np.split(steps, starts[1:])
    sizes = [float(run.mean()) for run in runs]

    def multiple(size: float, base: float) -> int:
        times = round(size / base)
        return times if abs(size - times * base) <= tolerance else 0

    one_step = all(multiple(size, min(sizes)) for size in sizes)
    for k, (start, run) in enumerate(zip(starts, runs, strict=True)):
        around = [min(sizes)] if one_step else sizes[max(k - 1, 0) : k] + sizes[k + 1 : k + 2]
        times = min((multiple(sizes[k], base) for base in around), default=0)
        if times > 1 and (len(run) < 3 or _numbers_skip(frames[start : start + len(run) + 1], times)):
            before, after = frames[start].path.name, frames[start + 1].path.name
            where = f"between {before} and {after}" if before != after else f"after slice {start + 1}"
            cause = f"a slice is missing {where} (a gap of {sizes[k]:.3g} mm, in steps of {sizes[k] / times:.3g} mm)"
            raise refusal(path, cause, "copy or export the whole series again")


def _numbers_skip(frames: list[Frame], by: int) -> bool:
    numbers = [frame.header.get("InstanceNumber") for frame in frames]
    return all(isinstance(n, int) for n in numbers) and bool((np.abs(np.diff(np.array(numbers))) == by).all())
