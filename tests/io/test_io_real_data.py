"""Real and reference files, which are kept outside the repository."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import scanfiles

from monai_phiseg.errors import InputError
from monai_phiseg.io import find_scans, read_scan, read_volume, write_seg

DATA = Path(__file__).parents[3] / "shared" / "data"
INDEX = DATA / "reader_cases" / "cases.json"
CASES = json.loads(INDEX.read_text(encoding="utf-8")) if INDEX.exists() else []
PUBLIC = DATA / "public_dicom"

pytestmark = [
    pytest.mark.skipif(not INDEX.exists(), reason="the reference data is not beside the repository"),
    scanfiles.NO_WARNINGS,
]


def reference_on(volume, path):
    reference = nib.load(path)
    values = reference.get_fdata().reshape((*reference.shape, 1)[:3])
    assert values.size == volume.array.size
    return scanfiles.values_on(volume, values, reference.affine)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["path"])
def test_reader_case(case):
    path = INDEX.parent / case["path"]
    if case["expect"] == "refuse":
        with pytest.raises(InputError) as error:
            read_volume(path)
        assert all(word in str(error.value).replace(str(path), "") for word in case["cause"])
        return
    (scan,) = find_scans([path])
    volume = read_scan(scan)
    differs = np.abs(volume.array - reference_on(volume, INDEX.parent / case["reference"])) > 1e-3
    assert differs.sum() <= case.get("blank_voxels", 0)
    assert (volume.array[differs] == volume.array[~differs].min()).all()


@pytest.mark.parametrize(
    ("source", "reference"),
    [
        ("pydicom-data/eCT_Supplemental.dcm", "pydicom-data/reference/eCT_Supplemental.nii.gz"),
        ("dcmqi/ct-3slice", "dcmqi/reference/ct-3slice.nii.gz"),
        ("dcmqi/23x38x3/image", "dcmqi/reference/23x38x3.nii.gz"),
        ("dcmqi/23x38x3/multiframe", "dcmqi/reference/23x38x3.nii.gz"),
    ],
)
def test_public_series_equals_dcm2niix(source, reference):
    volume = read_scan(PUBLIC / source)
    expected = reference_on(volume, PUBLIC / reference)
    np.testing.assert_array_equal(volume.array, np.maximum(expected, expected[expected != -3024].min()))


def test_real_gantry_tilt():
    volume = read_scan(PUBLIC / "dcm_qa_ct/philips_tilt_minus")
    assert (volume.shape, volume.array.min(), volume.array.max()) == ((512, 512, 4), -1024, 784)
    corners = nib.affines.apply_affine(volume.affine, [[0, 0, 0], [0, 0, 3]])
    np.testing.assert_allclose(corners, [[123.5, 15.641, 802.345], [123.5, 15.641, 809.845]], atol=1e-3)


@pytest.mark.parametrize(
    ("source", "cause"), [("pydicom-data/emri_small.dcm", "no positions"), ("dcmqi/liver.dcm", "no image")]
)
def test_public_refusals(source, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(PUBLIC / source)


def test_radiologists_masks_lie_on_the_lidc_series():
    volume = read_scan(DATA / "lidc_dicom/series")
    mask = reference_on(volume, DATA / "lidc_dicom/rater3.nii.gz") > 0
    centre = nib.affines.apply_affine(volume.affine, np.argwhere(mask).mean(axis=0))
    np.testing.assert_allclose(centre, [-56.4, -86.3, -116.0], atol=2)
    assert volume.array[mask].mean() > -300


@pytest.mark.parametrize(
    "source",
    [
        "lidc_dicom/series",
        "public_dicom/dcm_qa_ct/philips_tilt_minus",
        "public_dicom/pydicom-data/eCT_Supplemental.dcm",
        "public_dicom/dcmqi/ct-3slice",
        "public_dicom/dcmqi/23x38x3/image",
        "public_dicom/dcmqi/23x38x3/multiframe",
        *(f"reader_cases/dicom/{name}" for name in ("anonymised", "oblique_rounded", "secondary_capture", "coronal")),
    ],
)
def test_seg_of_real_series(source, tmp_path):
    volume = read_scan(DATA / source)
    mask = np.zeros(volume.shape, np.uint8)
    mask[3:9, 10:14, -1], mask[5:7, 2:20, 0] = 1, 2
    write_seg(tmp_path / "seg.dcm", mask, volume, ["background", "a", "b"], "model")
    np.testing.assert_array_equal(scanfiles.read_seg(tmp_path / "seg.dcm", volume), mask)
