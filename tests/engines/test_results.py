"""Evaluation, prediction and comparison, mostly with the demo's model."""

import json
import re
import shutil

import nibabel as nib
import numpy as np
import pytest
import scanfiles
import SimpleITK as sitk
import torch
from common import QUICK, ROOT, python, rows
from PIL import Image, ImageSequence
from scipy import stats
from scipy.spatial.distance import pdist

from monai_phiseg import Sampler, api, cli
from monai_phiseg.data import Phantom, load_dataset
from monai_phiseg.engines.validation import case_seed
from monai_phiseg.errors import InputError
from monai_phiseg.explore.patch import Patch
from monai_phiseg.io import read_scan
from monai_phiseg.metrics import compute_ged, compute_hungarian_iou, compute_mean_dice, compute_sncc

AFFINE = np.array([[-1, 0, 0, 30], [0, -1, 0, -20], [0, 0, 2.5, 100], [0, 0, 0, 1.0]])


def scan(seed=0):
    rng = np.random.default_rng(seed)
    phantom = Phantom.random((64, 64), rng)
    return np.stack([phantom.image(rng) for _ in range(3)], axis=-1).astype(np.int16)


def record(folder):
    return json.loads((folder / "measurements.json").read_text())


def test_evaluate_equals_the_pure_functions_on_the_networks_samples(demo):
    segmenter, case = api.load_model(demo / "model"), load_dataset(demo / "phantoms").split("test")[1]
    prepared, raters = segmenter.prepare_case(case)
    generator, raters = torch.Generator().manual_seed(case_seed(0, 1)), raters[None, ..., 0]
    softmax = Sampler(segmenter.network)(prepared.data["image"][None, ..., 0], 100, generator).softmax(2).cpu()
    labels, table = softmax.argmax(2), rows(demo / "evaluation/cases.csv")
    expected = {
        "ged": compute_ged(labels, raters, 3),
        "ged_unbiased": compute_ged(labels, raters, 3, unbiased=True),
        "sncc": compute_sncc(softmax, raters),
        "hungarian_iou": compute_hungarian_iou(labels[:, :16], raters, 3),
        "dice": compute_mean_dice(softmax.mean(1).argmax(1), raters, 3),
    }
    metrics = json.loads((demo / "evaluation/metrics.json").read_text())
    for name, value in expected.items():
        assert float(table[1][name]) == pytest.approx(value.item(), abs=2e-3)
        assert metrics[name] == pytest.approx(np.mean([float(row[name]) for row in table]))
        assert metrics["intervals"][name][0] < metrics[name] < metrics["intervals"][name][1]


def test_an_evaluation_is_not_replaced_unasked_and_a_missing_split_is_named(demo):
    with pytest.raises(InputError, match="--overwrite"):
        api.evaluate(demo / "phantoms", demo / "model", demo / "evaluation", num_samples=5)
    with pytest.raises(InputError, match="no 'tset' case"):
        api.evaluate(demo / "phantoms", demo / "model", demo / "other", split="tset")


@pytest.fixture
def two_channels(tmp_path):
    """A model, and its data in nnU-Net's layout."""
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for number, name in enumerate("abcd"):
        for channel in range(2):
            scanfiles.write_nifti(tmp_path / f"images/{name}_000{channel}.nii", scan(2 * number + channel), AFFINE)
        scanfiles.write_nifti(tmp_path / f"labels/{name}.nii", np.uint8(scan(2 * number) > 90), AFFINE)
    return api.train(tmp_path, tmp_path / "model", **QUICK)


def swap(first, second):
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])


def test_a_result_is_not_reused_once_its_files_are_paired_otherwise(two_channels, tmp_path):
    def evaluate():
        return api.evaluate(tmp_path, two_channels, tmp_path / "scores", split="training", num_samples=2)

    def predict():
        return api.predict(tmp_path / "images", two_channels, tmp_path / "out", num_samples=2)

    predict()
    metrics = evaluate()
    name, other, *_ = dict.fromkeys(row["case"] for row in rows(tmp_path / "scores/cases.csv"))
    masks, channels = (f"labels/{name}", f"labels/{other}"), (f"images/{name}_0000", f"images/{name}_0001")
    for run, names in ((evaluate, masks), (evaluate, channels), (predict, channels)):
        files = [tmp_path / f"{each}.nii" for each in names]
        swap(*files)
        with pytest.raises(InputError, match="--overwrite"):
            run()
        swap(*files)
        run()

    # An evaluation that does not say how its files were paired is made again.
    stored = {key: value for key, value in metrics.items() if key != "pairing"} | {"ged": -1}
    (tmp_path / "scores/metrics.json").write_text(json.dumps(stored))
    assert evaluate() == metrics


