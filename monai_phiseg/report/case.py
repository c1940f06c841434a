"""The report of one segmented scan."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from monai_phiseg.report.page import render
from monai_phiseg.report.plane import Plane
from monai_phiseg.report.viewer import viewer_data


def case_report(
    image: np.ndarray,
    affine: np.ndarray,
    samples: np.ndarray,
    mask: np.ndarray,
    uncertainty: np.ndarray,
    measurements: Mapping[str, Any],
    modality: str = "",
    oriented: bool = True,
    point: Sequence[float] | np.ndarray | None = None,
) -> str:
    """A self-contained page with a slice viewer and the measurements' distributions.

    The arrays lie on the input's own grid, in any axis order and memory layout. Of a large scan, the page holds the
    slices around the finding, and says so.

    Args:
        image: raw values [C, X, Y, Z]. Channel 0 is shown, or colour if there are three and no orientation.
        affine: voxel index to RAS mm.
        samples: class indices [N, X, Y, Z]. Only the representative samples are read.
        mask: the consensus [X, Y, Z], as class indices.
        uncertainty: [X, Y, Z], from 0 to 1.
        measurements: the content of `measurements.json`.
        modality: "CT", "MR" or "".
        oriented: False for a picture or a scan without orientation, which is shown as stored, with no side labels.
        point: what the model was pointed at, in RAS mm.
    """
    plane = Plane.of(np.asarray(affine, float), mask.shape, oriented)
    channels = image if not oriented and len(image) == 3 else image[:1]
    outlines = [mask, *(samples[index] for index in measurements["representative_samples"])]
    at = None if point is None else np.asarray(point, float)
    viewer = viewer_data(plane, channels, outlines, uncertainty, modality, at)
    return render("case.html", m=measurements, plane=plane, viewer=viewer, modality=modality)
