import errno
import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from common import QUICK, ROOT, flags, python, rows, small
from monai.bundle import ConfigParser
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monai_phiseg import PHiSeg, PHiSegLoss, api, cli
from monai_phiseg.analysis.shapes import pool_shapes, shape_statistics
from monai_phiseg.data import Phantom, write_phantoms
from monai_phiseg.engines import Muon, TrainStep, Validator
from monai_phiseg.engines.config import adopt_model, read_config, template
from monai_phiseg.engines.optimizer import orthogonalise, orthogonalise_each
from monai_phiseg.engines.teacher import PresenceTeacher
from monai_phiseg.errors import InputError
from monai_phiseg.io.digests import digest
from monai_phiseg.metrics import compute_ged
from monai_phiseg.networks import matched_one_level
from monai_phiseg.networks.base import presence_score
from monai_phiseg.transforms import BatchAugment, SummariseSamples

TRAIN = ROOT / "bundles/phiseg/configs/train.yaml"


def weights(model):
    return torch.load(model / "models/model.pt", weights_only=True)


def test_a_trained_models_samples_are_whole_shapes_that_beat_its_mean(demo):
    segmenter, rng, scores, shapes = api.load_model(demo / "model"), np.random.default_rng(5), [], []
    for seed in range(20):
        phantom = Phantom.random((64, 64), rng)
        raters = torch.tensor(np.stack([phantom.rater(rng) for _ in range(20)]))[None]
        samples = segmenter.sample(phantom.volume(rng), seed=seed)[..., 0]
        mean = SummariseSamples(3)(samples).consensus
        scores.append([compute_ged(each[None], raters, 3, unbiased=True).item() for each in (samples, mean)])
        shapes.append([shape_statistics(masks.numpy() == 2) for masks in (samples, raters[0])])
    sampled, of_mean = np.mean(scores, axis=0)
    assert sampled < of_mean / 2
    ours, theirs = (pool_shapes(list(each)) for each in zip(*shapes, strict=True))
    assert ours["components"] < 1.15 and ours["perimeter"] == pytest.approx(theirs["perimeter"], rel=0.2)


def test_training_logs_to_tensorboard_and_leaves_no_work_files(demo):
    log = EventAccumulator(str(demo / "model/training/logs")).Reload()
    assert {"loss", "val_ged", "energy", "kl_0", "kl_3"} <= set(log.Tags()["scalars"])
    assert {path.name for path in (demo / "model/training").iterdir()} == {"logs", "plan.yaml", "run.json", "split.csv"}


LOWEST = [0.1, 0.3, 0.2]
BY_CHANCE = [0.2, 0.25, 0.21]  # beside LOWEST, scipy's ttest_rel gives p = 0.35
CLEARLY_WORSE = [0.13, 0.32, 0.22]  # p = 0.01, though it is no worse than BY_CHANCE


@pytest.mark.parametrize(
    ("scores", "significance", "kept"),
    [
        ([[0.5] * 3, LOWEST, CLEARLY_WORSE], 0.05, 1),
        ([[0.5] * 3, LOWEST, BY_CHANCE], 0.05, 2),
        ([[0.5] * 3, LOWEST, BY_CHANCE], 0.5, 1),
        ([LOWEST, BY_CHANCE, CLEARLY_WORSE], 0.05, 1),
        ([[0.2], [0.1], [0.3]], 0.05, 1),
    ],
)
def test_the_last_weights_that_are_not_shown_worse_are_kept(
    phantoms, tmp_path, monkeypatch, scores, significance, kept
):
    seen, name = [], "decoder.stages.0.to_logits.0.bias"

    def validate(self):
        seen.append(self.segmenter.network.state_dict()[name].cpu().clone())
        return torch.tensor(scores[len(seen) - 1])

    monkeypatch.setattr(Validator, "__call__", validate)
    settings = {"epochs": 3, "val_interval": 1, "train#engine#significance": significance}
    model = api.train(phantoms, tmp_path, **QUICK | settings)
    assert [index for index, each in enumerate(seen) if torch.equal(weights(model)[name], each)] == [kept]


