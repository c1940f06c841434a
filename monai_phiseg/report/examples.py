"""Pictures of a case's samples and its raters' masks."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor
from scipy import ndimage

from monai_phiseg.report.colours import class_colour
from monai_phiseg.report.extent import bounding_box
from monai_phiseg.report.windows import percentile_window

TILE = 192
MIN_FIELD = 24
"""The fewest of the image's pixels across a tile."""


@dataclass(frozen=True, eq=False)
class Example:
    """One slice to show in an evaluation report. X runs to the right of the screen, and Y down.

    Attributes:
        title: "Best", "Median" or "Worst".
        name: the case's name.
        ged: its generalised energy distance.
        image: [X, Y].
        raters: class indices [R, X, Y].
        samples: class indices [K, X, Y] of a few representative samples.
        spacing: a pixel's size along X and Y.
    """

    title: str
    name: str
    ged: float
    image: np.ndarray
    raters: np.ndarray
    samples: np.ndarray
    spacing: tuple[float, float] = (1.0, 1.0)


@dataclass(frozen=True)
class Tile:
    """A picture as a data URL, and whether its mask is empty."""

    url: str
    empty: bool


def _field(example: Example) -> np.ndarray:
    """The position on the image, [2, TILE, TILE], of each pixel of a square tile around the finding."""
    spacing, shape = np.array(example.spacing), np.array(example.image.shape)
    found = np.concatenate([example.raters, example.samples]).max(axis=0) > 0
    found = found if found.any() else ~found
    low, high = np.array([(along.start, along.stop) for along in bounding_box(found)]).T
    side = min(max(1.6 * ((high - low) * spacing).max(), MIN_FIELD * spacing.min()), (shape * spacing).max())
    size = side / spacing
    start = np.where(size < shape, np.clip((low + high - size) / 2, 0, np.abs(shape - size)), (shape - size) / 2)
    x, y = start[:, None] + size[:, None] * (np.arange(TILE) + 0.5) / TILE - 0.5
    return np.array(np.meshgrid(x, y))


def _tile(grey: np.ndarray, labels: np.ndarray) -> Tile:
    pixels = np.repeat(grey[..., None], 3, axis=2)
    for index in np.unique(labels[labels > 0]):
        region = labels == index
        opacity = np.where(ndimage.binary_erosion(region, iterations=3), 0.18, region)[..., None]
        pixels += opacity * (np.array(ImageColor.getrgb(class_colour(int(index)))) - pixels)
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG", compress_level=3)
    return Tile("data:image/png;base64," + base64.b64encode(file.getvalue()).decode(), not labels.any())


def draw_example(example: Example) -> dict[str, list[Tile]]:
    """Tiles of the plain `image`, of the `raters` and of the `samples`, zoomed alike and in true aspect ratio."""
    field = _field(example)

    def labels(mask: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(mask.astype(np.uint8), field, order=0, mode="grid-constant")

    inside = labels(np.ones(example.image.shape)) > 0
    values = ndimage.map_coordinates(np.nan_to_num(example.image.astype(np.float32)), field, order=1, mode="nearest")
    grey = np.interp(values, percentile_window(values, 0.5), (0, 235)) * inside
    groups = {"image": np.zeros((1, *example.image.shape)), "raters": example.raters, "samples": example.samples}
    return {name: [_tile(grey, labels(mask)) for mask in masks] for name, masks in groups.items()}
