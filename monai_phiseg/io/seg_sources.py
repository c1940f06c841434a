"""Headers that highdicom accepts, rebuilt from those of a real series.

Each source frame gets a clean single-frame stand-in, so enhanced files, several of them, and a few frames of a long
series all take one path. The references are then pointed at the true images.
"""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset, FileMetaDataset, config
from pydicom.datadict import dictionary_VR
from pydicom.uid import UID, ExplicitVRLittleEndian, SecondaryCaptureImageStorage, generate_uid
from pydicom.valuerep import DA, format_number_as_ds, validate_value

from monai_phiseg.io.dicom_frames import Frame
from monai_phiseg.io.volume import LPS_TO_RAS, Volume

_REQUIRED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "ReferringPhysicianName"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "PositionReferenceIndicator"),
)
_OPTIONAL = (
    *("IssuerOfPatientID", "StudyDescription", "PatientIdentityRemoved", "DeidentificationMethod"),
    *("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"),
)


def source_image(like: Volume, frame: Frame) -> Dataset:
    """`frame` as a single-frame header with the geometry of `like`, and with what anonymisers remove put back."""
    first = like.dicom_frames[0].header
    header = Dataset()
    for keyword in _REQUIRED:
        setattr(header, keyword, _valid(first, keyword))
    for keyword in _OPTIONAL:
        if value := _valid(first, keyword):
            setattr(header, keyword, value)
    if header.PatientSex not in ("M", "F", "O"):
        header.PatientSex = ""
    header.Modality = like.modality or "OT"
    header.SOPClassUID = SecondaryCaptureImageStorage  # demands no geometry; `link_frames` restores the true class
    header.SOPInstanceUID = generate_uid(None)
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    header.Rows, header.Columns = frame.shape
    header.StudyInstanceUID = _uid(like, first, "StudyInstanceUID")
    header.SeriesInstanceUID = _uid(like, first, "SeriesInstanceUID")
    if frame.position is not None and frame.orientation is not None:
        axes = (LPS_TO_RAS @ like.affine)[:3, :2].T
        spacing = np.linalg.norm(axes, axis=1)
        header.FrameOfReferenceUID = _uid(like, first, "FrameOfReferenceUID")
        header.ImagePositionPatient = _decimals(frame.position)
        header.ImageOrientationPatient = _decimals(_orthonormal(axes / spacing[:, None]).ravel())
        header.PixelSpacing = _decimals(spacing[::-1])
        header.SliceThickness = format_number_as_ds(like.dicom_frames[0].thickness or 1.0)
        step = abs(np.linalg.det(like.affine)) / np.linalg.norm(np.cross(*axes))
        header.SpacingBetweenSlices = format_number_as_ds(float(step))
    return header


def link_frames(seg: Dataset, like: Volume, frames: dict[str, Frame]) -> None:
    """Point the references of `seg` at the true images and frames. `frames` is keyed by their stand-ins' UIDs."""

    def reference(item: Dataset, frame: Frame) -> Dataset:
        item.ReferencedSOPClassUID = frame.header.get("SOPClassUID") or SecondaryCaptureImageStorage
        item.ReferencedSOPInstanceUID = _uid(like, frame.header, "SOPInstanceUID", frame.path.name)
        return item

    links = [  # collected first, because segments on one image share their item
        (item, frames[item.ReferencedSOPInstanceUID])
        for groups in seg.PerFrameFunctionalGroupsSequence
        for item in groups.DerivationImageSequence[0].SourceImageSequence
    ]
    for item, frame in links:
        reference(item, frame)
        if "PerFrameFunctionalGroupsSequence" in frame.header:
            item.ReferencedFrameNumber = frame.index + 1
    files = {frame.path: frame for frame in like.dicom_frames}.values()
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [reference(Dataset(), frame) for frame in files]
    seg.SourceImageSequence = [reference(Dataset(), frame) for frame in files]


def _uid(like: Volume, header: Dataset, keyword: str, salt: str = "") -> UID:
    """A UID of the source, or where it has none a stand-in that is the same each time."""
    return header.get(keyword) or generate_uid(entropy_srcs=[ascii((str(like.path.resolve()), keyword, salt))])


def _valid(header: Dataset, keyword: str) -> object:
    """The attribute's value, or "" where it is absent or malformed."""
    try:
        value, kind = header.get(keyword) or "", dictionary_VR(keyword)
        if kind == "PN":
            value = str(value)  # decoded, so that it can be encoded again as UTF-8
        if kind == "DA":
            DA(value)
        if kind in ("DA", "TM"):
            validate_value(kind, value, config.RAISE)
    except Exception:
        return ""
    return value


def _orthonormal(axes: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(axes, full_matrices=False)
    return left @ right


def _decimals(values: Sequence[float] | np.ndarray) -> list[str]:
    return [format_number_as_ds(round(float(value), 10) + 0.0) for value in values]