def test_a_checkpoint_with_only_the_mean_ged_keeps_its_best_weights(phantoms, tmp_path, monkeypatch):
    settings, path = QUICK | {"val_interval": 1}, tmp_path / "training/checkpoint.pt"
    with monkeypatch.context() as patch, pytest.raises(InputError, match="stopped"):
        patch.setattr(Validator, "__call__", Mock(side_effect=[torch.zeros(3), InputError("stopped")]))
        api.train(phantoms, tmp_path, **settings)
    saved = torch.load(path, weights_only=True)
    del saved["best"]["lowest"]
    torch.save(saved, path)
    name = "decoder.stages.0.to_logits.0.bias"
    assert torch.equal(weights(api.train(phantoms, tmp_path, **settings))[name], saved["best"]["weights"][name])


def test_a_loss_that_is_not_finite_never_reaches_the_disk(phantoms, tmp_path, monkeypatch):
    compute, calls = PHiSegLoss.compute, iter([1, 1, torch.nan, 1])
    monkeypatch.setattr(PHiSegLoss, "compute", lambda *given, **named: compute(*given, **named) * next(calls))
    with pytest.raises(InputError, match=r"epoch 2.*finite"):
        api.train(phantoms, tmp_path, **QUICK, val_interval=1)
    saved = torch.load(tmp_path / "training/checkpoint.pt", weights_only=True)
    assert saved["epoch"] == 1 and all(value.isfinite().all() for value in saved["network"].values())
    assert not (tmp_path / "models").exists()


@pytest.mark.parametrize("presence", [False, True])
def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(phantoms, tmp_path, presence):
    settings = QUICK | {"epochs": 4, "val_interval": 1, "presence": presence}
    settings |= {"train#engine#presence_steps": 3, "train#engine#presence_passes": 0}
    script = f"""
import itertools, os, signal
from monai_phiseg import api, engines
step, calls = engines.TrainStep.__call__, itertools.count(1)
engines.TrainStep.__call__ = lambda *a: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 6 else step(*a)
api.train({str(phantoms)!r}, {str(tmp_path / "broken")!r}, device="cpu", **{settings})
"""
    assert python("-c", script).returncode == -9
    assert torch.load(tmp_path / "broken/training/checkpoint.pt", weights_only=True)["epoch"] == 2
    resumed, unbroken = (api.train(phantoms, tmp_path / name, device="cpu", **settings) for name in ("broken", "whole"))
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)


def test_the_template_is_the_one_that_released_checkpoints_were_begun_with():
    """A run resumes only if all its settings are the same. Put a new one in the plan, or migrate `run.json`."""
    assert digest(template("train")) == "1ec5672cdf2abb33"


@pytest.mark.parametrize(("levels", "strides"), [(2, [2]), (4, [2, 2, 2]), (7, [2, 2, 2, 1, 1, 1])])
def test_the_plan_has_strides_for_as_many_levels_as_the_user_gives_channels(phantoms, tmp_path, levels, strides):
    model = api.train(phantoms, tmp_path, **QUICK, **{"network_def#channels": [16] * levels})
    assert read_config(model / "training/plan.yaml")["strides"] == [[step] * 2 for step in strides]
    assert len(api.load_model(model).network.prior.encoder) == levels


def test_overwrite_plans_anew_where_a_run_left_nothing_to_resume(phantoms, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="strides"):
        patch.setattr("monai_phiseg.data.plan.Planner.strides", lambda _: [2])
        api.train(phantoms, tmp_path, **QUICK, **{"network_def#channels": [16] * 3})
    api.train(phantoms, tmp_path, **QUICK, **{"network_def#channels": [16] * 3}, overwrite=True)
    assert read_config(tmp_path / "training/plan.yaml")["strides"] == [[2, 2]] * 2


