"""The measurements that follow the sliders."""

from typing import Any

import numpy as np

from monai_phiseg.analysis.intervals import median
from monai_phiseg.analysis.measurements import measure, units
from monai_phiseg.explore.patch import Patch


def measurements(samples: np.ndarray, patch: Patch, num_classes: int) -> list[list[dict[str, Any]]]:
    """Per foreground class, the size and the longest diameter of [N, X, Y, Z] samples. One slice's size is an area."""
    flat = samples.shape[3] == 1
    values, unit = measure(samples, patch.grid.affine, 2, num_classes, flat), units(patch.volume.in_mm, flat)
    titles = {"volume": "Area" if flat else "Volume", "diameter": "Longest diameter"}
    return [
        [_spread(title, unit[name], values[name][index]) for name, title in titles.items()]
        for index in range(num_classes - 1)
    ]


def _spread(title: str, unit: str, values: np.ndarray) -> dict[str, Any]:
    found = values[values > 0].tolist()
    return {"title": title, "unit": unit, "samples": values.tolist(), "found": found, "median": median(values)}
