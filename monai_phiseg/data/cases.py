"""A data set as a list of cases, whatever form it came in."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from monai_phiseg.errors import InputError
from monai_phiseg.io.formats import image_suffix
from monai_phiseg.transforms.spatial import CENTRE

SPLITS = ("training", "validation", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("training", "train", "tr"), "training"),
    **dict.fromkeys(("validation", "validate", "valid", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "ts"), "test"),
}
_UP_TO_PATIENT = re.compile(
    r".*?(?<![a-z])(sub-[a-z\d]+|(patient|pat|subject|subj|sub|participant)[-_ ]?\d+)(?![a-z\d])", re.IGNORECASE
)


@dataclass(frozen=True)
class Case:
    images: tuple[Path, ...]  # one, or one per channel
    labels: tuple[Path, ...]  # one per rater
    patient: str = ""
    split: str = ""
    point: tuple[float, ...] | None = None
    name: str = ""
    is_patient_stated: bool = False  # by a list, rather than guessed from the names of files and folders

    def as_data(self) -> dict[str, Any]:
        """As MONAI's transforms take it."""
        return {"image": list(self.images), "label": list(self.labels), "point": self.point or CENTRE}


@dataclass
class DataSet:
    source: Path
    cases: list[Case]
    class_names: dict[int, str] = field(default_factory=dict)  # by label value, where the data set declares them
    modality: str | None = None
    lists_raters: bool = False  # rather than leaving them to be guessed from files or columns

    def __post_init__(self) -> None:
        if not self.cases:
            raise InputError(
                f"{self.source}: it holds no case with an image and a mask; see docs/own-data.md for the layouts"
            )
        names = [case.name or _name(case.images[0], self.source) for case in self.cases]
        counts, seen = Counter(names), Counter[str]()
        spellings: dict[str, str] = {}
        for index, (case, name) in enumerate(zip(self.cases, names, strict=True)):
            seen[name] += 1
            unique = name if counts[name] == 1 else f"{name}#{seen[name]}"
            is_stated = bool(case.patient) and not self.source.is_dir()
            patient = case.patient if is_stated else _patient_in(case.patient or name)
            patient = spellings.setdefault(patient.casefold(), patient)
            self.cases[index] = replace(case, name=unique, patient=patient, is_patient_stated=is_stated)

    def split(self, name: str) -> list[Case]:
        return [case for case in self.cases if case.split == name]


def stem(path: Path) -> str:
    return path.name[: len(path.name) - len(image_suffix(path))]


def resolve(text: str, root: Path) -> Path:
    """A path from a list that lies in `root`. Lists written on Windows use backslashes."""
    return root / text.strip().replace("\\", "/")


def _patient_in(name: str) -> str:
    """patient007_frame01 and sub-07_ses-2 say whose they are."""
    return found[0] if (found := _UP_TO_PATIENT.match(name)) else name


def _name(image: Path, source: Path) -> str:
    root = source if source.is_dir() else source.parent
    parts = [*(image.relative_to(root) if image.is_relative_to(root) else image).parts[:-1], stem(image)]
    return "/".join(parts[:-1] if len(parts) > 1 and parts[-1].lower() == "image" else parts)