def test_a_full_disk_leaves_the_last_checkpoint(phantoms, tmp_path, monkeypatch):
    write, room = Path.write_bytes, iter([True, False])

    def write_bytes(path, data):
        if next(room):
            return write(path, data)
        write(path, data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(Path, "write_bytes", write_bytes)
        api.train(phantoms, tmp_path, **QUICK, val_interval=1)
    assert torch.load(tmp_path / "training/checkpoint.pt", weights_only=True)["epoch"] == 1
    assert weights(api.train(phantoms, tmp_path, **QUICK, val_interval=1))


def test_the_demo_replaces_an_earlier_one_only_when_asked(tmp_path, capsys):
    write_phantoms(tmp_path / "phantoms", (2, 1, 1))
    record = api.demo(tmp_path, epochs=1, steps_per_epoch=2) / "evaluation/metrics.json"
    earlier, command = record.read_text(), ["demo", "-o", str(tmp_path), "--epochs", "1"]
    assert cli.main(command) == 1 and "--overwrite" in capsys.readouterr().err and record.read_text() == earlier
    assert cli.main([*command, "--overwrite"]) == 0 and record.read_text() != earlier


def test_a_model_is_not_replaced_unasked(phantoms, tmp_path):
    first = weights(api.train(phantoms, tmp_path, **QUICK))
    with pytest.raises(InputError, match="--overwrite"):
        api.train(phantoms, tmp_path, **QUICK, seed=1)
    torch.testing.assert_close(weights(api.train(phantoms, tmp_path, **QUICK)), first)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(weights(api.train(phantoms, tmp_path, **QUICK, seed=1, overwrite=True)), first)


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
        result = python("-m", "monai.bundle", "run", "--config_file", config, *flags(settings))
        assert result.returncode == 0, result.stderr
    if not torch.cuda.is_available():
        torch.testing.assert_close(weights(again), weights(first))
    assert len(rows(tmp_path / "scores/cases.csv")) == 3
    record = json.loads((tmp_path / "image/measurements.json").read_text())
    assert not record["classes"]["cup"]["volume"]["calibrated"]


def test_a_misspelt_override_fails_under_monai_bundle_run(phantoms, tmp_path):
    result = python(
        "-m",
        "monai.bundle",
        "run",
        "--config_file",
        TRAIN,
        *flags({"datalist": phantoms, "output_dir": tmp_path, "epoch": 1}),
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1] == "error: nothing reads the setting 'epoch'; did you mean 'epochs'?"


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("network_def#architectur: paper", "architectur"),
        ("netwrk_def#architecture: paper", "netwrk_def"),
        ("train#epochs: 3", "train#epochs"),
        ("loss#level_weights: papre", "papre"),
        ("labels: [0, 1]", "label value 2"),
        ("batch_size: 0", "batch_size"),
        *((f"labels: {value}", "labels is") for value in (3, [0], [0, 1, 1, 2], ["0", "1", "2"])),
        *((f"spacing: {value}", "spacing is") for value in (2, [0, 0], [1] * 4, [[1, "a"]], {"mm": 1})),
        *((f"flip_axes: {value}", "flip_axes is") for value in (0, [5], ["x"])),
        *((f"axcodes: {value}", "axcodes is") for value in ("XYZ", "LRS", "LP")),
        *((f"temperature: {value}", "temperature is") for value in ("hot", ".nan", "[1, .inf]")),
        ("class_names: [background, cup]", "one for each"),
        ("quarter_turns: never", "False or True"),
        ("strides: [0, 2]", "strides is"),
        ("intensity: lung", "a transform"),
        ("strides: [[2, 2, 1]]", "each of 2 axes"),
        ("patch_size: [16]", "patch_size"),
        ("device: cuda:99", "cuda:99"),
        ("a: [", "not a valid"),
    ],
)
def test_a_bad_setting_is_named(phantoms, tmp_path, capsys, override, words):
    (tmp_path / "mine.yaml").write_text(override)
    assert cli.main(["train", str(phantoms), "-o", str(tmp_path / "out"), "--config", str(tmp_path / "mine.yaml")]) == 1
    assert words in capsys.readouterr().err.splitlines()[0]


@pytest.mark.parametrize(("typed", "meant"), [("ct", "CT"), ("mri", "MR"), ("PET", "PT")])
def test_a_modality_is_what_dicom_calls_it(phantoms, tmp_path, typed, meant):
    model = api.train(phantoms, tmp_path, **QUICK, modality=typed)
    assert api.load_model(model).modality == meant
    assert ("CTWindow" in (model / "training/plan.yaml").read_text()) == (meant == "CT")


