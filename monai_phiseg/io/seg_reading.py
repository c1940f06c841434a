"""Read a DICOM Segmentation as a label map on an image's grid."""

from pathlib import Path

import numpy as np
from pydicom import dcmread
from pydicom.pixels import iter_pixels

from monai_phiseg.io.dicom_frames import frames_of
from monai_phiseg.io.formats import image_suffix
from monai_phiseg.io.guards import blame, quiet, refusal
from monai_phiseg.io.volume import LPS_TO_RAS


def is_seg(path: Path) -> bool:
    if image_suffix(path) or not path.is_file():
        return False
    with blame(path), quiet():
        return dcmread(path, force=True, specific_tags=["Modality"], stop_before_pixels=True).get("Modality") == "SEG"


def read_seg(path: Path, affine: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """[X, Y, Z] segment numbers. Frames are placed by their positions, so their order and extent do not matter."""
    labels = np.zeros(shape, np.uint16, order="F")
    to_index = np.linalg.inv(LPS_TO_RAS @ affine)
    with blame(path), quiet():
        header = dcmread(path)
        for frame, pixels in zip(frames_of(path, header), iter_pixels(header, raw=True), strict=True):
            if frame.position is None or frame.orientation is None or frame.spacing is None:
                raise refusal(path, "its frames have no positions", "export it with its geometry")
            rows, columns = np.nonzero(pixels > header.get("MaximumFractionalValue", 0) / 2)
            steps = to_index[:3, :3] @ (frame.orientation.reshape(2, 3) * frame.spacing[::-1, None]).T
            exact = steps @ [columns, rows] + (to_index @ [*frame.position, 1])[:3, None]
            index = exact.round().astype(int)
            off_grid = (np.abs(exact - index) > 0.1) | (index < 0) | (index >= np.array(shape)[:, None])
            if off_grid.any() or not np.allclose(np.abs(steps).sum(0), 1, atol=0.01):
                raise refusal(path, "its grid is not the image's", "pair it with the series that it was drawn on")
            if header.SegmentationType == "LABELMAP":
                values = pixels[rows, columns]
            else:
                groups = (header.PerFrameFunctionalGroupsSequence[frame.index], *header.SharedFunctionalGroupsSequence)
                owner = next(group for group in groups if "SegmentIdentificationSequence" in group)
                values = owner.SegmentIdentificationSequence[0].ReferencedSegmentNumber
            if ((labels[tuple(index)] != 0) & (labels[tuple(index)] != values)).any():
                raise refusal(path, "its segments overlap", "give each voxel one class, and each rater a file")
            labels[tuple(index)] = values
    return labels
