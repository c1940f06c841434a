"""What the `run` section of each bundle config calls."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from monai_phiseg import distributed
from monai_phiseg.engines import training
from monai_phiseg.engines.config import adopt_model, check_settings, running_workflow, template
from monai_phiseg.engines.model import find_model
from monai_phiseg.errors import InputError, input_error, unwrapped


def train() -> Path:
    with _running("train") as parser:
        return training.train(parser)


def evaluate() -> dict[str, Any]:
    with _running("evaluate") as parser:
        parser["data"] = training.open_data(parser)
        return parser.get_parsed_content("evaluator").run()


def predict() -> Path:
    with _running("inference") as parser:
        return parser.get_parsed_content("evaluator").run()


def complete(parser: ConfigParser, name: str, config_folder: Path) -> None:
    """Fill in what the config leaves to the template or to a trained model, and check it."""
    config, defaults = parser.get(), template(name)
    if name == "train":  # multi_gpu_train.yaml may be given alone
        own = config_folder / "train.yaml"
        base = ConfigParser.load_config_file(own) if "train" not in config and own.exists() else defaults
        config.update(base | config)
    else:
        config["bundle_root"] = find_model(str(config["bundle_root"] or config_folder.parent))
        adopt_model(config, config["bundle_root"], defaults)
    check_settings(config, defaults)
    parser.parse()
    device = parser.get_parsed_content("device")
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"the device '{device}' is not available; use cpu, or cuda where there is a GPU") from error


@contextmanager
def _running(name: str) -> Iterator[ConfigParser]:
    if getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__":
        sys.excepthook = _one_line
    distributed.join()
    workflow = running_workflow()
    try:
        with unwrapped():
            complete(workflow.parser, name, workflow.config_root_path)
            yield workflow.parser
    except RuntimeError as error:  # a misspelt argument of a component
        if not str(error).startswith("Failed to instantiate") or not isinstance(error.__cause__, TypeError):
            raise
        cause = re.sub(r"\.__init__\(\)", "", str(error.__cause__))
        raise InputError(f"{cause}; correct that setting") from error


def _one_line(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    if found := input_error(error):
        print(f"error: {found}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, traceback)