def test_two_classes_of_one_name_both_keep_their_measurements(phantoms, tmp_path):
    settings = QUICK | {"class_names": ["background", "lung", "lung"]}
    model = api.train(phantoms, tmp_path / "model", **settings)
    summary = api.predict(phantoms.parent / "test_000/image.nii.gz", model, tmp_path / "out", num_samples=2)
    assert {"lung_1_volume", "lung_2_volume"} <= rows(summary)[0].keys()


def test_a_refused_setting_leaves_the_run_that_it_would_overwrite(phantoms, tmp_path):
    model = api.train(phantoms, tmp_path, **QUICK)
    before = sorted(model.rglob("*"))
    for name, value in (("class_names", ["background"]), ("seed", np.int64(1))):
        with pytest.raises(InputError, match=f"{name} is"):
            api.train(phantoms, model, **QUICK, overwrite=True, **{name: value})
        assert sorted(model.rglob("*")) == before


def test_nothing_is_written_into_the_package(phantoms):
    with pytest.raises(InputError, match="installed package"):
        api.train(phantoms, api.bundles() / "phiseg")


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


def test_muon_steps_as_torchs_does_on_a_matrix():
    start, gradients = torch.randn(16, 32, 3, 3), torch.randn(3, 16, 32, 3, 3)
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.flatten(1).clone())
    optimizers = (
        Muon([ours], lr=0.1, weight_decay=0.1),
        torch.optim.Muon([theirs], 0.1, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in gradients:
        ours.grad, theirs.grad = gradient, gradient.flatten(1)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours.flatten(1), theirs, atol=0.01, rtol=0)
    assert (torch.linalg.svdvals(orthogonalise(torch.randn(2, 50, 20))) - 1).abs().max() < 0.35


def test_kernels_that_are_padded_into_one_batch_as_on_a_gpu_come_out_as_they_do_alone(monkeypatch):
    monkeypatch.setattr("monai_phiseg.engines.optimizer.fast_dtype", lambda _: torch.float32)
    kernels = [torch.randn(shape) for shape in ((16, 3, 3, 24), (48, 1, 1, 16), (32, 3, 3, 3, 16))]
    alone = [orthogonalise(kernel.flatten(1)[None]).reshape(kernel.shape) for kernel in kernels]
    orthogonalise_each(kernels)
    torch.testing.assert_close(kernels, alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("dims", "presence"), [(2, True), (3, False)])
def test_the_step_never_reads_a_value_back_so_a_graph_can_capture_it(dims, presence, monkeypatch):
    network, augment = small(dims, 3, presence=presence).train(), BatchAugment([16] * dims, [0, 1], True)
    optimizer = Muon(network.parameters(), fused=True)
    step = TrainStep(network, PHiSegLoss(per="foreground", energy_weight=1), optimizer, augment)
    batch = (
        torch.randn(2, 1, *augment.window_size),
        torch.randint(3, (2, 2, *augment.window_size)),
        torch.full((2, 2), 0.5),
    )
    if presence:
        PresenceTeacher(step, 0).before_step(1)
    for name in ("item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__", "__index__"):
        monkeypatch.setattr(torch.Tensor, name, lambda *_, name=name: pytest.fail(f"the step called {name}"))
    terms = step(*batch)
    monkeypatch.undo()
    assert terms["loss"].isfinite()


@pytest.mark.parametrize(("last_step", "expected"), [(1, 0.5), (100, 1.0)])
def test_after_its_last_step_presence_keeps_to_the_teacher(last_step, expected):
    network, augment = small(presence=True).train(), BatchAugment([16, 16], warp_share=0)
    network.scale_presence(0)  # a chance of one half, where every rater marks something
    loss = PHiSegLoss(elbo_weight=0, energy_weight=1)
    step = TrainStep(network, loss, torch.optim.Adam(network.parameters(), 0.01), augment)
    teacher, image = PresenceTeacher(step, last_step), torch.randn(8, 1, 16, 16)
    for number in range(1, 41):
        teacher.before_step(number)
        step(image, torch.ones(8, 1, 16, 16, dtype=torch.uint8), torch.ones(8, 1))
    assert torch.special.ndtr(presence_score(network.mean_prior(image))).mean().item() == pytest.approx(
        expected, abs=0.1
    )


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
