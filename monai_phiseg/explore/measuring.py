"""The measurements that follow the sliders."""

from typing import Any

import numpy as np

from monai_phiseg.analysis.intervals import median
from monai_phiseg.analysis.measurements import measure
from monai_phiseg.explore.patch import Patch


def measurements(samples: np.ndarray, patch: Patch, num_classes: int) -> list[list[dict[str, Any]]]:
    """Per foreground class, the size and the longest diameter of [N, X, Y, Z] samples. One slice's size is an area."""
    affine, flat = patch.grid.affine.copy(), samples.shape[3] == 1
    if flat:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    values = measure(samples, affine, 2, num_classes)
    size, size_unit = ("Area", "mm²") if flat else ("Volume", "mm³")
    size_unit, unit = ("pixels", "pixels") if patch.volume.source_format == "picture" else (size_unit, "mm")
    return [
        [_spread(size, size_unit, sizes), _spread("Longest diameter", unit, diameters)]
        for sizes, diameters in zip(values["volume"], values["diameter"], strict=True)
    ]


def _spread(title: str, unit: str, values: np.ndarray) -> dict[str, Any]:
    found = values[values > 0].tolist()
    return {"title": title, "unit": unit, "samples": values.tolist(), "found": found, "median": median(values)}