@pytest.mark.parametrize("suffix", ["mhd", "nhdr"])
def test_a_result_is_not_reused_for_other_voxels_under_the_same_header(demo, tmp_path, suffix):
    def predict(seed):
        sitk.WriteImage(sitk.GetImageFromArray(scan(seed).T), tmp_path / f"a.{suffix}")
        api.predict(tmp_path / f"a.{suffix}", demo / "model", tmp_path / "out", num_samples=2)

    predict(0)
    predict(0)
    with pytest.raises(InputError, match="--overwrite"):
        predict(1)


def test_an_interval_from_few_samples_is_not_called_calibrated(demo, tmp_path):
    summary = api.predict(demo / "phantoms/test_000/image.nii.gz", demo / "model", tmp_path / "out", num_samples=15)
    assert rows(summary)[0]["cup_volume_calibrated"] == "False"
    metrics = api.evaluate(
        demo / "phantoms", demo / "model", tmp_path / "scores", num_samples=2, **{"engine#interval_samples": 2}
    )
    assert not metrics["measurements"]["volume"]["calibrated"] and metrics["measurements"]["volume"]["coverage"] < 0.8


def test_a_replaced_result_keeps_no_seg_of_the_earlier_scan(demo, tmp_path):
    scanfiles.write_series(tmp_path / "ct", scan(0), AFFINE)
    scanfiles.write_nifti(tmp_path / "ct.nii", scan(1), AFFINE)
    for name, has_seg in (("ct", True), ("ct.nii", False)):
        api.predict(tmp_path / name, demo / "model", tmp_path / "out", num_samples=2, overwrite=True)
        assert (tmp_path / "out/ct/seg.dcm").exists() == has_seg


def test_a_class_name_is_text_in_the_summarys_header(demo, tmp_path):
    names = ["background", "=1+1", "+ve"]
    api.predict(demo / "phantoms/test_000/image.nii.gz", demo / "model", tmp_path, num_samples=2, class_names=names)
    assert {"'=1+1_volume", "'+ve_diameter"} <= rows(tmp_path / "summary.csv")[0].keys()


def test_the_levels_study_shows_where_the_diversity_is(demo, tmp_path):
    metrics = api.evaluate(demo / "phantoms", demo / "model", tmp_path, num_samples=16, levels=True)
    levels = metrics["levels"]
    assert len(levels) == 4 and metrics["evidence_bound"] < -sum(level["kl"] for level in levels) < 0
    segmenter, cases = api.load_model(demo / "model"), load_dataset(demo / "phantoms").split("test")
    sampler, images = Sampler(segmenter.network), [segmenter.prepare_case(case)[0].data["image"] for case in cases]

    def diversity(temperature):
        distances = []
        for index, image in enumerate(images):
            generator = torch.Generator().manual_seed(case_seed(0, index))
            labels = sampler(image[None, ..., 0], 16, generator, temperature)[0].argmax(1).flatten(1).cpu().numpy()
            distances += [pdist(labels == label, "jaccard") for label in (1, 2)]
        return np.mean(distances)

    for level, alone in zip(levels, np.eye(4), strict=True):
        assert 0 < level["diversity_only_random"] == pytest.approx(diversity(alone.tolist()), abs=1e-3)
        assert 0 < level["diversity_only_frozen"] == pytest.approx(diversity((1 - alone).tolist()), abs=1e-3)
    assert metrics["boundary_correlation"]["raters"][0] > 0.7


