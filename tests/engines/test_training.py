"""Training through the bundle, from new or from a trained model."""

import json

import numpy as np
import pytest
import torch
from common import QUICK, TRAIN, rows, weights
from monai.bundle import ConfigParser, run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monai_phiseg import PHiSeg, api
from monai_phiseg.analysis.shapes import pool_shapes, shape_statistics
from monai_phiseg.data import Phantom, write_phantoms
from monai_phiseg.engines.config import adopt_model, read_config, template
from monai_phiseg.metrics import compute_ged
from monai_phiseg.networks import matched_one_level
from monai_phiseg.transforms import SummariseSamples


def test_a_trained_models_samples_are_whole_shapes_that_beat_its_mean(demo):
    segmenter, rng, scores, shapes = api.load_model(demo / "model"), np.random.default_rng(5), [], []
    for seed in range(20):
        phantom = Phantom.random((64, 64), rng)
        raters = torch.tensor(np.stack([phantom.rater(rng) for _ in range(20)]))[None]
        samples = segmenter.sample(phantom.volume(rng), seed=seed)[..., 0]
        mean = SummariseSamples(3)(samples).consensus
        scores.append([compute_ged(each[None], raters, 3, unbiased=True).item() for each in (samples, mean)])
        shapes.append([shape_statistics(masks == 2) for masks in (samples, raters[0])])
    sampled, of_mean = np.mean(scores, axis=0)
    assert sampled < of_mean / 2
    ours, theirs = (pool_shapes(list(each)) for each in zip(*shapes, strict=True))
    assert ours["components"] < 1.15 and ours["perimeter"] == pytest.approx(theirs["perimeter"], rel=0.2)


def test_training_logs_to_tensorboard_and_leaves_no_work_files(demo):
    log = EventAccumulator(str(demo / "model/training/logs")).Reload()
    assert {"loss", "val_ged", "energy", "kl_0", "kl_3"} <= set(log.Tags()["scalars"])
    assert {path.name for path in (demo / "model/training").iterdir()} == {"logs", "plan.yaml", "run.json", "split.csv"}


def test_training_starts_from_a_trained_bundle(demo, tmp_path):
    settings = {"epochs": 1, "steps_per_epoch": 1, "learning_rate": 1e-6}
    model = api.train(demo / "phantoms", tmp_path, start_from=demo / "model", **settings)
    name = "decoder.stages.0.body.1.weight"
    torch.testing.assert_close(weights(model)[name], weights(demo / "model")[name], atol=1e-3, rtol=0)


def test_monai_bundle_run_repeats_a_training_and_evaluates_and_predicts(phantoms, tmp_path):
    first, again = api.train(phantoms, tmp_path / "first", **QUICK), tmp_path / "again"
    assert read_config(first / "configs/train.yaml")["patch_size"] == [24, 24]
    for config, settings in (
        (first / "configs/train.yaml", {"output_dir": again}),
        (again / "configs/evaluate.yaml", {"datalist": phantoms, "output_dir": tmp_path / "scores", "num_samples": 4}),
        (
            TRAIN.with_name("inference.yaml"),
            {"bundle_root": again, "dataset_dir": phantoms.parent / "test_000/image.nii.gz", "output_dir": tmp_path},
        ),
    ):
        run(config_file=str(config), logging_file=False, **settings)
    if not torch.cuda.is_available():
        torch.testing.assert_close(weights(again), weights(first))
    assert len(rows(tmp_path / "scores/cases.csv")) == 3
    record = json.loads((tmp_path / "image/measurements.json").read_text())
    assert not record["classes"]["cup"]["volume"]["calibrated"]


@pytest.mark.parametrize("configs", [["3d", "mr"], ["ct"], ["3d", "paper"]])
def test_overrides_train_evaluate_and_predict_on_volumes(tmp_path, configs):
    datalist = write_phantoms(tmp_path / "data", (2, 1, 1), (20, 16, 6), raters=2)
    model = api.train(datalist, tmp_path / "model", configs, **QUICK)
    metrics = api.evaluate(datalist, model, tmp_path / "scores", num_samples=3)
    assert metrics["counts"]["units"] == (1 if "3d" in configs else 6)
    assert rows(api.predict(tmp_path / "data/test_000/image.nii.gz", model, tmp_path / "out"))[0]["status"] == "ok"


def test_the_study_runs_every_system_with_one_budget(phantoms, tmp_path):
    comparison = api.study(phantoms, tmp_path, num_samples=2, **QUICK | {"epochs": 1, "network_def#width": 0.1})
    assert list(comparison["runs"]) == list(api.SYSTEMS)
    assert len(rows(tmp_path / "comparison/comparison.csv")) == 4 * (len(api.SYSTEMS) - 1)


def test_the_matched_baseline_matches():
    arguments = {"spatial_dims": 2, "in_channels": 1, "out_channels": 2, "architecture": "paper", "width": 0.25}
    networks = matched_one_level([128, 128], **arguments), PHiSeg(**arguments)
    assert [len(each.latent_widths) for each in networks] == [1, 5]
    sizes = [sum(p.numel() for p in each.parameters()) for each in networks]
    latents = [sum(map(np.prod, each.latent_shapes([128, 128]))) for each in networks]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.03) and latents[0] == pytest.approx(latents[1], rel=0.01)


@pytest.mark.parametrize(("slices", "asked", "fitted"), [(5, None, True), (1, None, False), (5, [], False)])
def test_training_on_stacks_fits_the_neighbours_and_the_bundle_keeps_them(tmp_path, slices, asked, fitted):
    data = write_phantoms(tmp_path / "data", (2, 9, 0), (24, 24, slices)[: 2 + (slices > 1)], raters=2)
    settings = QUICK | {"crop_size": [24, 24], "patch_size": [16, 16], "inferer#neighbours": asked}
    model = api.train(data, tmp_path / "model", **settings)
    assert bool(api.load_model(model).inferer.neighbours) == fitted


def architecture(model):
    return read_config(model / "configs/inference.yaml")["network_def"].get("architecture")


def test_new_models_are_lean_and_fine_tuning_keeps_that_beside_other_network_settings(phantoms, tmp_path):
    first = api.train(phantoms, tmp_path / "first", **QUICK)
    tuned = api.train(phantoms, tmp_path / "tuned", start_from=first, **QUICK)
    assert architecture(first) == architecture(tuned) == "lean"


def test_the_templates_inference_keeps_the_architecture_beside_other_network_settings(phantoms, tmp_path):
    parser = ConfigParser(template("inference"))
    parser["network_def#width"] = QUICK["network_def#width"]
    adopt_model(parser.get(), api.train(phantoms, tmp_path, **QUICK), template("inference"))
    parser.get_parsed_content("network_def").load_state_dict(weights(tmp_path))
    assert parser["network_def#architecture"] == "lean"


def test_a_bundle_that_names_no_architecture_stays_compact(phantoms, tmp_path):
    old = api.train(phantoms, tmp_path / "old", **QUICK, **{"network_def#architecture": "compact"})
    for path in (old / "configs").glob("*.yaml"):
        path.write_text(path.read_text().replace("  architecture: compact\n", ""))
    tuned = api.train(phantoms, tmp_path / "tuned", start_from=old, **QUICK)
    repeated = api.train(phantoms, tmp_path / "repeated", [old / "configs/train.yaml"])
    assert architecture(old) is architecture(tuned) is architecture(repeated) is None
    assert weights(old).keys() == weights(tuned).keys() == weights(repeated).keys()
