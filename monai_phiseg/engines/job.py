"""What each bundle config runs."""

import sys
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from monai_phiseg import distributed
from monai_phiseg.allocator import keep_freed_memory
from monai_phiseg.engines import training
from monai_phiseg.engines.config import (
    adopt_model,
    changed,
    model_digest,
    read_config,
    running_workflow,
    template,
)
from monai_phiseg.engines.mistakes import mistakes_named
from monai_phiseg.engines.model import find_model
from monai_phiseg.engines.settings import check_arguments, check_settings
from monai_phiseg.errors import InputError, input_error


class Job:
    """The whole of a "train", "evaluate" or "inference" config. `run()` checks and completes it, then builds its parts.

    It stands at `train#trainer` and `evaluator`, which MONAI's tools build before any data or weights are known.

    Args:
        max_epochs: where MONAI's tools set the length of a training.
    """

    def __init__(self, name: str, max_epochs: int | None = None) -> None:
        self.name, self.max_epochs, self.workflow = name, max_epochs, running_workflow()

    def run(self) -> Any:
        if getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__":
            sys.excepthook = _one_line
        distributed.join()
        keep_freed_memory(False)  # even that keeps more than glibc does at first
        parser = self.workflow.parser
        if self.max_epochs is not None:
            parser.update({"epochs": self.max_epochs, "train#trainer#max_epochs": "@epochs"})
        with mistakes_named():
            complete(parser, self.name, self.workflow.config_root_path)
            if self.name == "train":
                return training.train(parser)
            if self.name == "evaluate":
                parser["data"] = training.open_data(parser)
            return parser.get_parsed_content("engine").run()


def complete(parser: ConfigParser, name: str, config_folder: Path) -> None:
    """Fill in what the config leaves to the template or to a trained model, and check it."""
    config, defaults = parser.get(), template(name)
    if name == "train":  # multi_gpu_train.yaml may be given alone
        own = config_folder / "train.yaml"
        base = ConfigParser.load_config_file(own) if "train" not in config and own.exists() else defaults
        config.update(base | config)
        new = config
    else:
        config["bundle_root"] = find_model(str(config["bundle_root"] or config_folder.parent))
        adopt_model(config, config["bundle_root"], defaults)
        trained = read_config(config["bundle_root"] / "configs" / "inference.yaml")
        config["model"] |= {"definition": model_digest(config), "as_trained": model_digest(trained)}
        new = changed(config, trained)
        check_arguments(new)
    check_settings(config, defaults, new)
    parser.parse()
    device = parser.get_parsed_content("device")
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"the device '{device}' is not available; use cpu, or cuda where there is a GPU") from error


def _one_line(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    if found := input_error(error):
        print(f"error: {found}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, traceback)
