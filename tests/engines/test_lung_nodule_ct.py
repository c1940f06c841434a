"""The shipped model."""

import json
from unittest import mock

import nibabel as nib
import numpy as np
import pytest
import scanfiles
import torch
from common import ROOT, rows
from monai.bundle import ConfigParser
from monai.data import MetaTensor

from monai_phiseg import api
from monai_phiseg.analysis.scoring import METRICS, score_case, score_means
from monai_phiseg.data.plan import Planner
from monai_phiseg.engines import TrainedModel, evaluator
from monai_phiseg.engines.config import read_config, template
from monai_phiseg.engines.packaging import COPIED, pipeline
from monai_phiseg.engines.validation import case_seed
from monai_phiseg.errors import InputError
from monai_phiseg.inferers.sampling import background_moments
from monai_phiseg.io import read_scan, read_volume
from monai_phiseg.transforms import LoadRaters, ToModelGridd
from monai_phiseg.transforms.grid import Grid, overlap, regrid, regrid_labels

BUNDLE = ROOT / "bundles/lung_nodule_ct"
POINT = np.array([-56.4, -86.3, -116.0])


def test_its_configs_are_in_step_with_the_template():
    trained = read_config(BUNDLE / "configs/train.yaml")
    expected = ConfigParser(template("train"))
    expected.update({key: trained[key] for key in (*Planner.STEPS, "val_interval", "datalist")})
    expected.update(read_config(ROOT / "configs/lung_nodule_ct.yaml"))
    expected.update({"neighbours": trained["neighbours"], "inferer#neighbours": "@neighbours"})
    expected.parse()
    assert trained == expected.get() == read_config(BUNDLE / "configs/train.json")
    for name in ("evaluate", "inference"):
        assert read_config(BUNDLE / f"configs/{name}.yaml") == pipeline(name, trained)
    for name in COPIED:
        assert (BUNDLE / name).read_text() == (ROOT / "bundles/phiseg" / name).read_text()


def test_it_is_small_and_calibrated():
    assert (BUNDLE / "models/model.pt").stat().st_size < 12e6
    assert TrainedModel("lung_nodule_ct").factor("volume", 0) > 0


