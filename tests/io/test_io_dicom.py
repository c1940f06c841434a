"""DICOM series, built with a known place in the patient."""

import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    JPEGLSLossless,
    RLELossless,
    SecondaryCaptureImageStorage,
)
from scanfiles import AXIAL, NO_WARNINGS, TILTED, phantom, values_on, write_series
from scipy.spatial.transform import Rotation

from monai_phiseg.errors import InputError
from monai_phiseg.io import read_scan, read_volume

pytestmark = NO_WARNINGS
ARRAY = phantom()
CORONAL = AXIAL[[0, 2, 1, 3]]


def assert_reads(path, array=ARRAY, affine=AXIAL, **options):
    volume = read_scan(path, **options)
    assert volume.array.size == array.size
    np.testing.assert_allclose(volume.array, values_on(volume, array, affine), atol=1e-3)
    return volume


@pytest.mark.parametrize("seed", range(8))
def test_any_orientation_tilt_and_file_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    axes = np.diag(rng.uniform(0.4, 3, 3) * [1, 1, rng.choice([-1, 1])])
    axes[1, 2] = rng.uniform(-0.5, 0.5) * axes[2, 2]
    affine = np.eye(4)
    affine[:3] = np.c_[Rotation.random(random_state=seed).as_matrix() @ axes, rng.uniform(-300, 300, 3)]
    files = write_series(tmp_path, ARRAY, affine, enhanced=seed % 3 == 0, InstanceNumber=None)
    for file, number in zip(files, rng.permutation(len(files)), strict=True):
        file.rename(tmp_path / f"IM{number}")
    volume = assert_reads(tmp_path, affine=affine)
    assert (volume.array.dtype, volume.modality, volume.notes) == (np.int16, "CT", "")


