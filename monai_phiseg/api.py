"""The commands as functions. Each runs a bundle's config, and takes any of its settings as a keyword."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow
from monai.bundle.utils import merge_kv

import monai_phiseg.configs
from monai_phiseg.data import load_dataset, write_phantoms
from monai_phiseg.data.splits import complete_split
from monai_phiseg.data.survey import Survey
from monai_phiseg.engines import Segmenter, training, workflows
from monai_phiseg.engines.config import read_config
from monai_phiseg.engines.model import BUNDLES, METADATA, TEMPLATE, WEIGHTS, find_model, output_folder
from monai_phiseg.engines.weights import load_weights
from monai_phiseg.errors import InputError, unwrapped
from monai_phiseg.io import PathLike


def check(data: PathLike, configs: Sequence[PathLike] = (), **settings: Any) -> Survey:
    """Raise an `InputError` that lists every problem of a data set; if there is none, describe it."""
    parser = _workflow(TEMPLATE, "train", configs, settings).parser
    workflows.complete(parser, "train", TEMPLATE / "configs")
    dataset = load_dataset(data)
    complete_split(dataset, parser["seed"])
    return training.check_data(parser, dataset)


def train(data: PathLike, output_dir: PathLike, configs: Sequence[PathLike] = (), **settings: Any) -> Path:
    """Train on a datalist, CSV file or folder, and return the bundle's folder. `configs` are override files."""
    return _run(TEMPLATE, "train", configs, {"datalist": Path(data), "output_dir": Path(output_dir), **settings})


def evaluate(data: PathLike, model: PathLike, output_dir: PathLike, **settings: Any) -> dict[str, Any]:
    """Score a bundle's folder or a shipped model, and return what `metrics.json` holds."""
    return _run(find_model(model), "evaluate", (), {"datalist": Path(data), "output_dir": Path(output_dir), **settings})


def predict(inputs: PathLike | Sequence[PathLike], model: PathLike, output_dir: PathLike, **settings: Any) -> Path:
    """Segment scans, folders of scans or a CSV file of points, and return the path of `summary.csv`."""
    paths = tuple(map(Path, inputs)) if isinstance(inputs, list | tuple) else Path(inputs)  # type: ignore[arg-type]
    return _run(find_model(model), "inference", (), {"dataset_dir": paths, "output_dir": Path(output_dir), **settings})


def load_model(model: PathLike, **settings: Any) -> Segmenter:
    """A trained model in memory. Its `network` is ready to sample."""
    root = find_model(model)
    parser = _workflow(root, "inference", (), settings).parser
    with unwrapped():
        workflows.complete(parser, "inference", root / "configs")
        segmenter = parser.get_parsed_content("segmenter")
    load_weights(segmenter.network.eval(), root / WEIGHTS)
    return segmenter


def demo(output_dir: PathLike, **settings: Any) -> Path:
    """Train, evaluate and predict on synthetic phantoms, and return the folder. Its `settings` go to the training."""
    folder = output_folder(output_dir)
    datalist = folder / "phantoms" / "datalist.json"
    if not datalist.exists():
        write_phantoms(datalist.parent)
    model = train(datalist, folder / "model", ["demo"], **settings)
    evaluate(datalist, model, folder / "evaluation")
    predict([case.images[0] for case in load_dataset(datalist).split("test")[:3]], model, folder / "predictions")
    return folder


def bundles_folder() -> Path:
    """Where the template and the shipped models are installed."""
    return BUNDLES


def find_config(config: PathLike) -> Path:
    """An override file, from its path or the name of a shipped one, such as "paper"."""
    shipped = {path.stem: path for path in Path(monai_phiseg.configs.__file__).parent.glob("*.yaml")}
    if not Path(config).is_file() and str(config) not in shipped:
        raise InputError(f"{config}: no such config file; give a path, or one of: {', '.join(sorted(shipped))}")
    return Path(config) if Path(config).is_file() else shipped[str(config)]


def _workflow(root: Path, name: str, configs: Sequence[PathLike], settings: dict[str, Any]) -> ConfigWorkflow:
    base = root / "configs" / f"{name}.yaml"
    read_config(base)  # for its clearer errors
    with warnings.catch_warnings(action="ignore"):
        workflow = ConfigWorkflow(
            str(base), str(root / METADATA), logging_file=False, workflow_type="train" if name == "train" else "infer"
        )
    for overrides in (*(read_config(find_config(config)) for config in configs), settings):
        for key, value in overrides.items():
            try:
                merge_kv(workflow.parser, key, value)
            except (KeyError, IndexError, ValueError, TypeError, AttributeError) as error:
                raise InputError(f"nothing reads the setting '{key}'; check its spelling") from error
    return workflow


def _run(root: Path, name: str, configs: Sequence[PathLike], settings: dict[str, Any]) -> Any:
    workflow = _workflow(root, name, configs, settings)
    with unwrapped():
        workflow.initialize()
        return workflow.run()[-1]
