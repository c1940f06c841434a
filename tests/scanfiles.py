"""Builders of scan files for tests, and readers that do not share code with the package."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, EnhancedCTImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

# highdicom never closes its in-memory databases, and Python says so in whichever test it collects them.
NO_WARNINGS = pytest.mark.filterwarnings("error", "ignore:unclosed database:ResourceWarning")
FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])  # between RAS and LPS
AXIAL = np.array([[-0.75, 0, 0, 21.5], [0, -0.5, 0, 40.25], [0, 0, 2.5, 103], [0, 0, 0, 1]])
TILTED = np.array([[-0.75, 0, 0, 21.5], [0, -0.48, 0, 40.25], [0, -0.14, 2.5, 103], [0, 0, 0, 1]])
PATIENT = {"PatientName": "Secret^Name", "PatientID": "SECRET-ID", "PatientBirthDate": "19510203"}


def phantom(shape=(9, 7, 6), seed=0):
    """Random HU, so that any voxel out of place shows."""
    return np.random.default_rng(seed).integers(-1000, 1500, shape, dtype=np.int16)


def write_nifti(path, array, affine=AXIAL):
    """Write [X, Y, Z, ...] with a RAS affine in mm, and return the path."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image(array, affine, dtype=array.dtype)
    image.header.set_xyzt_units("mm")
    nib.save(image, path)
    return Path(path)


def write_series(folder, array, affine=AXIAL, *, slices=None, enhanced=False, prefix="", edit=None, **tags):
    """Write whole numbers [X, Y, Z] with a RAS affine as a DICOM series, and return its files in slice order.

    `slices` gives each slice's coordinate along the affine's third axis, for uneven steps. `tags` set attributes of
    every file, such as `Modality="MR"`, and None removes one. `edit(dataset, k)` changes file k before it is saved.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    lps = FLIP @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    slices = range(array.shape[2]) if slices is None else slices
    positions = [{"ImagePositionPatient": _decimals(lps[:3, 3] + k * lps[:3, 2])} for k in slices]
    orientation = {"ImageOrientationPatient": _decimals((lps[:3, :2] / spacing[:2]).T.ravel())}
    measures = {"PixelSpacing": _decimals(spacing[1::-1]), "SliceThickness": f"{spacing[2]:.6g}"}
    rescale = {"RescaleSlope": 1, "RescaleIntercept": -1024}
    stored = (np.asarray(array).T + np.int16(1024)).astype("<i2")
    common = {
        **PATIENT,
        **{key: generate_uid() for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")},
        "SOPClassUID": MRImageStorage if tags.get("Modality") == "MR" else CTImageStorage,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "StudyDate": "20190405",
        "SeriesNumber": 2,
        "SeriesDescription": "Body",
        "Rows": array.shape[1],
        "Columns": array.shape[0],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
    }
    if enhanced:
        shared = _dataset(
            PlaneOrientationSequence=[_dataset(**orientation)],
            PixelMeasuresSequence=[_dataset(**measures)],
            PixelValueTransformationSequence=[_dataset(**rescale)],
        )
        own = {
            "SOPClassUID": EnhancedCTImageStorage,
            "NumberOfFrames": len(stored),
            "SharedFunctionalGroupsSequence": [shared],
            "PerFrameFunctionalGroupsSequence": [_dataset(PlanePositionSequence=[_dataset(**p)]) for p in positions],
            "PixelData": stored.tobytes(),
        }
        instances = [own]
    else:
        instances = [
            {**position, **orientation, **measures, **rescale, "PixelData": plane.tobytes()}
            for position, plane in zip(positions, stored, strict=True)
        ]
    files = []
    for k, own in enumerate(instances):
        dataset = _dataset(**{**common, "SOPInstanceUID": generate_uid(), "InstanceNumber": k + 1, **own, **tags})
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        if edit:
            edit(dataset, k)
        files.append(folder / f"{prefix}{k:03}.dcm")
        dataset.save_as(files[-1], enforce_file_format=True)
    return files


def values_on(volume, array, affine):
    """The values of `array` at the patient positions of the voxels of `volume`, which must be its voxels too."""
    mapping = np.linalg.inv(affine) @ volume.affine
    whole = np.rint(mapping).astype(int)
    assert (np.abs(mapping - whole)[:3] @ [*volume.shape, 1]).max() < 0.05, "the grids differ"
    grid = np.ogrid[tuple(slice(size) for size in volume.shape)]
    indices = tuple(sum(row[k] * grid[k] for k in range(3) if row[k]) + row[3] for row in whole[:3])
    assert all(np.min(index) >= 0 for index in indices)
    return array[indices]


def read_seg(path, volume):
    """A DICOM SEG as class indices on the grid of `volume`, placed frame by frame from the SEG's own geometry.

    Also checks that each frame lies where the source image that it refers to does.
    """
    seg = pydicom.dcmread(path)
    sources = {header.SOPInstanceUID: header for header in (frame.header for frame in volume.dicom_frames)}
    shared = seg.SharedFunctionalGroupsSequence[0]
    along_row, down_column = np.array(shared.PlaneOrientationSequence[0].ImageOrientationPatient, float).reshape(2, 3)
    between_rows, between_columns = shared.PixelMeasuresSequence[0].PixelSpacing
    mask = np.zeros(volume.shape, np.uint8)
    planes = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    for plane, groups in zip(planes, seg.PerFrameFunctionalGroupsSequence, strict=True):
        origin = np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float)
        link = groups.DerivationImageSequence[0].SourceImageSequence[0]
        source = sources[link.ReferencedSOPInstanceUID]
        assert link.ReferencedSOPClassUID == source.SOPClassUID
        if "ReferencedFrameNumber" in link:
            source = source.PerFrameFunctionalGroupsSequence[link.ReferencedFrameNumber - 1].PlanePositionSequence[0]
        np.testing.assert_allclose(origin, np.array(source.ImagePositionPatient, float), atol=1e-4)
        rows, columns = np.nonzero(plane)
        points = origin + np.outer(columns * between_columns, along_row) + np.outer(rows * between_rows, down_column)
        indices = np.rint(nib.affines.apply_affine(np.linalg.inv(FLIP @ volume.affine), points)).astype(int)
        segment = groups.get("SegmentIdentificationSequence") or shared.SegmentIdentificationSequence
        mask[tuple(indices.T)] = segment[0].ReferencedSegmentNumber
    return mask


def _decimals(values):
    return [f"{value:.9g}" for value in values]


def _dataset(**attributes):
    dataset = Dataset()
    for keyword, value in attributes.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset
