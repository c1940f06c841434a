"""Scores, intervals and comparisons, mostly with the demo's model."""

import json

import numpy as np
import pytest
import torch
from common import QUICK, example, rows
from scipy import stats
from scipy.spatial.distance import pdist

from monai_phiseg import Sampler, api
from monai_phiseg.data import load_dataset, write_phantoms
from monai_phiseg.engines.examples import pick_examples, to_show
from monai_phiseg.engines.validation import case_seed
from monai_phiseg.errors import InputError
from monai_phiseg.io import read_scan
from monai_phiseg.metrics import compute_ged, compute_hungarian_iou, compute_mean_dice, compute_sncc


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


def test_an_interval_from_few_samples_is_not_called_calibrated(demo, tmp_path):
    summary = api.predict(demo / "phantoms/test_000/image.nii.gz", demo / "model", tmp_path / "out", num_samples=15)
    assert rows(summary)[0]["cup_volume_calibrated"] == "False"
    metrics = api.evaluate(
        demo / "phantoms", demo / "model", tmp_path / "scores", num_samples=2, **{"engine#interval_samples": 2}
    )
    few = metrics["measurements"]["volume"]
    usual = json.loads((demo / "evaluation/metrics.json").read_text())["measurements"]["volume"]
    assert usual["calibrated"] and not few["calibrated"] and few["coverage"] < usual["coverage"]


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


def test_the_cup_to_disc_interval_covers_the_simulated_raters(demo):
    assert 0.8 < float(example("cup_to_disc.py", demo / "model").split()[-1]) < 0.98


def test_a_volume_is_shown_at_its_most_marked_slice_with_samples_and_raters_in_register(tmp_path):
    datalist = write_phantoms(tmp_path / "data", (2, 1, 1), (20, 16, 6), raters=2)
    segmenter = api.load_model(api.train(datalist, tmp_path / "model", ["3d"], axcodes="PRS", **QUICK))
    cases = load_dataset(datalist).split("test")
    prepared, raters = segmenter.prepare_case(cases[0])
    row = {"index": 0, "slice": None, "ged": 0.0, "raters": {"found": 2}, "representatives": [1, 0]}
    example = pick_examples(segmenter, cases, [row | {"shown": to_show(row, raters, raters, prepared.upright)}])[0]
    np.testing.assert_array_equal(example.samples, example.raters[::-1])
    marked = sum(np.count_nonzero(read_scan(file).array, (0, 1)) for file in cases[0].labels)
    assert np.count_nonzero(example.raters) == marked.max() > 0
