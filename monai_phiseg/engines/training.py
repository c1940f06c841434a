"""From a training config to a trained bundle: check the data, plan, train or resume, calibrate, write."""

import copy
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from monai_phiseg import distributed
from monai_phiseg.data import DataSet, load_dataset
from monai_phiseg.data.datalists import parse_datalist
from monai_phiseg.data.plan import Planner
from monai_phiseg.data.splits import complete_split, split_record
from monai_phiseg.data.survey import Survey, survey
from monai_phiseg.engines import packaging
from monai_phiseg.engines.config import adopt_model, lacks_architecture, model_digest, template, to_yaml
from monai_phiseg.engines.model import WEIGHTS, find_model, output_folder, split_of
from monai_phiseg.engines.runs import RunFolder
from monai_phiseg.engines.settings import check_arguments
from monai_phiseg.engines.trainer import PHiSegTrainer
from monai_phiseg.engines.weights import halved, load_weights
from monai_phiseg.errors import InputError
from monai_phiseg.io.digests import content_digest, digest, stamp_digest
from monai_phiseg.io.records import FORMAT_VERSION, as_json, write_csv, write_json, write_text

_OF_THE_RUN = ("_meta_", "bundle_root", "output_dir", "overwrite", "device", "memory_gb", "cache_dir")
_DATA_IDS = {"training": "train#dataset#data", "validation": "validate#dataset#data"}


def open_data(parser: ConfigParser) -> DataSet:
    """From `datalist` or `dataset_dir`; or from cases that are written into the config, as MONAI Label does."""
    written = {split: parser[key] for split, key in _DATA_IDS.items() if isinstance(parser.get(key), list)}
    if written:
        return parse_datalist(written, Path("the config"), Path())
    datalist, folder = (parser.get_parsed_content(key) for key in ("datalist", "dataset_dir"))
    if datalist is None and folder is None:
        raise InputError("neither datalist nor dataset_dir is set; give a datalist, a CSV file or a folder of cases")
    return load_dataset(str(datalist or folder), datalist and folder and str(folder))


def check_data(parser: ConfigParser, data: DataSet) -> Survey:
    found = survey(data, *(parser.get_parsed_content(key) for key in ("labels", "in_channels")))
    found.require_sound()
    distributed.say(found.describe())
    return found


def train(parser: ConfigParser) -> Path:
    config, folder = parser.get(), output_folder(parser.get_parsed_content("output_dir"))
    start = None if config["start_from"] is None else find_model(str(parser.get_parsed_content("start_from")))
    if start:
        adopt_model(config, start, template("train"))
        parser.parse()
    data, inherited = open_data(parser), split_of(start)
    complete_split(data, config["seed"], inherited)
    stamp = stamp_digest(path for case in data.cases for path in (*case.images, *case.labels) if path.exists())
    settings = {key: value for key, value in config.items() if key not in _OF_THE_RUN}
    asked = {
        "settings": digest([settings, stamp, [(case.split, case.point) for case in data.cases]]),
        "start": content_digest([start / WEIGHTS]) if start else None,
    }
    work, is_first = RunFolder(folder), distributed.rank() == 0
    run = distributed.gather(work.same_run(asked, config["overwrite"]) if is_first else None)[0]
    if run and run["finished"]:
        distributed.say(f"{folder} is already trained with these settings")
        return folder

    check_arguments(config)  # only now, since a run is known by its settings as they were typed
    parser.parse()
    found = check_data(parser, data)
    plan = run["plan"] if run else distributed.gather(_plan(parser, found))[0]
    parser.update(copy.deepcopy(plan))
    record = {"format_version": FORMAT_VERSION, **asked, "plan": plan, "finished": False}
    distributed.say(("resuming, with the plan:\n" if run else "plan:\n") + to_yaml(plan))
    with ExitStack() as stack:
        if is_first and not run:
            stack.enter_context(work.emptied())
            write_json(work.record, record)
            write_text(work.path / "plan.yaml", to_yaml(plan))
            columns = ("name", "patient", "split")
            write_csv(work.path / "split.csv", columns, ({key: getattr(c, key) for key in columns} for c in data.cases))
        distributed.gather(None)
        trainer = _fit(parser, folder, data, start, {"data": found.describe(), "split": split_record(found, inherited)})
        if is_first:
            write_json(work.record, record | {"finished": True})
            trainer.checkpoint.unlink()
            shutil.rmtree(work.cache, ignore_errors=True)
    distributed.say(f"wrote {folder}, with validation GED {trainer.best['ged']:.4f} from epoch {trainer.best['epoch']}")
    return folder


