from pathlib import Path

import pytest
from common import QUICK, ROOT, flags, python, rows

from monai_phiseg import api


def two(*arguments):
    result = python(*arguments, processes=2)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_ddp_equals_a_manual_all_reduce_and_metrics_gather():
    assert "agreed" in two(Path(__file__).with_name("ranks.py"))


def test_the_bundle_trains_under_torchrun(phantoms, tmp_path):
    config = ROOT / "bundles/phiseg/configs/multi_gpu_train.yaml"
    settings = {key: value for key, value in QUICK.items() if "#" not in key} | {
        "datalist": phantoms,
        "output_dir": tmp_path,
    }
    assert two("-m", "monai.bundle", "run", "--config_file", config, *flags(settings)).count("epoch 2/2") == 1
    assert "2 × " in (tmp_path / "docs/README.md").read_text()


def test_sharded_evaluation_and_prediction_equal_one_process(demo, tmp_path):
    images = sorted(demo.glob("phantoms/test_00[0-2]/image.nii.gz"))
    common = ["--model", demo / "model", "--samples", 8]
    two("-m", "monai_phiseg", "evaluate", demo / "phantoms", *common, "-o", tmp_path / "two")
    two("-m", "monai_phiseg", "predict", *images, *common, "-o", tmp_path / "two")
    api.evaluate(demo / "phantoms", demo / "model", tmp_path / "one", num_samples=8, device="cpu")
    api.predict(images, demo / "model", tmp_path / "one", num_samples=8, device="cpu")
    for table, column in (("cases.csv", "ged"), ("summary.csv", "disagreement")):
        one, both = (
            {row["case"]: float(row[column]) for row in rows(tmp_path / run / table)} for run in ("one", "two")
        )
        assert both == pytest.approx(one, abs=1e-3)