def test_clutter_duplicates_localizers_and_screenshots_are_left_out(tmp_path):
    files = write_series(tmp_path / "a" / "b", ARRAY)
    shutil.copy(files[2], tmp_path / "copy")
    write_series(tmp_path / "scout", phantom((4, 4, 1)), CORONAL, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    screenshot = {"SOPClassUID": SecondaryCaptureImageStorage, "ImagePositionPatient": None}
    write_series(tmp_path / "dose", phantom((4, 4, 1)), **screenshot)
    for name in ("README.txt", "._000.dcm", "Thumbs.db"):
        (files[0].parent / name).write_text("clutter")
    assert_reads(tmp_path)


def test_reference_image_inside_a_series(tmp_path):
    write_series(tmp_path, ARRAY, SeriesInstanceUID="1.2.3")
    write_series(tmp_path, phantom((4, 4, 1)), CORONAL, prefix="ref", SeriesInstanceUID="1.2.3")
    assert "localizer" in assert_reads(tmp_path).notes


def test_two_acquisitions_in_one_series(tmp_path):
    write_series(tmp_path, ARRAY, SeriesInstanceUID="1.2.3")
    write_series(tmp_path, ARRAY + 1, prefix="b", SeriesInstanceUID="1.2.3")
    with pytest.raises(InputError, match="same position"):
        read_scan(tmp_path)


def test_single_file_is_one_slice(tmp_path):
    volume = assert_reads(write_series(tmp_path, ARRAY)[0], ARRAY[..., :1])
    np.testing.assert_allclose(volume.affine, AXIAL)


def test_radiograph(tmp_path):
    write_series(tmp_path, ARRAY[..., :1], ImagePositionPatient=None, ImageOrientationPatient=None, Modality="DX")
    assert "no position" in assert_reads(tmp_path, ARRAY[..., :1], np.diag([-0.75, -0.5, 2.5, 1])).notes


@pytest.mark.parametrize("selector", [3, "3", "contrast", "1.2.3"])
def test_several_series_need_a_choice(tmp_path, selector):
    write_series(tmp_path, phantom(seed=1))
    write_series(tmp_path, ARRAY, prefix="b", SeriesNumber=3, SeriesDescription="Contrast", SeriesInstanceUID="1.2.3")
    assert_reads(tmp_path, series=selector)
    for wrong in (None, 9):
        with pytest.raises(InputError, match=r'2 "Body".*3 "Contrast"'):
            read_volume(tmp_path, series=wrong)


@pytest.mark.parametrize("slopes", [[1, 2, 3, 1, -2, 1], [1, 1, 0.5, 1, 1, 1], [1, 1, 1, 1, 1, 100]])
def test_rescale_per_slice(tmp_path, slopes):
    write_series(tmp_path, ARRAY, edit=lambda dataset, k: setattr(dataset, "RescaleSlope", slopes[k]))
    assert_reads(tmp_path, (ARRAY + 1024.0) * slopes - 1024)


@pytest.mark.parametrize(("kind", "value"), [("SS", -2000), ("US", 63536)])
def test_padding_becomes_the_lowest_valid_value(tmp_path, kind, value):
    padded = ARRAY.copy()
    padded[0], padded[..., 0] = -3024, -3024
    write_series(tmp_path, padded, edit=lambda dataset, k: dataset.add_new("PixelPaddingValue", kind, value))
    assert_reads(tmp_path, np.maximum(padded, padded[padded > -3024].min()))


@pytest.mark.parametrize(
    "syntax", [RLELossless, JPEGLSLossless, ImplicitVRLittleEndian, DeflatedExplicitVRLittleEndian]
)
@pytest.mark.parametrize("enhanced", [False, True])
def test_transfer_syntaxes(tmp_path, syntax, enhanced):
    def encode(dataset, k):
        if syntax.is_compressed:
            dataset.compress(syntax)
        dataset.file_meta.TransferSyntaxUID = syntax

    array = phantom((48, 40, 2)) // 64
    write_series(tmp_path, array, enhanced=enhanced, edit=encode)
    assert_reads(tmp_path, array)


def test_jpeg_lossless(tmp_path, capfd):
    def encode(dataset, k):
        writer = sitk.ImageFileWriter()
        writer.SetImageIO("GDCMImageIO")
        writer.SetFileName(str(tmp_path / "encoded.dcm"))
        writer.UseCompressionOn()
        writer.SetCompressor("JPEG")
        writer.Execute(sitk.GetImageFromArray(dataset.pixel_array))
        encoded = pydicom.dcmread(tmp_path / "encoded.dcm")
        assert "JPEG Lossless" in encoded.file_meta.TransferSyntaxUID.name
        dataset["PixelData"] = encoded["PixelData"]
        dataset.file_meta.TransferSyntaxUID = encoded.file_meta.TransferSyntaxUID

    array = phantom((48, 40, 3)) - 500
    files = write_series(tmp_path / "series", array, edit=encode)
    capfd.readouterr()
    assert_reads(tmp_path / "series", array)
    files[-1].write_bytes(files[-1].read_bytes()[:-200])
    with pytest.raises(InputError, match=r"002\.dcm.*truncated"):
        read_scan(tmp_path / "series")
    assert capfd.readouterr() == ("", "")


def test_files_without_a_preamble(tmp_path):
    for file in write_series(tmp_path, ARRAY):
        dataset = pydicom.Dataset(pydicom.dcmread(file))
        dataset.save_as(file, implicit_vr=True)
    assert_reads(tmp_path)


def test_headers_keep_no_pixels(tmp_path):
    write_series(tmp_path, phantom((64, 64, 2)))
    assert all(
        f.header.get_item("PixelData", keep_deferred=True).value is None for f in read_scan(tmp_path).dicom_frames
    )


@pytest.mark.parametrize("slices", [[0, 1, 2, 3.5, 5, 6.5, 8], [0, 1, 2, 3, 5, 7, 9], [0, 3.7, 7.4, 8.4, 15, 21.6, 28]])
def test_varied_step_is_resampled_at_the_smallest(tmp_path, slices):
    write_series(tmp_path, np.rint(np.ones((4, 3, 1)) * slices * 100).astype(np.int16), TILTED, slices=slices)
    volume = read_scan(tmp_path)
    np.testing.assert_allclose(volume.affine, TILTED, atol=1e-5)
    np.testing.assert_allclose(volume.array[0, 0], np.arange(slices[-1] + 1) * 100, atol=0.01)
    assert "resampled" in volume.notes


def test_rounded_positions_are_even(tmp_path):
    write_series(tmp_path, phantom((4, 4, 12)), slices=np.round(np.arange(12) * 0.625, 1) / 2.5)
    volume = read_scan(tmp_path)
    assert (volume.shape[2], volume.notes) == (12, "")


@pytest.mark.parametrize("lost", [[1], [5], [10], [4, 5, 6], [3, 5], [3, 5, 7], [2, 4, 5]])
def test_missing_slices_are_refused(tmp_path, lost):
    files = write_series(tmp_path, phantom((4, 4, 12)))
    for k in lost:
        files[k].unlink()
    with pytest.raises(InputError, match="a slice is missing"):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    ("keyword", "value", "cause"),
    [
        ("ImagePositionPatient", [0, 0, 108], "one line"),
        ("ImagePositionPatient", None, "no positions"),
        ("ImageOrientationPatient", [1, 0, 0, 0, 0.98, 0.2], "differ in orientation"),
        ("PixelSpacing", [1, 1], "pixel spacing"),
        ("PixelSpacing", [0, 0], "PixelSpacing"),
        ("SamplesPerPixel", 3, "colour"),
        ("NumberOfFrames", 2**30, "limit"),
    ],
)
def test_doubtful_series_are_refused(tmp_path, keyword, value, cause):
    write_series(tmp_path, ARRAY, edit=lambda dataset, k: k == 2 and setattr(dataset, keyword, value))
    with pytest.raises(InputError) as error:
        read_scan(tmp_path)
    assert cause in str(error.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("tags", [{}, {"SOPClassUID": SecondaryCaptureImageStorage}])
def test_last_file_cut_anywhere_is_refused(tmp_path, tags, capfd, caplog):
    last = write_series(tmp_path, ARRAY[..., :2], **tags)[-1].rename(tmp_path / "IM1")
    (tmp_path / "000.dcm").rename(tmp_path / "IM0")
    whole = last.read_bytes()
    for size in range(0, len(whole), 7):
        last.write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"IM1: .*truncated") as error:
            read_scan(tmp_path)
        assert "secret" not in str(error.value).lower()
    assert capfd.readouterr() == ("", "") and not caplog.records