def _fit(parser: ConfigParser, folder: Path, data: DataSet, start: Path | None, facts: dict[str, Any]) -> PHiSegTrainer:
    """Train, calibrate and write the bundle."""
    saved = _portable(parser.get())
    # The cases go in as functions, so that no file's name can be taken for config syntax.
    for split, key in _DATA_IDS.items():
        parser[f"{split}_cases"] = lambda split=split: [case.as_data() for case in data.split(split)]
        parser[key] = f"$@{split}_cases()"
    parser["train#store#recipe"] = model_digest(saved)
    torch.manual_seed(parser["seed"])
    network = parser.get_parsed_content("network")
    if network.out_channels != len(labels := parser.get_parsed_content("labels")):
        raise InputError(f"out_channels is {network.out_channels}, but the labels are {labels}; leave it to the plan")
    if start:
        load_weights(network, start / WEIGHTS)
    validator, trainer = (parser.get_parsed_content(key) for key in ("validate#evaluator", "train#engine"))
    if parser.get_parsed_content("crop_size") and any(case.point for case in data.cases):
        validator.check_points()
    trainer.run()

    validator.calibrate_presence()
    weights = halved(network)
    network.load_state_dict(weights)
    if neighbours := validator.calibrate_neighbours():
        saved["neighbours"], saved["inferer"]["neighbours"] = neighbours, "@neighbours"
    facts = facts | {"factors": validator.calibrate(), "device": _hardware(trainer.step.device)}
    if distributed.rank() == 0:
        packaging.write_bundle(folder, saved, weights, facts | {"epochs": trainer.state.max_epochs} | trainer.best)
    return trainer


def _plan(parser: ConfigParser, found: Survey) -> dict[str, Any]:
    settings = {
        key: parser[key] if key == "intensity" else parser.get_parsed_content(key)
        for key in (*Planner.STEPS, "needs_point")
    }
    if isinstance(parser["network_def"], dict) and "channels" in parser["network_def"]:
        settings["channels"] = parser.get_parsed_content("network_def#channels")
    planner = Planner(
        found, as_json(settings), torch.device(parser.get_parsed_content("device")), distributed.world_size()
    )
    plan = as_json(planner.derive())
    plan["class_names"] = [str(name).lstrip("$@%") for name in plan["class_names"]]  # a name is never config syntax
    # A trained bundle's config leaves nothing to plan. If it names no architecture, it has the network's default.
    is_new = parser["start_from"] is None and any(settings[key] is None for key in Planner.STEPS)
    if is_new and lacks_architecture(parser["network_def"]):
        plan["network_def#architecture"] = "lean"
    parser.update(copy.deepcopy(plan))
    epochs = parser.get_parsed_content("epochs")
    epochs = epochs or planner.epochs(
        parser.get_parsed_content("network"), parser.get_parsed_content("loss").energy_samples
    )
    return plan | {"epochs": epochs, "val_interval": parser.get_parsed_content("val_interval") or -(-epochs // 4)}


def _portable(config: dict[str, Any]) -> dict[str, Any]:
    """As the bundle keeps it: without what belongs to this run alone."""
    defaults = template("train")
    paths = {key: Path(value) for key, value in config.items() if isinstance(value, Path)}
    paths_as_text = {key: f"./{path}" if str(path)[0] in "$@%" else str(path) for key, path in paths.items()}
    kept = config | paths_as_text | {key: defaults[key] for key in _OF_THE_RUN if key in defaults}
    return as_json({key: value for key, value in kept.items() if key != "_meta_"})


def _hardware(device: torch.device) -> str:
    one = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU thread(s)"
    return one if distributed.world_size() == 1 else f"{distributed.world_size()} × {one}"
