"""Arguments and printing. Nothing heavy is imported until a command runs, so help and usage errors are instant."""

import argparse
import gc
import io
import signal
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

from monai_phiseg import __version__
from monai_phiseg.errors import InputError

_DATA = ("data", {"metavar": "DATA", "help": "a datalist (.json), a CSV file or a folder of cases"})
_OUT = ("-o --output-dir", {"required": True, "metavar": "OUT", "help": "the folder to write to"})
_MODEL = ("--model", {"required": True, "help": "a trained bundle's folder, or lung_nodule_ct"})
_CONFIG = ("--config", {"dest": "configs", "action": "append", "metavar": "FILE", "help": "overrides, by path or name"})
_SAMPLES = ("--samples", {"dest": "num_samples", "type": int, "metavar": "N", "help": "how many to draw"})
_SEED = ("--seed", {"type": int, "metavar": "K", "help": "default: 0"})
_AT = ("--at", {"dest": "point", "metavar": "R,A,S", "help": "the point to outline, in RAS mm; write --at=-1,2,3"})
_SERIES = ("--series", {"help": "the number, UID or description of the DICOM series to take"})
_DEVICE = ("--device", {"help": "default: cuda where there is a GPU, else cpu"})
_EPOCHS = ("--epochs", {"type": int, "metavar": "N", "help": "default: planned from the data and the device"})
_OVERWRITE = ("--overwrite", {"action": "store_true", "help": "replace an earlier result"})

COMMANDS: dict[str, tuple[str, list[tuple[str, Any]]]] = {
    "demo": ("train, evaluate and predict on synthetic phantoms", [_OUT, _EPOCHS, _DEVICE, _OVERWRITE]),
    "check": ("list every problem of a data set, and describe it", [_DATA, _CONFIG, _SEED]),
    "train": (
        "train a model, or carry on with a training that was stopped",
        [
            *(_DATA, _OUT, _EPOCHS, _CONFIG),
            ("--start-from", {"metavar": "MODEL", "help": "begin with this trained bundle's network and weights"}),
            *(_SEED, _DEVICE, _OVERWRITE),
        ],
    ),
    "evaluate": (
        "score a model's samples against the raters",
        [
            *(_DATA, _MODEL, _OUT),
            ("--split", {"help": "training, validation or test (the default)"}),
            ("--levels", {"action": "store_true", "help": "also study what each latent level does"}),
            *(_SAMPLES, _SEED, _DEVICE, _OVERWRITE),
        ],
    ),
    "predict": (
        "write masks, samples, measurements and a report for each scan",
        [
            ("inputs", {"nargs": "+", "metavar": "INPUT", "help": "scans, folders of scans, or a CSV file of points"}),
            *(_MODEL, _OUT, _AT, _SERIES, _SAMPLES, _SEED, _DEVICE, _OVERWRITE),
        ],
    ),
    "compare": (
        "paired differences of evaluations from the first, by patient",
        [("evaluations", {"nargs": "+", "metavar": "EVAL_DIR"}), _OUT, _OVERWRITE],
    ),
    "study": (
        "train, evaluate and compare PHiSeg and its baselines",
        [
            *(_DATA, _OUT),
            ("--systems", {"nargs": "+", "metavar": "CONFIG[+CONFIG]", "help": "default: all that are shipped"}),
            *(_CONFIG, _EPOCHS, _SAMPLES, _SEED, _DEVICE, _OVERWRITE),
        ],
    ),
    "explore": (
        "a local page with a slider for each latent level",
        [
            *(("input", {"metavar": "INPUT", "help": "one scan"}), _MODEL, _AT, _SERIES),
            *(("--port", {"type": int, "help": "default: any free one"}), _SEED, _DEVICE),
        ],
    ),
    "bundles": ("print the folder of the installed bundles", []),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see {self.prog} --help\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="monai-phiseg", description="Draw the segmentations that experts would plausibly draw.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, arguments) in COMMANDS.items():
        # An argument that is not given is left out, so that each default stands once, in the bundle's config.
        command = commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        for flags, options in arguments:
            command.add_argument(*flags.split(), **options)
    for each in (parser, *commands.choices.values()):
        each.add_argument("--debug", action="store_true", default=argparse.SUPPRESS, help="show an error's traceback")
    return parser


def _import_api() -> ModuleType:
    """Keep a first import from the garbage collector, which would search all of torch as it loads and again at exit."""
    if loaded := sys.modules.get("monai_phiseg.api"):
        return loaded
    gc.disable()
    try:
        from monai_phiseg import api
    finally:
        gc.freeze()
        gc.enable()
    return api


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    command, debug = arguments.pop("command"), arguments.pop("debug", False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that unfinished outputs are removed
    try:
        getattr(_import_api(), command)(**arguments)
    except (InputError, OSError) as error:
        if debug:
            raise
        for line in str(error).splitlines():
            print(f"error: {line}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("stopped; run the same command to carry on", file=sys.stderr)
        return 130
    return 0
