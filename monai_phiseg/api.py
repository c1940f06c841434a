"""The commands as functions. Each runs a bundle's config, and takes any of its settings as a keyword."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow
from monai.bundle.utils import merge_kv

import monai_phiseg.configs
from monai_phiseg.analysis.comparison import as_table, compare_evaluations
from monai_phiseg.data import find_inputs, load_dataset, write_phantoms
from monai_phiseg.data.splits import complete_split
from monai_phiseg.data.survey import Survey
from monai_phiseg.distributed import say
from monai_phiseg.engines import Segmenter, job, training
from monai_phiseg.engines.config import adopt_model, read_config
from monai_phiseg.engines.mistakes import mistakes_named
from monai_phiseg.engines.model import BUNDLES, METADATA, TEMPLATE, WEIGHTS, find_model, output_folder
from monai_phiseg.engines.weights import load_weights
from monai_phiseg.errors import InputError
from monai_phiseg.io import PathLike
from monai_phiseg.io.guards import quiet
from monai_phiseg.io.records import as_json, refuse_other_result, write_csv, write_json, write_text
from monai_phiseg.report import comparison_report

SYSTEMS = (
    *(
        "paper",
        "paper+probabilistic_unet",
        "paper+one_level",
        "paper+one_level_matched",
        "paper+unet",
        "paper+exact_bound",
    ),
    *("paper+level_weights_2", "paper+energy", "paper+one_rater", "paper+probabilistic_unet+one_rater", "default"),
)


def check(data: PathLike, configs: Sequence[PathLike] = (), **settings: Any) -> Survey:
    """Raise an `InputError` that lists every problem of a data set; if there is none, describe it."""
    parser = _workflow(TEMPLATE, "train", configs, settings).parser
    with mistakes_named():
        job.complete(parser, "train", TEMPLATE / "configs")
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


def compare(evaluations: Sequence[PathLike], output_dir: PathLike, overwrite: bool = False) -> dict[str, Any]:
    """Write each evaluation's paired differences from the first as JSON, CSV and HTML, and return them."""
    comparison, folder = as_json(compare_evaluations([Path(each) for each in evaluations])), output_folder(output_dir)
    refuse_other_result(folder, ("comparison.csv", "report.html", "comparison.json"), comparison, overwrite)
    write_csv(folder / "comparison.csv", list(comparison["differences"][0]), comparison["differences"])
    write_text(folder / "report.html", comparison_report(comparison))
    write_json(folder / "comparison.json", comparison)
    say(f"{as_table(comparison)}\nwrote {folder / 'report.html'}")
    return comparison


def study(
    data: PathLike,
    output_dir: PathLike,
    systems: Sequence[PathLike] = SYSTEMS,
    configs: Sequence[PathLike] = (),
    num_samples: int = 100,
    **settings: Any,
) -> dict[str, Any]:
    """Train and evaluate each system, and compare them with the first. Running it again carries on where it stopped.

    A system is an override file, or several joined by "+". `configs` and `settings` then apply to all alike, and all
    get the number of steps that is planned for the first.
    """
    folder, evaluations = output_folder(output_dir), []
    shared = {key: settings[key] for key in ("seed", "device", "overwrite") if key in settings}
    for parts in [[find_config(part) for part in str(system).split("+")] for system in systems]:
        home = folder / "+".join(part.stem for part in parts)
        say(f"== {home.name}")
        model = train(data, home / "model", [*parts, *configs], **settings)
        planned = read_config(model / "configs" / "train.yaml")
        settings = {key: planned[key] for key in ("epochs", "steps_per_epoch", "batch_size")} | settings
        evaluations.append(home / "evaluation")
        evaluate(data, model, evaluations[-1], num_samples=num_samples, **shared)
    return compare(evaluations, folder / "comparison", overwrite=True)


def explore(
    input: PathLike, model: PathLike, point: Any = None, series: str | None = None, port: int = 0, **settings: Any
) -> None:
    """Serve a page with a slider per latent level on this machine's loopback address, until interrupted."""
    from monai_phiseg.explore import create_app, serve

    segmenter = load_model(model, **settings)
    case, *others = find_inputs(input, point, series, segmenter.network.in_channels)
    if others:
        raise InputError(f"{input}: it holds {1 + len(others)} scans; name one, or pick a series with --series")
    serve(create_app(segmenter, case["image"], case["point"], settings.get("seed", 0)), port)


def load_model(model: PathLike, **settings: Any) -> Segmenter:
    """A trained model in memory. Its `network` is ready to sample."""
    root = find_model(model)
    parser = _workflow(root, "inference", (), settings).parser
    with mistakes_named():
        job.complete(parser, "inference", root / "configs")
        segmenter = parser.get_parsed_content("segmenter")
    load_weights(segmenter.network.eval(), root / WEIGHTS)
    return segmenter


def demo(output_dir: PathLike, overwrite: bool = False, **settings: Any) -> Path:
    """Train, evaluate and predict on synthetic phantoms, and return the folder. Its `settings` go to the training."""
    folder = output_folder(output_dir)
    datalist = folder / "phantoms" / "datalist.json"
    if not datalist.exists():
        write_phantoms(datalist.parent)
    model = train(datalist, folder / "model", ["demo"], overwrite=overwrite, **settings)
    evaluate(datalist, model, folder / "evaluation", overwrite=overwrite)
    scans = [case.images[0] for case in load_dataset(datalist).split("test")[:3]]
    predict(scans, model, folder / "predictions", overwrite=overwrite)
    return folder


def bundles() -> Path:
    """Print and return the folder where the template and the shipped models are installed."""
    say(str(BUNDLES))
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
    with quiet("monai.bundle.workflows"):
        workflow = ConfigWorkflow(
            str(base), str(root / METADATA), logging_file=False, workflow_type="train" if name == "train" else "infer"
        )
    if name == "evaluate":  # it leaves the model's definition to inference.yaml, but settings may reach into that
        adopt_model(workflow.parser.get(), root, {})
    for overrides in (*(read_config(find_config(config)) for config in configs), settings):
        for key, value in overrides.items():
            try:
                merge_kv(workflow.parser, key, value)
            except (KeyError, IndexError, ValueError, TypeError, AttributeError) as error:
                raise InputError(f"nothing reads the setting '{key}'; check its spelling") from error
    return workflow


def _run(root: Path, name: str, configs: Sequence[PathLike], settings: dict[str, Any]) -> Any:
    workflow = _workflow(root, name, configs, settings)
    with mistakes_named():
        workflow.initialize()
        return workflow.run()[-1]