def ball_in_lung(pixel, step, diameter=12):
    """A ball at RAS (0, 0, 0), its array and affine."""
    spacing = np.array([pixel, pixel, step])
    shape = ((np.array([58, 58, 28]) + diameter) / spacing).astype(int)
    distance = np.linalg.norm((np.moveaxis(np.indices(shape), 0, -1) - shape // 2) * spacing, axis=-1)
    array = 900 / (1 + np.exp(2 * (distance - diameter / 2))) - 850 + np.random.default_rng(0).normal(0, 25, shape)
    array[:, -int(8 / pixel) :] = 300  # the chest wall, which sets each slice's scale
    signed = spacing * (-1, -1, 1)
    return array.astype(np.int16), nib.affines.from_matvec(np.diag(signed), -signed * (shape // 2))


@pytest.mark.parametrize(("pixel", "step"), [(0.7, 1.25), (0.25, 0.6), (1.3, 3.0)])
def test_a_ball_has_its_size_whatever_the_voxels(tmp_path, pixel, step):
    scanfiles.write_nifti(tmp_path / "ct.nii", *ball_in_lung(pixel, step))
    (row,) = rows(api.predict(tmp_path / "ct.nii", "lung_nodule_ct", tmp_path / "out", point="1,0,0"))
    assert 12 < float(row["nodule_diameter"]) < 14 + 2 * pixel  # raters draw around the blurred edge, in whole pixels
    assert float(row["nodule_volume"]) == pytest.approx(1000, rel=0.4)


def test_slices_are_scored_with_the_chances_that_prediction_gives_them(tmp_path):
    scanfiles.write_nifti(tmp_path / "ct.nii", *ball_in_lung(0.7, 2.5, diameter=6))
    strong, alone = (api.load_model("lung_nodule_ct", neighbours=each) for each in ([1, 4, 0], []))
    prepared = alone.prepare(tmp_path / "ct.nii", (0, 0, 0))

    def found(draw):
        return draw(prepared, 1, 0, temperature=0.0).labels[0].amax((0, 1)).tolist()

    assert found(strong.draw_to_score) == found(strong.draw) != found(alone.draw)


def test_a_mass_that_overflows_the_window_is_not_cut_off(tmp_path):
    scanfiles.write_nifti(tmp_path / "ct.nii", *ball_in_lung(0.5, 2.5, diameter=38))
    (row,) = rows(api.predict(tmp_path / "ct.nii", "lung_nodule_ct", tmp_path / "out", point="0,0,0"))
    assert float(row["nodule_diameter"]) == pytest.approx(38, rel=0.12)


def test_a_point_where_few_samples_find_anything_is_reviewed_before_a_plain_nodule(tmp_path):
    scanfiles.write_nifti(tmp_path / "ct.nii", *ball_in_lung(0.7, 2.5))
    (tmp_path / "points.csv").write_text("case,r,a,s\nct.nii,0,0,0\nct.nii,20,10,12\n")
    doubtful, plain = rows(api.predict(tmp_path / "points.csv", "lung_nodule_ct", tmp_path / "out"))
    assert float(doubtful["share_empty"]) > 0.8 > 0.2 > float(plain["share_empty"])


@pytest.fixture
def annotated(tmp_path):
    """Lists a scan of 300 x 300 x 40 with a ball at RAS (0, 0, 0), whose masks also hold two other objects."""
    array, affine = ball_in_lung(0.7, 2.5)
    padding = [(20, 180), (180, 20), (6, 18)]
    array = np.pad(array, padding, "edge")
    affine = affine @ nib.affines.from_matvec(np.eye(3), [-20, -180, -6])
    places = nib.affines.apply_affine(affine, np.moveaxis(np.indices(array.shape), 0, -1))
    ball, *others = (np.linalg.norm(places - at, axis=-1) < 6.5 for at in ([0, 0, 0], [-16, 0, 5], [-90, 80, 40]))
    files = {"ct": array, "ct2": array + 1, "one": ball, "all": ball | np.any(others, 0)}
    for name, values in files.items():
        scanfiles.write_nifti(tmp_path / f"{name}.nii", values.astype(np.int16), affine)

    def table(*lines):
        (tmp_path / "cases.csv").write_text("\n".join(["image,label,r,a,s,split", *lines]))
        return tmp_path / "cases.csv"

    return table


def test_a_whole_scan_is_scored_on_the_object_at_its_point(annotated, tmp_path):
    one, among_others = (
        api.evaluate(annotated(f"ct.nii,{name}.nii,1,0,0"), "lung_nodule_ct", tmp_path / name, num_samples=16)
        for name in ("one", "all")
    )
    assert rows(tmp_path / "one/cases.csv") == rows(tmp_path / "all/cases.csv")
    assert one["measurements"] == among_others["measurements"] and one["measurements"]["volume"]["coverage"] == 1
    table, marked = rows(tmp_path / "one/cases.csv"), read_scan(tmp_path / "one.nii").array.any((0, 1))
    dice = np.array([float(row["dice"]) for row in table])
    assert (one["dice"], one["marked"]["dice"]) == pytest.approx((dice.mean(), dice[marked].mean()))
    assert 0.6 < one["marked"]["dice"] < one["dice"] and one["marked"]["units"] == marked.sum()
    assert f"{one['marked']['dice']:.3f}" in (tmp_path / "one/report.html").read_text()


@pytest.mark.parametrize("spacing", [[], [0.8, 0.8, 4.0]])
def test_a_whole_scan_is_scored_and_shown_with_all_of_its_voxels(annotated, tmp_path, monkeypatch, spacing):
    monkeypatch.setattr(evaluator, "SLAB", 50_000)
    mask = read_scan(tmp_path / "one.nii")
    marked, (x, y, z) = mask.array.copy(), np.argwhere(mask.array).mean(0).astype(int)
    marked[x : x + 150, y, z] = 1  # far beyond what the model sees
    scanfiles.write_nifti(tmp_path / "tail.nii", marked, mask.affine)
    table = annotated("ct.nii,tail.nii,0,0,0")
    with mock.patch.object(evaluator, "evaluation_report", wraps=evaluator.evaluation_report) as report:
        api.evaluate(table, "lung_nodule_ct", tmp_path / "scores", num_samples=8, spacing=spacing)

    segmenter = api.load_model("lung_nodule_ct", spacing=spacing)
    prepared, raters = segmenter.prepare(tmp_path / "ct.nii", (0, 0, 0)), torch.tensor(marked).byte()[None]
    labels, moments = segmenter.draw_to_score(prepared, 8, case_seed(0, 0), moments=True)
    samples = regrid_labels(labels, prepared.model_grid, prepared.grid)
    maps = background_moments(2).view(4, 1, 1, 1).repeat(1, *marked.shape)
    seen = overlap(prepared.model_grid, prepared.grid)
    maps[:, *seen] = regrid(moments, prepared.model_grid, prepared.grid.cropped(seen))
    expected = score_case(samples, raters, score_means([maps], raters, 2), 2, 2)
    for row, whole in zip(rows(tmp_path / "scores/cases.csv"), expected, strict=True):
        assert [float(row[name] or "nan") for name in METRICS] == pytest.approx(
            [whole[name] for name in METRICS], abs=1e-4, nan_ok=True
        )

    for example in report.call_args.args[1]:
        at = int(example.name.split()[-1])
        theirs, ours = marked[..., at] > 0, samples[expected[at]["representatives"], ..., at].numpy()
        assert example.raters.sum() == theirs.sum() > 0
        assert example.samples.sum((1, 2)).tolist() == ours.sum((1, 2)).tolist()
        assert (example.samples * example.raters).sum((1, 2)).tolist() == (ours * theirs).sum((1, 2)).tolist()


@pytest.mark.parametrize("point", [",,", "0,20,0"])
def test_a_scan_whose_point_is_missing_or_misses_is_refused(annotated, tmp_path, point):
    words = "ct.nii: no mask comes within 5 mm"
    with pytest.raises(InputError, match=words):
        api.evaluate(annotated(f"ct.nii,all.nii,{point}"), "lung_nodule_ct", tmp_path / "scores")
    for bad, good in (("train", "val"), ("val", "train")):
        table = annotated(f"ct.nii,all.nii,{point},{bad}", f"ct2.nii,all.nii,0,0,0,{good}")
        with pytest.raises(InputError, match=words):
            api.train(table, tmp_path / bad, start_from="lung_nodule_ct", epochs=1, steps_per_epoch=1)
        assert not (tmp_path / bad / "training/logs").exists()


def test_a_large_image_with_its_object_in_the_middle_needs_no_point(tmp_path):
    array, affine = ball_in_lung(0.7, 2.5)
    array = np.pad(array, [(100, 100), (100, 100), (0, 0)], "edge")
    scanfiles.write_nifti(tmp_path / "ct.nii", array, affine)
    scanfiles.write_nifti(tmp_path / "mask.nii", np.uint8(array > -400) * (np.arange(300)[:, None] < 170), affine)
    (tmp_path / "cases.csv").write_text("image,label\nct.nii,mask.nii")
    scores = api.evaluate(tmp_path / "cases.csv", "lung_nodule_ct", tmp_path / "scores", num_samples=8)
    assert scores["marked"]["dice"] > 0.6


@pytest.mark.parametrize("zoom", [1, 1.5, 3.4])
@pytest.mark.parametrize(("side", "is_whole"), [(256, False), (300, True)])
def test_a_wider_window_does_not_make_a_whole_scan_a_crop(side, is_whole, zoom):
    data = {"image": MetaTensor(np.zeros((1, side, side, 2), "f4")), "point": "centre", "zoom": zoom}
    assert ToModelGridd("image", crop_size=[128, 128], needs_point=True)(data)["is_pointed"] == is_whole


def test_training_sees_only_the_object_at_the_point(annotated, tmp_path):
    preprocessing = api.load_model("lung_nodule_ct").preprocessing
    image = read_volume(tmp_path / "ct.nii", channels=1)
    one, among_others = (
        preprocessing({"image": image, "label": tmp_path / f"{name}.nii", "point": (0, 0, 0)})["label"]
        for name in ("one", "all")
    )
    assert one.sum() == among_others.sum() == read_scan(tmp_path / "one.nii").array.sum()


def test_a_cohort_carries_on_past_bad_rows(tmp_path):
    array, affine = ball_in_lung(0.7, 2.5)
    scanfiles.write_series(tmp_path / "ct", array, affine)
    scanfiles.write_series(tmp_path / "mr", array, affine, Modality="MR")
    (tmp_path / "points.csv").write_text("case,r,a,s\nct,0,0,0\nct,0,0,900\nmr,0,0,0\nlost,0,0,0\n")
    with pytest.raises(InputError, match="3 of 4 cases failed"):
        api.predict(tmp_path / "points.csv", "lung_nodule_ct", tmp_path / "out")
    table = rows(tmp_path / "out/summary.csv")
    for row, words in zip(table, ("", "outside the scan", "the model is for CT", "no such file"), strict=True):
        assert words in row["error"] and (row["status"] == "ok") == (not words)
    with pytest.raises(InputError, match="give a point"):
        api.predict(tmp_path / "ct", "lung_nodule_ct", tmp_path / "out")


@pytest.mark.parametrize("offset", [(0, 0, 0), (3, 0, 0), (0, -2.1, 2.1)])
def test_the_real_nodule(shared_data, tmp_path, offset):
    series = shared_data / "lidc_dicom/series"
    volume = read_scan(series)
    raters = LoadRaters()(sorted(series.parent.glob("rater*")), Grid(volume.affine, volume.shape)).numpy()
    api.predict(series, "lung_nodule_ct", tmp_path, point=(POINT + offset).tolist())
    mask, majority = np.asarray(nib.load(tmp_path / "series/mask.nii.gz").dataobj) > 0, raters.sum(0) > 2
    assert 2 * (mask & majority).sum() / (mask.sum() + majority.sum()) > 0.8
    assert np.linalg.norm(nib.affines.apply_affine(volume.affine, np.argwhere(mask)) - POINT, axis=1).max() < 22
    low, high = json.loads((tmp_path / "series/measurements.json").read_text())["classes"]["nodule"]["volume"][
        "interval"
    ]
    assert low < 5701 and high > 7298
