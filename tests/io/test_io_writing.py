"""Every output, read back by another library, lies where its input does."""

import tracemalloc

import highdicom as hd
import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from scanfiles import AXIAL, FLIP, NO_WARNINGS, PATIENT, TILTED, phantom, read_seg, write_nifti, write_series

from monai_phiseg.errors import InputError
from monai_phiseg.io import Volume, atomic_path, read_scan, write_image, write_seg

pytestmark = NO_WARNINGS
ARRAY = phantom()
SHEARED = AXIAL + np.outer([0, 0.8, 0, 0], [0, 0, 1, 0])
MASK = (ARRAY % 3).astype(np.uint8) * np.array([0, 1, 1, 0, 1, 1], np.uint8)
CLASSES = ["background", "nodule", "Gefäß \\ " + "x" * 80]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, bool])
@pytest.mark.parametrize("order", ["C", "F"])
def test_nifti_values_in_any_memory_order(tmp_path, dtype, order):
    samples = np.array(phantom((3, 5, 4, 70)) % 4, dtype, order=order)[:, ::-1]
    samples[..., 3:66] = samples[1] = 0
    like = Volume(samples[0], AXIAL)
    for array, expected in [(samples, np.moveaxis(samples, 0, -1)), (samples[2], samples[2])]:
        path = write_image(tmp_path / "v1.2", array, like)
        image = nib.load(path)
        assert (path.name, image.get_data_dtype()) == ("v1.2.nii.gz", np.uint8 if dtype is bool else dtype)
        np.testing.assert_array_equal(image.dataobj, expected)
    np.testing.assert_array_equal(read_scan(path).array, samples[2])
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(str(path))).T, samples[2])


@pytest.mark.parametrize(("affine", "qform_code"), [(AXIAL, 1), (SHEARED, 0)])
def test_nifti_geometry_from_dicom(tmp_path, affine, qform_code):
    write_series(tmp_path, ARRAY, affine)
    header = nib.load(write_image(tmp_path / "mask", MASK, read_scan(tmp_path))).header
    np.testing.assert_allclose(header.get_sform(), affine, atol=1e-5)
    assert (header["qform_code"], header.get_xyzt_units()[0]) == (qform_code, "mm")
    if qform_code:
        np.testing.assert_allclose(header.get_qform(), affine, atol=1e-5)


@pytest.mark.parametrize("codes", [(0, 0), (1, 0), (1, 4)])
def test_nifti_keeps_only_the_geometry_of_its_source(tmp_path, codes):
    source = nib.Nifti1Image(ARRAY / 7, None, dtype=np.int16)
    source.header.set_qform(AXIAL, codes[0])
    source.header.set_sform(TILTED, codes[1])
    source.header.set_xyzt_units("micron", "sec")
    source.header.set_intent("z score")
    source.header["descrip"], source.header["cal_max"] = b"Secret", 400
    source.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"Secret"))
    nib.save(source, tmp_path / "source.nii")
    like = read_scan(tmp_path / "source.nii")
    assert ("no orientation" in like.notes) == (codes == (0, 0))

    path = write_image(tmp_path / "mask", MASK, like)
    header = nib.load(path).header
    np.testing.assert_array_equal(nib.load(path).dataobj, MASK)
    np.testing.assert_array_equal(nib.load(path).affine, nib.load(tmp_path / "source.nii").affine)
    np.testing.assert_array_equal(read_scan(path).affine, like.affine)
    assert (header["qform_code"], header["sform_code"], header.get_xyzt_units()) == (*codes, ("micron", "unknown"))
    assert not (header["descrip"].item() or header["intent_code"] or header["cal_max"] or header.extensions)


def test_nifti_is_streamed(tmp_path):
    samples = np.broadcast_to(np.uint8(1), (8, 128, 128, 128))
    tracemalloc.start()
    write_image(tmp_path / "samples", samples, Volume(samples[0], AXIAL))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < samples.size / 4


@pytest.mark.parametrize(
    ("dtype", "count", "suffix"),
    [(np.uint8, None, ".png"), (np.uint16, None, ".png"), (np.float32, None, ".tif"), (np.uint8, 3, ".tif")],
)
def test_pictures(tmp_path, dtype, count, suffix):
    Image.new("L", (5, 4)).save(tmp_path / "source.jpg")
    array = (np.abs(phantom((count, 5, 4, 1) if count else (5, 4, 1))) / 7).astype(dtype)
    path = write_image(tmp_path / "out", array, read_scan(tmp_path / "source.jpg"))
    result = read_scan(path, channels=count).array
    assert (path.suffix, result.dtype) == (suffix, dtype)
    np.testing.assert_array_equal(result, array)


