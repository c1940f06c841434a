"""One view of a DICOM image plane, whether it is a file of its own or a frame of an enhanced file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from monai_phiseg.io.guards import damaged, refusal
from monai_phiseg.io.volume import check_size


@dataclass(eq=False, repr=False)
class Frame:
    """An image plane, in DICOM's LPS coordinates.

    Attributes:
        index: the frame's place in its file, from 0.
        position: the centre of its first pixel; None, like `orientation`, for a projection such as a radiograph.
        orientation: the directions along a row and down a column, six numbers.
        spacing: mm between rows, then between columns.
    """

    path: Path
    header: Dataset
    index: int
    shape: tuple[int, int]
    position: np.ndarray | None
    orientation: np.ndarray | None
    spacing: np.ndarray | None
    slope: float | None
    intercept: float | None

    @property
    def negative(self) -> bool:
        """See `Volume.negative`."""
        return self.header.get("PhotometricInterpretation") == "MONOCHROME1" and self.header.get("Modality") != "CT"

    @property
    def thickness(self) -> float | None:
        """The nominal slice thickness in mm, where the header has one that is usable."""
        for keyword in ("SliceThickness", "SpacingBetweenSlices"):
            try:
                value = abs(float(_lookup(self.header, self.index, "PixelMeasuresSequence", keyword)))
            except TypeError, ValueError:
                continue
            if 0 < value < np.inf:
                return value
        return None


def frames_of(path: Path, header: Dataset) -> list[Frame]:
    """The frames of one file."""
    if "PixelData" not in header:
        raise damaged(path)
    count, shape = int(header.get("NumberOfFrames") or 1), (int(header.Rows), int(header.Columns))
    check_size(path, (*shape, count))
    if header.get("SamplesPerPixel", 1) != 1 or header.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise refusal(path, "it is a colour DICOM image", "export the original grey images")
    if "MOSAIC" in (header.get("ImageType") or ()):
        raise refusal(path, "it is a mosaic of slices", "convert it to NIfTI with dcm2niix")
    if count > 1 and "PerFrameFunctionalGroupsSequence" not in header:
        raise refusal(path, "its frames have no positions", "export the original series, with its geometry")
    return [_frame(path, header, index, shape) for index in range(count)]


def _frame(path: Path, header: Dataset, index: int, shape: tuple[int, int]) -> Frame:
    def numbers(group: str, keyword: str, count: int) -> np.ndarray | None:
        value = _lookup(header, index, group, keyword)
        if value is None or value == "":
            return None
        array = np.array(list(value) if count > 1 else [value], float).reshape(count)
        if not np.isfinite(array).all():
            raise damaged(path)
        return array

    spacing = numbers("PixelMeasuresSequence", "PixelSpacing", 2)
    slope = numbers("PixelValueTransformationSequence", "RescaleSlope", 1)
    intercept = numbers("PixelValueTransformationSequence", "RescaleIntercept", 1)
    return Frame(
        path,
        header,
        index,
        shape,
        position=numbers("PlanePositionSequence", "ImagePositionPatient", 3),
        orientation=numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6),
        spacing=numbers("PixelMeasuresSequence", "ImagerPixelSpacing", 2) if spacing is None else spacing,
        slope=None if slope is None else float(slope[0]),
        intercept=None if intercept is None else float(intercept[0]),
    )


def _lookup(header: Dataset, index: int, group: str, keyword: str) -> Any:
    """An attribute from the frame's own functional group, else the shared one, else the top level."""
    if "PerFrameFunctionalGroupsSequence" in header:
        shared = header.get("SharedFunctionalGroupsSequence") or ()
        for groups in (header.PerFrameFunctionalGroupsSequence[index], *shared):
            for item in groups.get(group) or ():
                if keyword in item:
                    return item[keyword].value
    return header.get(keyword)
