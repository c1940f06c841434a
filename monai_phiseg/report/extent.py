"""Where a finding lies, and which slices of it a page can hold."""

import math

import numpy as np

PIXELS_SHOWN = 20 * 512 * 512
"""Slices around the finding are added until the page holds this many pixels."""
MAX_PIXELS = 40 * 512 * 512
"""Past this many pixels, the finding's slices are thinned out."""


def occupancy(volume: np.ndarray) -> list[np.ndarray]:
    """For each axis of a non-negative volume, which positions hold anything. Reads along memory, copying nothing."""
    forwards = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in volume.strides)
    order = np.argsort([-abs(stride) for stride in volume.strides])
    stored = volume[forwards].transpose(order)
    shadow = stored.max(axis=0) > 0
    outer = stored[:, *bounding_box(shadow)].max(axis=(1, 2), initial=0) > 0
    found = [outer, shadow.max(axis=1), shadow.max(axis=0)]
    return [found[position][step] for position, step in zip(np.argsort(order), forwards, strict=True)]


def span(occupied: np.ndarray) -> slice:
    """From the first to the last position that is set; empty if none is."""
    where = np.flatnonzero(occupied)
    return slice(int(where[0]), int(where[-1]) + 1) if where.size else slice(0, 0)


def bounding_box(array: np.ndarray) -> tuple[slice, slice]:
    """The smallest box around what is not zero in a non-negative 2D array."""
    return span(array.max(axis=1, initial=0)), span(array.max(axis=0, initial=0))


def choose_slices(occupied: np.ndarray, pixels_per_slice: int) -> np.ndarray:
    """The sorted slices to show: the occupied ones, or evenly spaced ones among them, and their nearest neighbours."""
    found = np.flatnonzero(occupied)
    step = math.ceil(len(found) / max(MAX_PIXELS // pixels_per_slice, 3))
    if step > 1:
        return found[(len(found) - 1) % step // 2 :: step]
    distance = np.abs(np.arange(len(occupied))[:, None] - found).min(axis=1)
    count = max(PIXELS_SHOWN // pixels_per_slice, len(found) + 2)
    return np.sort(np.argsort(distance, kind="stable")[:count])