def test_compare_pairs_the_cases_and_refuses_other_ones(demo, tmp_path):
    def evaluate(name, **settings):
        return api.evaluate(demo / "phantoms", demo / "model", tmp_path / name, **{"num_samples": 8} | settings)

    warm, cold = evaluate("warm"), evaluate("cold", **{"temperature": 0.0})
    ged = api.compare([tmp_path / "warm", tmp_path / "cold"], tmp_path / "out")["differences"][0]
    assert (ged["run"], ged["difference"]) == ("cold", pytest.approx(cold["ged"] - warm["ged"]))
    columns = ([float(row["ged"]) for row in rows(tmp_path / name / "cases.csv")] for name in ("warm", "cold"))
    assert ged["p_slicewise"] == pytest.approx(stats.ttest_rel(*columns).pvalue)
    assert warm["measurements"]["volume"]["calibrated"] and not cold["measurements"]["volume"]["calibrated"]
    assert ged["low"] > 0 and ged["p"] <= ged["p_holm"] < 0.05
    assert evaluate("nested", **{"inferer#temperature": 0.0})["ged"] == cold["ged"]
    with pytest.raises(InputError, match="nothing reads the setting 'temperature'"):
        evaluate("twice", **{"inferer#temperature": 0.0, "temperature": 0.5})
    evaluate("other", split="validation")
    with pytest.raises(InputError, match="other cases"):
        api.compare([tmp_path / "warm", tmp_path / "other"], tmp_path / "out2")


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

    def samples(name, values, **tags):
        def pad(dataset, k):
            dataset.add_new("PixelPaddingValue", "SS", 9000 + 1024)

        scanfiles.write_series(tmp_path / name, np.where(is_padding, 9000, values), Modality="DX", edit=pad, **tags)
        return api.load_model(demo / "model").sample(tmp_path / name, num_samples=4)

    positive = samples("positive", plane)
    assert positive.any() and not torch.equal(samples("other", 2000 - plane), positive)
    assert torch.equal(samples("negative", 2000 - plane, PhotometricInterpretation="MONOCHROME1"), positive)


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


def test_a_batch_carries_on_past_a_bad_case_and_picks_up_again(demo, tmp_path, capsys):
    for seed, name in enumerate(("a", "b", "c")):
        scanfiles.write_nifti(tmp_path / f"{name}.nii", scan(seed), AFFINE)
    whole = (tmp_path / "b.nii").read_bytes()
    (tmp_path / "b.nii").write_bytes(whole[:999])
    command = ["predict", str(tmp_path), "--model", str(demo / "model"), "-o", str(tmp_path / "out"), "--samples", "4"]
    assert cli.main(command) == 1
    assert "b.nii: the file is truncated" in capsys.readouterr().err
    assert [row["status"] for row in rows(tmp_path / "out/summary.csv")] == ["ok", "ok", "failed"]

    (tmp_path / "b.nii").write_bytes(whole)
    written = (tmp_path / "out/a/mask.nii.gz").stat().st_mtime_ns
    assert cli.main(command) == 0
    scores = [float(row["disagreement"]) for row in rows(tmp_path / "out/summary.csv")]
    assert len(scores) == 3 and scores == sorted(scores, reverse=True)
    assert cli.main([*command, "--seed", "1"]) == 1
    assert (tmp_path / "out/a/mask.nii.gz").stat().st_mtime_ns == written
    (tmp_path / "out/a/my notes.txt").write_text("keep")
    assert cli.main([*command, "--seed", "1", "--overwrite"]) == 0
    assert record(tmp_path / "out/a")["seed"] == 1 and (tmp_path / "out/a/my notes.txt").exists()
    (tmp_path / "out/a/report.html").write_text("by an earlier release")
    assert cli.main([*command, "--seed", "1", "--overwrite"]) == 0
    assert "Disagreement" in (tmp_path / "out/a/report.html").read_text()


def test_a_run_killed_while_writing_leaves_no_partial_case(demo, tmp_path):
    arguments = [str(each) for each in (demo / "phantoms/test_000/image.nii.gz", demo / "model", tmp_path)]
    script = f"""
import os, signal
from monai_phiseg import api, engines
engines.predictor.case_report = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
api.predict(*{arguments})
"""
    assert python("-c", script).returncode == -9
    assert not list(tmp_path.glob("[!.]*"))
    api.predict(*arguments)
    assert {path.name for path in tmp_path.iterdir()} == {"image", "summary.csv"}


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


def test_the_cup_to_disc_interval_covers_the_simulated_raters(demo):
    result = python(ROOT / "examples/cup_to_disc.py", demo / "model")
    assert 0.8 < float(result.stdout.split()[-1]) < 0.98, result.stderr
