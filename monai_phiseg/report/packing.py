"""Pixels as text for a page. `templates/unpack.js` reverses each step."""

import base64
import zlib
from typing import Any

import numpy as np

from monai_phiseg.report.extent import bounding_box

LEVELS = 2**14 - 1


def _deflate(array: np.ndarray) -> str:
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return base64.b64encode(packer.compress(array.tobytes()) + packer.flush()).decode()


def pack_images(images: np.ndarray, whole_numbers: bool) -> dict[str, Any]:
    """Slices [S, C, rows, columns] in 16 bits, so that the page can window them; exact for whole numbers that fit.

    Each slice is stored as the differences between neighbours, with the sign in the lowest bit, low bytes first.
    """
    low, high = float(images.min()), float(images.max())
    step = 1.0 if whole_numbers and high - low < 2**16 - 1 else (high - low) / LEVELS or 1.0
    packed = []
    for image in images:
        levels = np.rint((image - low) / step).astype(np.uint16).ravel()
        change = np.diff(levels, prepend=np.uint16(0)).view(np.int16)
        folded = ((change << 1) ^ (change >> 15)).view(np.uint16)
        packed.append(_deflate(np.stack([folded.astype(np.uint8), (folded >> 8).astype(np.uint8)])))
    return {"offset": low, "step": step, "channels": images.shape[1], "slices": packed}


def pack_overlay(overlay: np.ndarray, top: int, left: int) -> dict[str, Any] | None:
    """The part of a uint8 [rows, columns] patch at (top, left) that is not zero, or None."""
    rows, columns = bounding_box(overlay)
    patch = overlay[rows, columns]
    if not patch.size:
        return None
    height, width = patch.shape
    return {"x": left + columns.start, "y": top + rows.start, "width": width, "height": height, "data": _deflate(patch)}
