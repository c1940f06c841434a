"""NIfTI, NRRD, MetaImage and pictures, and the way into MONAI."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from monai.data import list_data_collate
from monai.transforms import LoadImage, LoadImaged
from PIL import Image
from scanfiles import AXIAL, FLIP, NO_WARNINGS, TILTED, phantom, write_nifti, write_series

from monai_phiseg.errors import InputError
from monai_phiseg.io import VolumeReader, read_scan, read_volume
from monai_phiseg.io.itk import voxel_files

pytestmark = NO_WARNINGS
ARRAY = phantom()


def write_itk(path, array=ARRAY, compress=False):
    image = sitk.GetImageFromArray(array.transpose(2, 1, 0, *range(3, array.ndim)), isVector=array.ndim == 4)
    lps = FLIP @ TILTED
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    sitk.WriteImage(image, str(path), compress)


def write_any(path, array=ARRAY, compress=False):
    if ".nii" in path.name.lower():
        write_nifti(path, array, TILTED)
    else:
        write_itk(path, array, compress)
    return path


def patch_header(path, **fields):
    data = path.read_bytes()
    header = nib.Nifti1Header(data[:348])
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + data[348:])
    return path


@pytest.mark.parametrize("name", ["a.nii", "Müller v1.2.nii.gz", "a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
def test_formats_and_channels(tmp_path, name):
    path = write_any(tmp_path / name).rename(tmp_path / name.upper())
    image = read_volume(path)
    assert (image.dtype, image.affine.dtype, read_scan(path).array.dtype) == (torch.float32, torch.float64, np.int16)
    np.testing.assert_array_equal(image, ARRAY)
    np.testing.assert_allclose(image.affine, TILTED, atol=1e-5)
    assert read_volume(path, channels=1).shape == (1, *ARRAY.shape)

    both = np.stack([ARRAY, -ARRAY])
    path = write_any(tmp_path / name, np.moveaxis(both, 0, -1))
    np.testing.assert_array_equal(read_volume(path, channels=2), both)
    for channels in (None, 1, 3):
        with pytest.raises(InputError, match=r"4D.* 2 channels"):
            read_volume(path, channels=channels)


def test_nifti_2_big_endian_and_2d(tmp_path):
    nib.save(nib.Nifti2Image(ARRAY[..., 0], AXIAL, nib.Nifti2Header(endianness=">")), tmp_path / "a.nii")
    np.testing.assert_allclose(read_volume(tmp_path / "a.nii"), ARRAY[..., :1])


def test_nifti_rgb(tmp_path):
    rgb = np.ascontiguousarray(phantom((4, 5, 6, 3)).astype(np.uint8))
    write_nifti(tmp_path / "a.nii", rgb.view([(c, "u1") for c in "RGB"])[..., 0])
    np.testing.assert_array_equal(read_volume(tmp_path / "a.nii", channels=3), np.moveaxis(rgb, -1, 0))


def test_nifti_units_scaling_and_nan(tmp_path):
    values = ARRAY.astype(float)
    values[0, 0, :2] = np.nan, np.inf
    volume = read_scan(patch_header(write_nifti(tmp_path / "a.nii", values), xyzt_units=3, scl_slope=2, scl_inter=5))
    valid = np.isfinite(values)
    np.testing.assert_array_equal(volume.array, np.where(valid, values, values[valid].min()) * 2 + 5)
    np.testing.assert_allclose(volume.affine[:3], AXIAL[:3] / 1000)


def test_nrrd_units(tmp_path):
    path = write_any(tmp_path / "a.nrrd")
    path.write_bytes(path.read_bytes().replace(b"\nencoding", b'\nspace units: "cm" "cm" "cm"\nencoding'))
    np.testing.assert_allclose(read_scan(path).affine[:3], TILTED[:3] * 10, atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"qform_code": 1, "pixdim": [-1, 1, 1, 1, 1, 1, 1, 1]}, "qform and sform"),
        ({"srow_z": 0}, "degenerate"),
        ({"srow_x": np.nan}, "degenerate"),
        ({"dim": [3, 30000, 30000, 30000, 1, 1, 1, 1]}, "30000x30000x30000"),
        ({"dim": [3, 1024, 1024, 2048, 1, 1, 1, 1]}, "truncated"),
    ],
)
def test_bad_nifti_headers(tmp_path, fields, cause):
    with pytest.raises(InputError, match=rf"a\.nii: .*{cause}"):
        read_volume(patch_header(write_nifti(tmp_path / "a.nii", ARRAY), **fields))


@pytest.mark.parametrize("name", ["absent.nii", "absent"])
def test_missing_path(tmp_path, name):
    with pytest.raises(InputError, match="no such file"):
        read_volume(tmp_path / name)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "I;16", "RGB", "RGBA"])
def test_grey_pictures(tmp_path, name, mode):
    rows = np.arange(12).reshape(3, 4) * (5000 if mode == "I;16" else 1) % (2 if mode == "1" else 65536)
    picture = Image.fromarray(rows.astype({"1": bool, "I;16": np.uint16}.get(mode, np.uint8))).convert(mode)
    if mode == "P":
        picture.putpalette(list(range(255, 0, -1)))
    picture.save(tmp_path / name)
    image = read_volume(tmp_path / name)
    np.testing.assert_array_equal(image, rows.T[..., None])
    np.testing.assert_array_equal(image.affine, FLIP)


def test_colour_pictures(tmp_path):
    rgba = phantom((5, 6, 4)).astype(np.uint8)
    Image.fromarray(rgba).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_volume(tmp_path / "a.png", channels=3)[..., 0], rgba.T[:3])
    with pytest.raises(InputError, match="channels=3"):
        read_volume(tmp_path / "a.png")
    Image.new("RGB", (6, 5), "grey").save(tmp_path / "a.jpg")
    assert read_volume(tmp_path / "a.jpg").shape == (6, 5, 1)
    assert read_volume(tmp_path / "a.jpg", channels=3).shape == (3, 6, 5, 1)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha", "a.png", "a.tif"])
def test_damaged_copies_are_right_or_refused(tmp_path, name, compress, capfd, caplog):
    path = tmp_path / (f"{name}.gz" if compress and name == "a.nii" else name)
    if name in ("a.png", "a.tif"):
        Image.fromarray(ARRAY[..., 0].astype(np.uint8)).save(path, compression="tiff_lzw" if compress else None)
    else:
        write_any(path, compress=compress)
    whole, expected = path.read_bytes(), read_scan(path)
    copies = [whole[:size] for size in range(0, len(whole), 13)]
    if path.suffix in (".gz", ".png"):  # these have checksums
        copies += [whole[:k] + bytes([whole[k] ^ 16]) + whole[k + 1 :] for k in range(0, len(whole), 11)]
    for copy in copies:
        path.write_bytes(copy)
        try:
            volume = read_scan(path)
        except InputError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
        else:
            np.testing.assert_array_equal(volume.array, expected.array)
            np.testing.assert_array_equal(volume.affine, expected.affine)
    assert capfd.readouterr() == ("", "") and not caplog.records


def test_meta_collates_and_names_no_patient(tmp_path):
    write_series(tmp_path / "series", ARRAY, Modality="MR")
    paths = [tmp_path / "series", write_any(tmp_path / "a.nii"), write_any(tmp_path / "a.mha")]
    batch = list_data_collate([{"image": read_volume(path, channels=1)} for path in paths])["image"]
    assert batch.meta["modality"] == ["MR", "", ""]
    assert batch.meta["source_format"] == ["dicom", "nifti", "itk"]
    assert batch.meta["filename_or_obj"] == [str(path) for path in paths]
    assert "secret" not in f"{batch.meta} {read_scan(paths[0])}".lower()


def test_load_image_equals_read_volume(tmp_path):
    write_series(tmp_path / "series", ARRAY, TILTED)
    masks = [write_any(tmp_path / name) for name in ("a.nii", "b.nrrd")]
    load = LoadImaged(["image", "label"], reader=VolumeReader(), ensure_channel_first=True)
    case = load({"image": tmp_path / "series", "label": masks})
    np.testing.assert_array_equal(case["image"], read_volume(tmp_path / "series", channels=1))
    np.testing.assert_allclose(case["image"].affine, TILTED, atol=1e-5)
    assert case["label"].shape == (2, *ARRAY.shape)
    with pytest.raises(InputError, match="grid differs"):
        LoadImage(reader=VolumeReader())([masks[0], write_nifti(tmp_path / "c.nii", ARRAY)])


def test_load_image_does_not_fall_back_to_a_stock_reader(tmp_path):
    path = write_nifti(tmp_path / "a.nii", phantom((4, 4, 4, 2)))
    assert LoadImage()(path).ndim == 4
    with pytest.raises(InputError, match="4D"):
        LoadImage(reader=VolumeReader())(path)


def test_an_unknown_sform_code_is_not_read_as_no_orientation(tmp_path):
    path = write_nifti(tmp_path / "a.nii", ARRAY)
    whole = path.read_bytes()
    path.write_bytes(whole[:252] + bytes([0, 0, 57, 0]) + whole[256:])
    with pytest.raises(InputError, match="damaged"):
        read_scan(path)


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("ElementDataFile = a [1].raw\r\n", ["a [1].raw"]),
        ("ElementDataFile = LIST\ns01.raw\ns02.raw\n", ["s01.raw", "s02.raw"]),
        ("data file: s%02d.raw 1 2 1\nencoding: raw\n", ["s01.raw", "s02.raw"]),
        ("datafile: {folder}/s01.raw\n", ["s01.raw"]),
        ("ElementDataFile = .\n", []),
        ("ElementDataFile = LOCAL\n\0\1\2", []),
    ],
)
def test_the_files_that_a_detached_header_names(tmp_path, line, names):
    for name in ("a [1].raw", "s01.raw", "s02.raw", "other.raw"):
        (tmp_path / name).touch()
    (tmp_path / "a.mhd").write_text("NDims = 3\n" + line.format(folder=tmp_path))
    assert sorted(voxel_files(tmp_path / "a.mhd")) == [tmp_path / name for name in names]
