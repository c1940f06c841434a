"""Everything that the page's slice viewer draws."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from monai_phiseg.report.extent import choose_slices, occupancy, span
from monai_phiseg.report.packing import pack_images, pack_overlay
from monai_phiseg.report.plane import Plane
from monai_phiseg.report.windows import choose_windows, surroundings

MAX_SIDE = 2048
"""A slice with more pixels than this along a side is shown at a lower resolution."""


class _Layer:
    """An overlay [slice, row, column] that is read only within its bounding box."""

    def __init__(self, volume: np.ndarray) -> None:
        self.volume = volume
        self.occupied = occupancy(volume)
        self.rows, self.columns = span(self.occupied[1]), span(self.occupied[2])

    def patch(self, index: int) -> np.ndarray:
        return self.volume[index, self.rows, self.columns]

    def pack(self, index: int, scale: int = 1) -> dict[str, Any] | None:
        if not self.occupied[0][index]:
            return None
        patch = self.patch(index) if scale == 1 else np.rint(self.patch(index) * scale)
        return pack_overlay(patch.astype(np.uint8), self.rows.start, self.columns.start)


def _read_slices(channels: Sequence[np.ndarray], shown: np.ndarray) -> np.ndarray:
    """Finite float32 [S, C, rows, columns]."""
    images = np.empty((len(shown), len(channels), *channels[0].shape[1:]), np.float32)
    for position, index in enumerate(shown):
        images[position] = [channel[index] for channel in channels]
    valid = np.isfinite(images)
    if not valid.all():
        images[~valid] = images[valid].min() if valid.any() else 0
    return images


def _focus(layers: Sequence[_Layer], shape: tuple[int, ...], point: np.ndarray | None) -> list[np.ndarray]:
    """The positions along each axis that hold the layers or the point; the middle slice if there is neither."""
    focus = [np.zeros(size, bool) for size in shape]
    for axis, occupied in enumerate(focus):
        for layer in layers:
            occupied |= layer.occupied[axis]
        if point is not None:
            occupied[np.clip(round(point[axis]), 0, shape[axis] - 1)] = True
    if not focus[0].any():
        focus[0][shape[0] // 2] = focus[1][:] = focus[2][:] = True
    return focus


def viewer_data(
    plane: Plane,
    image: np.ndarray,
    outlines: Sequence[np.ndarray],
    uncertainty: np.ndarray,
    modality: str,
    point: np.ndarray | None,
) -> dict[str, Any]:
    """The viewer's JSON, for the channels of `image` [C, X, Y, Z] and label maps that begin with the consensus."""
    stride = math.ceil(max(plane.view(uncertainty).shape[1:]) / MAX_SIDE)
    strides = np.array([1, stride, stride])

    def view(volume: np.ndarray) -> np.ndarray:
        return plane.view(volume)[:, ::stride, ::stride]

    labels, heat = [_Layer(view(outline)) for outline in outlines], _Layer(view(uncertainty))
    total, height, width = shape = heat.volume.shape
    spacing = plane.spacing * strides
    at = None if point is None else plane.locate(point) / strides
    found = [layer for layer in (*labels, heat) if layer.occupied[0].any()]
    focus = _focus([layer for layer in found if layer is not heat] or found, shape, at)
    shown = choose_slices(focus[0], height * width * len(image))

    areas = np.array([np.count_nonzero(found[0].patch(index)) if found else 0 for index in shown])
    opening = int(areas.argmax() if areas.any() else focus[0][shown].argmax())
    finding = found[0].volume[shown[opening]] > 0 if found else np.outer(focus[1], focus[2])
    images = _read_slices([view(channel) for channel in image], shown)
    around = surroundings(images[opening, 0], finding, spacing[1:])
    windows, first_window = choose_windows(images, around, modality)

    rows, columns = span(focus[1]), span(focus[2])
    return {
        "width": width,
        "height": height,
        "stride": stride,
        "spacing": {"x": spacing[2], "y": spacing[1], "slice": spacing[0]},
        "affine": (plane.view_affine * [*strides, 1])[:3].tolist() if plane.oriented else None,
        "total": total,
        "shown": shown.tolist(),
        "thinned": bool(focus[0][shown].sum() < focus[0].sum()),
        "opening": opening,
        "areas": (areas / max(areas.max(), 1)).round(2).tolist(),
        "focus": {"left": columns.start, "right": columns.stop, "top": rows.start, "bottom": rows.stop},
        "point": None if at is None else {"slice": round(at[0]), "y": at[1] + 0.5, "x": at[2] + 0.5},
        "unit": "HU" if modality == "CT" else "",
        "windows": [{"name": name, "low": low, "high": high} for name, (low, high) in windows.items()],
        "window": list(windows).index(first_window),
        "images": pack_images(images, whole_numbers=modality == "CT" or image.dtype.kind in "iub"),
        "outlines": [[layer.pack(index) for layer in labels] for index in shown],
        "uncertainty": [heat.pack(index, scale=255) for index in shown],
    }
