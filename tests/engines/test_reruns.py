"""When an earlier result is kept, refused or replaced."""

import json

import numpy as np
import pytest
import scanfiles
import SimpleITK as sitk
from common import AFFINE, QUICK, python, record, rows, scan

from monai_phiseg import api, cli
from monai_phiseg.errors import InputError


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


def test_a_replaced_result_keeps_no_seg_of_the_earlier_scan(demo, tmp_path):
    scanfiles.write_series(tmp_path / "ct", scan(0), AFFINE)
    scanfiles.write_nifti(tmp_path / "ct.nii", scan(1), AFFINE)
    for name, has_seg in (("ct", True), ("ct.nii", False)):
        api.predict(tmp_path / name, demo / "model", tmp_path / "out", num_samples=2, overwrite=True)
        assert (tmp_path / "out/ct/seg.dcm").exists() == has_seg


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
    others = tmp_path / ".partial-0123abcd-another-image"  # as of another process, which may still be writing
    others.mkdir()
    api.predict(*arguments)
    assert {path.name for path in tmp_path.iterdir()} == {"image", "summary.csv", others.name}
