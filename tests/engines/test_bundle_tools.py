import json

import monai.bundle
import numpy as np
import pytest
import torch
from common import QUICK, ROOT, small
from monai.bundle import ConfigParser, ConfigWorkflow
from monai.data import MetaTensor
from monai.transforms import Compose, LoadImaged

from monai_phiseg import ProbabilisticUNet, api
from monai_phiseg.data import load_dataset
from monai_phiseg.engines.config import model_settings, template
from monai_phiseg.io import read_volume
from monai_phiseg.networks import export_onnx

# What MONAI's schema for metadata requires. The schema itself would need the network.
TENSOR = {"required": ["type", "format", "num_channels", "spatial_shape", "dtype", "value_range"]}
SCHEMA = {
    "required": [
        *("schema", "version", "monai_version", "pytorch_version", "numpy_version", "required_packages_version"),
        *("task", "description", "authors", "copyright", "network_data_format"),
    ],
    "properties": {"network_data_format": {"additionalProperties": {"additionalProperties": TENSOR}}},
}


@pytest.fixture(params=["phiseg", "lung_nodule_ct", pytest.param("trained", marks=pytest.mark.xdist_group("demo"))])
def bundle(request):
    return request.getfixturevalue("demo") / "model" if request.param == "trained" else ROOT / "bundles" / request.param


def test_monais_checks_pass(bundle, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    metadata = str(bundle / "configs/metadata.json")
    monai.bundle.verify_metadata(metadata, tmp_path / "schema.json")
    for name, kind in (("train", "train"), ("inference", "infer")):
        config = str(bundle / f"configs/{name}.yaml")
        monai.bundle.verify_net_in_out("network_def", metadata, config)
        workflow = ConfigWorkflow(config, workflow_type=kind, logging_file=False)
        workflow.initialize()
        assert workflow.check_properties() == []


def test_the_templates_define_one_model():
    assert model_settings(template("train")) == model_settings(template("inference"))


def test_monai_loads_the_trained_weights(demo):
    loaded = monai.bundle.load("model", bundle_dir=demo, device="cpu")
    torch.testing.assert_close(loaded.state_dict(), api.load_model(demo / "model", device="cpu").network.state_dict())


@pytest.fixture(scope="module")
def exported(demo, tmp_path_factory):
    path, model = tmp_path_factory.mktemp("export") / "model.ts", demo / "model"
    monai.bundle.ckpt_export(filepath=path, config_file=str(model / "configs/inference.yaml"), bundle_root=str(model))
    return torch.jit.load(path, map_location="cpu")


def test_torchscript_still_samples(demo, exported):
    network, image = api.load_model(demo / "model", device="cpu").network, torch.randn(1, 1, 50, 70)
    noise = exported.draw_noise(image, 3)
    torch.testing.assert_close(
        exported.sample(image, noise=noise), network.sample(image, noise=noise), atol=1e-3, rtol=1e-3
    )
    torch.testing.assert_close(exported(image), network(image), atol=1e-3, rtol=1e-3)
    assert not torch.equal(exported.sample(image, 2), exported.sample(image, 2))


@pytest.mark.parametrize(("dims", "options"), [(2, {"presence": True}), (3, {}), (2, {"kind": ProbabilisticUNet})])
def test_onnx_runtime_agrees_on_the_same_noise(tmp_path, dims, options):
    onnxruntime = pytest.importorskip("onnxruntime", reason="ONNX Runtime has no build for Python 3.15")
    network, image = small(dims, **options), torch.randn(1, 1, *(17, 20, 8)[:dims])
    export_onnx(network, tmp_path / "model.onnx", image.shape[2:], num_samples=3)
    noise = network.draw_noise(image, 3)
    inputs = {"image": image.numpy()} | {f"noise_{level}": each.numpy() for level, each in enumerate(noise)}
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    np.testing.assert_allclose(logits, network.sample(image, noise=noise).detach(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("host", ["label", "deploy"])
def test_the_parts_work_as_monai_label_and_deploy_put_them_together(demo, exported, host):
    """Label loads the file and the weights itself. Deploy drops the loader, and brings the image and TorchScript."""
    parser, path = ConfigParser(), demo / "phantoms/test_000/image.nii.gz"
    parser.read_config(demo / "model/configs/inference.yaml")
    before, inferer, after = (parser.get_parsed_content(key) for key in ("preprocessing", "inferer", "postprocessing"))
    if host == "label":
        network = parser.get_parsed_content("network_def")
        network.load_state_dict(torch.load(demo / "model/models/model.pt", weights_only=True))
        assert isinstance(before.transforms[0], LoadImaged)
        data = before({"image": str(path)})
    else:
        network, volume = exported, read_volume(path)
        image = MetaTensor(volume.as_tensor(), volume.affine, {"original_channel_dim": "no_channel"})
        data = Compose(before.transforms[1:])({"image": image})
    mask = after(data | {"pred": inferer(inputs=data["image"][None], network=network)[0]})["pred"]
    expected = read_volume(demo / "predictions/test_000_image/mask.nii.gz", 1)
    assert mask.shape == expected.shape and (mask == expected).float().mean() > 0.97


def test_training_takes_the_overrides_that_monai_label_gives(phantoms, tmp_path):
    model = api.train(phantoms, tmp_path, **QUICK)
    cases = [{"image": str(case.images[0]), "label": str(case.labels[0])} for case in load_dataset(phantoms).cases]
    loader = {
        "_target_": "CheckpointLoader",
        "load_path": str(model / "models/model.pt"),
        "load_dict": {"model": "$@network"},
    }
    overrides = {"train#trainer#max_epochs": 3, "train#dataset#data": cases[:4], "validate#dataset#data": cases[4:6]}
    overrides |= {
        "train#handlers": [loader],
        "bundle_root": str(model),
        "output_dir": "@bundle_root",
        "overwrite": True,
    }
    monai.bundle.run(config_file=str(model / "configs/train.json"), logging_file=False, **overrides)
    card = (model / "docs/README.md").read_text()
    assert "4 training" in card and "3 epochs" in card
