"""Settings as users type them."""

import pytest
import torch
from common import QUICK, TRAIN, flags, python, rows, weights

from monai_phiseg import api, cli
from monai_phiseg.engines.config import read_config
from monai_phiseg.errors import InputError


@pytest.mark.parametrize(("levels", "strides"), [(2, [2]), (4, [2, 2, 2]), (7, [2, 2, 2, 1, 1, 1])])
def test_the_plan_has_strides_for_as_many_levels_as_the_user_gives_channels(phantoms, tmp_path, levels, strides):
    model = api.train(phantoms, tmp_path, **QUICK, **{"network_def#channels": [16] * levels})
    assert read_config(model / "training/plan.yaml")["strides"] == [[step] * 2 for step in strides]
    assert len(api.load_model(model).network.prior.encoder) == levels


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
        (f"seed: {2**64}", "seed is"),
        *((f"network_def#out_channels: {count}", "the labels are [0, 1, 2]") for count in (2, 4)),
        ("optimizer#_target_: AdamX", "nothing is named 'AdamX'"),
        ("optimizer#betas: 0.9", "Muon"),
        ("learning_rate: '@rate'", "@rate refers to no setting"),
        ("batch_size: '@batch_size'", "'batch_size' refers to itself"),
        ("batch_size: '%size'", "no setting 'size'"),
        ("learning_rate: $1/", "$1/ is not valid Python"),
        ("learning_rate: $@seed * rate", "$@seed * rate\" fails (name 'rate' is not defined)"),
        *(
            (f"{name}: {value}", f"{name} is")
            for name, value in (
                ("network_def#channels", 16),
                ("network_def#width", 0),
                ("network_def#latent_levels", 1.5),
                ("loss#energy_weight", -1),
                ("loss#deep_supervision", "'false'"),
                ("loss#level_weights", 2),
                ("loss#extra", "DiceCELoss"),
                ("train#step#max_norm", 0),
                ("train#engine#checkpoint_seconds", "5m"),
                ("validate#evaluator#interval_samples", 0),
                ("validate#evaluator#lean", "some"),
            )
        ),
    ],
)
def test_a_bad_setting_is_named(phantoms, tmp_path, capsys, override, words):
    (tmp_path / "mine.yaml").write_text(override)
    assert cli.main(["train", str(phantoms), "-o", str(tmp_path / "out"), "--config", str(tmp_path / "mine.yaml")]) == 1
    assert words in capsys.readouterr().err.splitlines()[0]


def test_a_temperature_of_the_wrong_length_is_refused_before_any_training(phantoms, tmp_path):
    with pytest.raises(InputError, match="temperature has 9 values"):
        api.train(phantoms, tmp_path, **QUICK, temperature=[1] * 9)
    assert not (tmp_path / "training/logs").exists()


def test_numbers_with_an_exponent_train_like_those_without(phantoms, tmp_path):
    lines = "loss#elbo_weight: {}\noptimizer#betas: [{}, 0.99]\ntemperature: {}"
    trained = []
    for name, values in (("short", ("1e-2", "5E-1", "9e-1")), ("long", (0.01, 0.5, 0.9))):
        (config := tmp_path / f"{name}.yaml").write_text(lines.format(*values))
        trained.append(api.train(phantoms, tmp_path / name, [config], **QUICK))
    torch.testing.assert_close(*map(weights, trained), atol=0, rtol=0)
    assert read_config(trained[0] / "configs/train.yaml") == read_config(trained[1] / "configs/train.yaml")


@pytest.mark.parametrize(
    ("name", "value"),
    [("class_names", "ab"), ("axcodes", "XYZ"), ("spacing", 2), ("intensity", "lung"), ("inferer#overlap", "half")],
)
def test_a_bad_change_to_a_trained_model_is_named(name, value):
    with pytest.raises(InputError, match=f"{name} is"):
        api.load_model("lung_nodule_ct", **{name: value})


def test_an_empty_list_of_scans_is_refused(tmp_path):
    with pytest.raises(InputError, match="list of scans is empty"):
        api.predict([], "lung_nodule_ct", tmp_path)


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


def test_nothing_is_written_into_the_package(phantoms):
    with pytest.raises(InputError, match="installed package"):
        api.train(phantoms, api.bundles() / "phiseg")


def test_a_mistake_is_named_when_a_model_is_loaded_but_a_fault_in_called_code_keeps_its_traceback():
    with pytest.raises(InputError, match="nothing is named 'Inferrer'"):
        api.load_model("lung_nodule_ct", **{"inferer#_target_": "Inferrer"})
    with pytest.raises(RuntimeError, match="Failed to evaluate"):
        api.load_model("lung_nodule_ct", device="$__import__('json').loads('')")
