"""Which weights a run keeps, and how it resumes or is replaced."""

import errno
import itertools
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from common import QUICK, python, weights

from monai_phiseg import PHiSegLoss, api, cli
from monai_phiseg.data import write_phantoms
from monai_phiseg.engines import Validator
from monai_phiseg.engines.config import read_config, template
from monai_phiseg.errors import InputError
from monai_phiseg.io.digests import digest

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


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_run_that_fails_before_its_first_checkpoint_leaves_the_one_that_it_would_overwrite(phantoms, tmp_path):
    model = api.train(phantoms, tmp_path, **QUICK)
    before = contents(model)
    for name, value, words in (
        ("class_names", ["background"], "class_names is"),
        ("seed", np.int64(1), "seed is"),
        ("strides", [[2, 2, 1]], "strides is"),
        ("loss#level_weights", [1] * 9, "level_weights has"),
        ("learning_rate", 1e30, "no longer finite"),
    ):
        with pytest.raises(InputError, match=words):
            api.train(phantoms, model, **QUICK, overwrite=True, memory_gb=0, **{name: value})
        assert contents(model) == before
    api.train(phantoms, model, **QUICK, overwrite=True, seed=1)
    assert {path.name for path in model.iterdir()} == {"configs", "docs", "models", "training"}
    assert len(list((model / "training/logs").iterdir())) == 1


@pytest.mark.parametrize("steps", [0, 2])
def test_after_a_kill_the_run_that_stays_is_the_last_with_weights(phantoms, tmp_path, monkeypatch, steps):
    model = api.train(phantoms, tmp_path / "model", **QUICK)
    before, compute, calls = contents(model), PHiSegLoss.compute, itertools.count()

    def killed(*given, **named):
        if next(calls) == steps:
            shutil.copytree(model, tmp_path / "killed")  # as a kill would leave it
        return compute(*given, **named)

    monkeypatch.setattr(PHiSegLoss, "compute", killed)
    api.train(phantoms, model, **QUICK, val_interval=1, overwrite=True)
    left = tmp_path / "killed"
    assert (left / "training.replaced").exists()
    if steps:
        torch.testing.assert_close(weights(api.train(phantoms, left, **QUICK, val_interval=1)), weights(model))
        assert not (left / "training.replaced").exists()
    else:
        assert contents(api.train(phantoms, left, **QUICK)) == before