@pytest.mark.parametrize("byte", [133, 145, 152, 159])
def test_last_file_with_a_garbled_start_is_not_taken_for_clutter(tmp_path, byte):
    last = write_series(tmp_path, ARRAY)[-1]
    data = bytearray(last.read_bytes())
    data[byte] ^= 255
    last.write_bytes(data)
    with pytest.raises(InputError, match=r"005\.dcm: .*damaged"):
        read_scan(tmp_path)


@pytest.mark.parametrize("lacking", [[0], [3], [1, 2, 3, 4, 5]])
def test_a_slice_that_has_lost_its_rescale_is_refused(tmp_path, lacking):
    write_series(tmp_path, ARRAY, edit=lambda dataset, k: k in lacking and dataset.pop("RescaleIntercept"))
    with pytest.raises(InputError, match=rf"00{lacking[0]}\.dcm: its RescaleIntercept is missing"):
        read_scan(tmp_path)


@pytest.mark.parametrize("meta", ["1.2.840.10008.5.1.4.1.1.9", "1.2.3"])
def test_an_end_slice_is_kept_if_one_of_its_two_classes_is_an_image(tmp_path, meta):
    last = write_series(tmp_path, ARRAY)[-1]
    header = pydicom.dcmread(last)
    header.file_meta.MediaStorageSOPClassUID = meta
    header.save_as(last)
    np.testing.assert_array_equal(read_scan(tmp_path).array, ARRAY)
