"""What `predict` writes for each kind of input, mostly with the demo's model."""

import json
import re
import shutil

import nibabel as nib
import numpy as np
import pytest
import scanfiles
import SimpleITK as sitk
import torch
from common import AFFINE, QUICK, record, rows, scan
from PIL import Image, ImageSequence

from monai_phiseg import api, cli
from monai_phiseg.explore.patch import Patch
from monai_phiseg.io import read_scan


def test_a_class_name_is_text_in_the_summarys_header(demo, tmp_path):
    names = ["background", "=1+1", "+ve"]
    api.predict(demo / "phantoms/test_000/image.nii.gz", demo / "model", tmp_path, num_samples=2, class_names=names)
    assert {"'=1+1_volume", "'+ve_diameter"} <= rows(tmp_path / "summary.csv")[0].keys()


def test_dicom_and_nifti_in_any_axis_order_give_one_result_on_their_own_grids(demo, tmp_path):
    scanfiles.write_series(tmp_path / "in/series", scan(), AFFINE)
    nib.Nifti1Image(scan(), AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(tmp_path / "in/turned.nii")
    api.predict(tmp_path / "in", demo / "model", tmp_path / "out", num_samples=16)
    folder = tmp_path / "out/series"
    for name in ("mask", "samples", "probability", "uncertainty"):
        first, second = (nib.load(tmp_path / "out" / case / f"{name}.nii.gz") for case in ("series", "turned"))
        np.testing.assert_allclose(first.affine, AFFINE)
        np.testing.assert_allclose(second.affine, nib.load(tmp_path / "in/turned.nii").affine)
        np.testing.assert_allclose(*(nib.as_closest_canonical(each).get_fdata() for each in (first, second)), atol=1e-6)
    mask, samples = (np.asarray(nib.load(folder / f"{name}.nii.gz").dataobj) for name in ("mask", "samples"))
    assert samples.shape == (64, 64, 3, 16) and mask.dtype == samples.dtype == np.uint8
    assert scan()[mask == 2].mean() > scan()[mask == 1].mean() > scan()[mask == 0].mean() + 50
    np.testing.assert_array_equal(scanfiles.read_seg(folder / "seg.dcm", read_scan(tmp_path / "in/series")), mask)

    cup = record(folder)["classes"]["cup"]
    assert cup["volume"]["samples"] == pytest.approx((samples == 2).sum((0, 1, 2)) * 2.5)
    assert cup["volume"]["calibrated"] and cup["volume"]["interval"][0] < cup["volume"]["median"]
    assert cup["diameter"]["samples"] == pytest.approx(
        record(tmp_path / "out/turned")["classes"]["cup"]["diameter"]["samples"], abs=0.01
    )
    for path in (folder / "report.html", folder / "measurements.json", tmp_path / "out/summary.csv"):
        assert not any(secret in path.read_text() for secret in scanfiles.PATIENT.values())


def test_a_plane_of_no_thickness_has_an_area_in_the_units_that_its_file_states(demo, tmp_path):
    plane, folder, affine = scan()[..., :1], tmp_path / "in", AFFINE @ np.diag([0.8, 0.9, 1, 1])
    unplaced = {"ImagePositionPatient": None, "ImageOrientationPatient": None}
    scanfiles.write_series(folder / "slab", plane, affine)
    scanfiles.write_series(folder / "thin", plane, affine, SliceThickness=None)
    scanfiles.write_series(folder / "radiograph", plane, affine, **unplaced)
    scanfiles.write_series(folder / "unscaled", plane, affine, **unplaced, PixelSpacing=None)
    scanfiles.write_nifti(folder / "nifti.nii", plane[..., 0], affine)
    sitk.WriteImage(sitk.ReadImage(folder / "nifti.nii"), folder / "nrrd.nrrd")
    Image.fromarray(plane[..., 0].T.clip(0).astype("u2")).save(folder / "picture.png")
    table = {row["case"]: row for row in rows(api.predict(folder, demo / "model", tmp_path / "out", num_samples=1))}

    expected = dict.fromkeys(("thin", "radiograph", "nifti", "nrrd"), (0.72, "mm²", "mm", "Area"))
    expected |= dict.fromkeys(("unscaled", "picture"), (1, "pixels", "pixels", "Area"))
    expected["slab"] = (1.8, "mm³", "mm", "Volume")
    for name, (size, *units, title) in expected.items():
        count = (read_scan(next((tmp_path / "out" / name).glob("mask.*"))).array == 1).sum()
        assert count and float(table[name]["disc_volume"]) == pytest.approx(count * size), name
        assert [table[name]["volume_unit"], table[name]["diameter_unit"]] == units
        assert f"<h3>{title}</h3>" in (tmp_path / "out" / name / "report.html").read_text()


def test_a_radiograph_that_is_stored_as_its_negative_gives_the_same_samples(demo, tmp_path):
    plane, is_padding = scan()[..., :1], np.indices((64, 64, 1))[0] < 3

    def stored(name, values, **tags):
        def pad(dataset, k):
            dataset.add_new("PixelPaddingValue", "SS", 9000 + 1024)

        scanfiles.write_series(tmp_path / name, np.where(is_padding, 9000, values), Modality="DX", edit=pad, **tags)
        return tmp_path / name

    turned = plane[~is_padding].min() + plane[~is_padding].max() - plane
    positive, other = stored("positive", plane), stored("other", turned)
    negative, shifted = (stored(str(by), turned + by, PhotometricInterpretation="MONOCHROME1") for by in (0, 1700))

    # Resampling and an offset round differently, which in bfloat16 can move a few pixels of a sample.
    segmenter = api.load_model(demo / "model")
    assert (segmenter.prepare(shifted).data["image"] - segmenter.prepare(positive).data["image"]).abs().max() < 1e-5
    sample = api.load_model(demo / "model", spacing=[]).sample
    expected = sample(positive, num_samples=4)
    assert expected.any() and not torch.equal(sample(other, num_samples=4), expected)
    assert torch.equal(sample(negative, num_samples=4), expected)


def test_a_radiograph_that_is_stored_as_its_negative_is_shown_the_same(demo, tmp_path):
    plane, segmenter = scan()[..., :1], api.load_model(demo / "model")

    def shown(name, values, **tags):
        scanfiles.write_series(tmp_path / name, values, Modality="DX", **tags)
        api.predict(tmp_path / name, demo / "model", tmp_path / "out", num_samples=4)
        page = (tmp_path / "out" / name / "report.html").read_text()
        patch = Patch(segmenter, tmp_path / name, None, 0)
        explored = patch.viewer(np.zeros(patch.grid.shape[:2], bool))
        return json.loads(re.search(r'<script id="scan"[^>]*>(.*?)</script>', page)[1]), explored

    turned = plane.min() + plane.max() - plane
    assert shown("negative", turned, PhotometricInterpretation="MONOCHROME1") == shown("positive", plane)


def test_colour_pictures_come_back_as_pictures_with_the_users_values(tmp_path):
    rng = np.random.default_rng(0)
    for number, size in enumerate([(20, 30), (26, 18), (22, 22)]):
        (folder := tmp_path / "data" / f"={number}").mkdir(parents=True)
        Image.fromarray(rng.integers(0, 255, (*size, 3), dtype="u1")).save(folder / "image.png")
        for rater in range(1 + number):
            Image.fromarray(np.pad(np.full((size[0] - 2, size[1] - 2), 255, "u1"), 1)).save(folder / f"r{rater}.png")
    model = api.train(tmp_path / "data", tmp_path / "model", **QUICK | {"epochs": 15, "learning_rate": 0.03})
    api.predict(tmp_path / "data/=0/image.png", model, tmp_path / "out", num_samples=3)
    mask = np.asarray(Image.open(tmp_path / "out/image/mask.png"))
    assert mask.shape == (20, 30) and mask.max() == 255
    assert len(list(ImageSequence.Iterator(Image.open(tmp_path / "out/image/samples.tif")))) == 3
    api.evaluate(tmp_path / "data", model, tmp_path / "scores", split="validation", num_samples=2)
    assert rows(tmp_path / "scores/cases.csv")[0]["patient"].startswith("'=")


def damage_weights(model):
    torch.save({"model": torch.load(model / "models/model.pt", weights_only=True)}, model / "models/model.pt")


def raise_format(model):
    path = model / "configs/metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))


@pytest.mark.parametrize(
    ("spoil", "options", "words"),
    [
        (damage_weights, [], "do not fit"),
        (lambda model: (model / "models/model.pt").write_text("x"), [], "damaged"),
        (shutil.rmtree, [], "no trained bundle"),
        (raise_format, [], "later release"),
        (lambda model: (model.parent / "in/a.nii").unlink(), [], "no image"),
        (lambda model: None, ["--at=1,2,3"], "takes no point"),
        (lambda model: None, ["--at=1,2"], "three numbers"),
        (lambda model: None, ["--samples", "0"], "num_samples"),
    ],
)
def test_bad_input_gets_one_line(demo, tmp_path, capsys, spoil, options, words):
    (tmp_path / "in").mkdir()
    scanfiles.write_nifti(tmp_path / "in/a.nii", scan(), AFFINE)
    spoil(shutil.copytree(demo / "model", tmp_path / "model"))
    assert (
        cli.main(["predict", f"{tmp_path}/in", "--model", f"{tmp_path}/model", "-o", f"{tmp_path}/out", *options]) == 1
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and not (tmp_path / "out").exists()