ANONYMISED = dict.fromkeys([*PATIENT, "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SliceThickness"])
SERIES = {
    "plain": {},
    "tilted": {"affine": SHEARED},
    "descending": {"affine": AXIAL @ np.diag([1, 1, -1, 1])},
    "enhanced": {"enhanced": True, "affine": SHEARED @ np.diag([1, 1, -1, 1])},
    "anonymised": ANONYMISED,
    "malformed": {"PatientSex": "U", "StudyDate": "00000000", "StudyTime": "noon", "SpecificCharacterSet": ""},
    "latin": {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller"},
}


@pytest.mark.parametrize("kind", SERIES)
@pytest.mark.parametrize("mask", [MASK, MASK * 0, MASK[..., 1:2].astype(np.int64)], ids=["full", "empty", "slice"])
def test_seg(tmp_path, kind, mask):
    with pydicom.config.disable_value_validation():
        files = write_series(tmp_path / "series", ARRAY[..., : mask.shape[2]], **SERIES[kind])
    like = read_scan(tmp_path / "series")
    write_seg(tmp_path / "seg.dcm", mask, like, CLASSES, "model")
    np.testing.assert_array_equal(read_seg(tmp_path / "seg.dcm", like), mask)
    seg, source = hd.seg.segread(tmp_path / "seg.dcm"), pydicom.dcmread(files[0])
    assert seg.get_segment_description(2).segment_label.startswith("Gefäß")
    assert len(seg.get_source_image_uids()) == len(files)
    if kind == "plain":
        assert seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices == 2.5
    if kind != "anonymised":
        for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
            assert seg.get(keyword) == source.get(keyword)
        assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == source.SeriesInstanceUID


def test_seg_of_a_resampled_series_lies_on_the_source_frames(tmp_path):
    write_series(tmp_path / "series", ARRAY, SHEARED, slices=[0, 1, 2, 3.7, 5.4, 7.1])
    like = read_scan(tmp_path / "series")
    mask = (phantom(like.shape) % 3).astype(np.uint8)
    write_seg(tmp_path / "seg.dcm", mask, like, CLASSES, "model")
    seg = hd.seg.segread(tmp_path / "seg.dcm")
    uids = [frame.header.SOPInstanceUID for frame in like.dicom_frames]
    frames = seg.get_pixels_by_source_instance(uids, combine_segments=True)
    np.testing.assert_array_equal(frames.T, mask[..., [0, 1, 2, 4, 5, 7]])


def test_seg_of_a_radiograph(tmp_path):
    write_series(tmp_path, ARRAY[..., :1], ImagePositionPatient=None, ImageOrientationPatient=None)
    write_seg(tmp_path / "seg.dcm", MASK[..., 1:2] == 1, read_scan(tmp_path), CLASSES[:2], "model")
    np.testing.assert_array_equal(pydicom.dcmread(tmp_path / "seg.dcm").pixel_array.T, MASK[..., 1] == 1)


def test_writers_refuse_what_does_not_fit(tmp_path):
    like = read_scan(write_nifti(tmp_path / "a.nii", ARRAY, FLIP))
    with pytest.raises(InputError, match="needs DICOM"):
        write_seg(tmp_path / "seg.dcm", MASK, like, CLASSES, "model")
    with pytest.raises(ValueError, match="grid"):
        write_image(tmp_path / "mask", MASK.T, like)


@pytest.mark.parametrize("folder", [False, True])
def test_atomic_path(tmp_path, folder):
    def write(text, fail=False):
        with atomic_path(tmp_path / "out.nii.gz") as temporary:
            assert temporary.name.endswith(".nii.gz")
            if folder:
                temporary.mkdir()
            (temporary / text if folder else temporary).write_text(text)
            if fail:
                raise KeyboardInterrupt

    write("first")
    write("second")
    with pytest.raises(KeyboardInterrupt):
        write("third", fail=True)
    assert [path.name for path in tmp_path.iterdir()] == ["out.nii.gz"]
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["second"]
