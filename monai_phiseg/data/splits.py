"""Splitting by patient, and finding the same split again."""

from dataclasses import replace
from typing import Any

from monai_phiseg.data.cases import DataSet
from monai_phiseg.errors import InputError
from monai_phiseg.io.records import FORMAT_VERSION, content_digest, digest

HELD_OUT = 0.15
LEAST_FOR_TEST = 10  # patients; fewer are all needed for training and validation


def complete_split(data: DataSet, seed: int) -> None:
    """Hold out patients for whatever is missing: validation, and test too if neither is given."""
    given = {case.patient: case.split for case in data.cases if case.split}
    data.cases = [replace(case, split=case.split or given.get(case.patient, "training")) for case in data.cases]
    if not data.split("training"):
        raise InputError(f"{data.source}: it has no training case; add some")
    if data.split("validation"):
        return
    patients = sorted({case.patient for case in data.split("training")}, key=lambda patient: digest([seed, patient]))
    if len(patients) < 2:
        raise InputError(f"{data.source}: it has one training patient and no validation split; add a second patient")
    count = max(1, round(HELD_OUT * len(patients)))
    moved = dict.fromkeys(patients[:count], "validation")
    if not data.split("test") and len(patients) >= LEAST_FOR_TEST:
        moved |= dict.fromkeys(patients[count : 2 * count], "test")
    data.cases = [
        replace(case, split=moved.get(case.patient, "training")) if case.split == "training" else case
        for case in data.cases
    ]


def split_record(data: DataSet) -> dict[str, Any]:
    """Which images a model has seen, with no name in it, so that the bundle can be passed on."""
    seen = {split: [content_digest(case.images) for case in data.split(split)] for split in ("validation", "training")}
    return {"format_version": FORMAT_VERSION} | seen


def apply_split(data: DataSet, record: dict[str, Any] | None) -> None:
    """For evaluation. Where `data` holds out nothing itself, the patients whose images the model has not seen are test.

    Images are known by their content, so neither new cases nor new names let a training patient into the test split.
    """
    seen = {image: split for split in ("validation", "training") for image in (record or {}).get(split, ())}
    undecided = [case for case in data.cases if case.split in ("", "training")]
    if record is None or data.split("validation"):
        data.cases = [replace(case, split=case.split or "test") for case in data.cases]
        return
    known: dict[str, str] = {}
    for case in undecided:
        if (split := seen.get(content_digest(case.images))) and known.get(case.patient) != "training":
            known[case.patient] = split
    data.cases = [
        replace(case, split=known.get(case.patient, "test")) if case.split in ("", "training") else case
        for case in data.cases
    ]
