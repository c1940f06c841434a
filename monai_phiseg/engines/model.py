"""A trained bundle's folder: where it is, and what it holds besides its configs."""

from pathlib import Path
from typing import Any

import monai
import torch

import monai_phiseg.bundles
from monai_phiseg import __version__
from monai_phiseg.data.splits import RECORD_VERSION
from monai_phiseg.errors import InputError
from monai_phiseg.io import PathLike
from monai_phiseg.io.digests import content_digest
from monai_phiseg.io.records import read_record

BUNDLES = Path(monai_phiseg.bundles.__file__).parent
TEMPLATE = BUNDLES / "phiseg"
WEIGHTS, METADATA, SPLIT = "models/model.pt", "configs/metadata.json", "docs/split.json"
VERSIONS = {"monai_phiseg": __version__, "monai": monai.__version__, "torch": str(torch.__version__)}


def find_model(model: PathLike) -> Path:
    """The folder of a trained bundle, from its path or the name of a shipped one."""
    shipped = {path.parents[1].name: path.parents[1] for path in BUNDLES.glob(f"*/{WEIGHTS}")}
    folder = Path(model) if (Path(model) / WEIGHTS).exists() else shipped.get(str(model))
    if folder is None:
        names = f", or one of: {', '.join(shipped)}" if shipped else ""
        raise InputError(
            f"{model}: it is no trained bundle, having no {WEIGHTS}; give a folder that training wrote{names}"
        )
    return folder


def split_of(root: Path | None) -> dict[str, Any] | None:
    """The record of the images that a bundle's model has seen, if it has one."""
    return read_record(root / SPLIT, RECORD_VERSION) if root and (root / SPLIT).exists() else None


def output_folder(path: PathLike | None) -> Path:
    if path is None:
        raise InputError("output_dir is not set; give the folder to write to")
    folder = Path(str(path))
    if any(folder.resolve().is_relative_to(ours.resolve()) for ours in (BUNDLES, Path(__file__).parents[1])):
        raise InputError(f"{folder}: it lies in the installed package; write somewhere else")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: it is a file; give a folder to write to")
    return folder


class TrainedModel:
    """`definition` and `as_trained` are digests of the model's settings: those in use, and those in the bundle."""

    def __init__(self, root: PathLike, definition: str = "", as_trained: str = "") -> None:
        self.root = find_model(root)
        self.weights = self.root / WEIGHTS
        metadata = read_record(self.root / METADATA)
        self.identity = {
            "name": metadata["name"],
            "version": metadata["version"],
            "weights": content_digest([self.weights]),
            "definition": definition,
        }
        # A calibration holds only for the weights and settings that it was made with.
        calibration = metadata.get("calibration", {})
        holds = calibration.get("weights") == self.identity["weights"] and definition == as_trained
        self.factors = calibration["factors"] if holds else {}

    def factor(self, measurement: str, index: int) -> float | None:
        """For the intervals of the `index`-th foreground class, counted from 0."""
        return self.factors[measurement][index] if measurement in self.factors else None
