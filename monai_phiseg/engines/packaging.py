"""Write a trained model as a complete bundle."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from monai_phiseg.engines.config import model_settings, template, to_yaml
from monai_phiseg.engines.model import METADATA, SPLIT, TEMPLATE, VERSIONS, WEIGHTS
from monai_phiseg.engines.weights import save_file
from monai_phiseg.io.digests import content_digest
from monai_phiseg.io.records import read_json, write_json, write_text

COPIED = ("configs/multi_gpu_train.yaml", "configs/logging.conf")
FILES = (
    *COPIED,
    *(f"configs/{name}" for name in ("train.yaml", "train.json", "evaluate.yaml", "inference.yaml")),
    *("docs/README.md", SPLIT, "models/model.ts", WEIGHTS, METADATA),
)

CARD = """\
# {name}

A PHiSeg bundle, trained by monai-phiseg {version}. For research only; it is not a medical device.

It draws plausible outlines of: {classes}. Its samples reflect the raters and scans that it was trained on, and may be
wrong, with no sign of it, on any others.

## Data

```
{data}
```

## Training

{epochs} epochs on {device}. The weights are those of epoch {epoch}, whose validation GED was {ged:.4f}
at {samples} samples. The 90% intervals are {intervals}.

`configs/train.yaml` holds every setting. To repeat the training, or to use the model:

```
python -m monai.bundle run --config_file MODEL/configs/train.yaml --output_dir ANOTHER
monai-phiseg evaluate DATA --model MODEL -o OUT
monai-phiseg predict SCAN --model MODEL -o OUT{point}
```
"""


def write_bundle(folder: Path, config: dict[str, Any], weights: dict, facts: dict[str, Any]) -> None:
    """The weights and the metadata come last: without both, a folder is no trained bundle.

    `facts` has the description of the `data`, the `split` record, the calibration's `factors`, and the `device`,
    `epochs`, best `epoch` and its `ged`.
    """
    for name in FILES[::-1]:
        (folder / name).unlink(missing_ok=True)
    write_text(folder / "configs/train.yaml", to_yaml(config))
    write_json(folder / "configs/train.json", config)  # monai.bundle.load reads no YAML
    for name in ("evaluate", "inference"):
        write_text(folder / f"configs/{name}.yaml", to_yaml(pipeline(name, config)))
    for name in COPIED:
        shutil.copyfile(TEMPLATE / name, folder / name)
    write_json(folder / SPLIT, facts["split"])
    calibrated = all(None not in factors for factors in facts["factors"].values())
    card = CARD.format(
        name=folder.resolve().name,
        version=VERSIONS["monai_phiseg"],
        classes=", ".join(config["class_names"][1:]),
        samples=config["val_samples"],
        intervals="calibrated on the validation split"
        if calibrated
        else "not all calibrated, which takes 9 validation cases",
        point=" --at=R,A,S" * config["needs_point"],
        **facts,
    )
    write_text(folder / "docs/README.md", card)
    save_file(weights, folder / WEIGHTS)
    write_json(folder / METADATA, _metadata(folder, config, facts))


def pipeline(name: str, config: dict[str, Any]) -> dict[str, Any]:
    """The template's config of that name, for the model that a training config defines."""
    return template(name) | (model_settings(config) if name == "inference" else {})


def _metadata(folder: Path, config: dict[str, Any], facts: dict[str, Any]) -> dict[str, Any]:
    metadata = read_json(TEMPLATE / METADATA)
    image, pred = (
        metadata["network_data_format"][side][key] for side, key in (("inputs", "image"), ("outputs", "pred"))
    )
    channels, names = config["in_channels"], config["class_names"]
    image.update(
        modality=config["modality"] or "n/a",
        num_channels=channels,
        spatial_shape=config["patch_size"],
        channel_def={index: "image" if channels == 1 else f"channel {index}" for index in range(channels)},
    )
    pred.update(num_channels=len(names), spatial_shape=config["patch_size"], channel_def=dict(enumerate(names)))
    classes = ", ".join(f"{label} is {name}" for label, name in zip(config["labels"], names, strict=True))
    return metadata | {
        "name": folder.resolve().name,
        "description": f"PHiSeg, which draws plausible outlines of: {', '.join(names[1:])}",
        "monai_version": VERSIONS["monai"],
        "pytorch_version": VERSIONS["torch"],
        "numpy_version": np.__version__,
        "label_classes": classes,
        "pred_classes": classes,
        "eval_metrics": {"validation_ged": facts["ged"]},
        "calibration": {"factors": facts["factors"], "weights": content_digest([folder / WEIGHTS])},
    }
