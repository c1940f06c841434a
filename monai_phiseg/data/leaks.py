"""What would put one patient in two splits, and so flatter a model's scores."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from monai_phiseg.data.cases import SPLIT_NAMES, Case, DataSet
from monai_phiseg.data.facts import Facts

MOST_COMPARED = 200  # held-out images, each with all the others
_NAME_THEM = "list the cases in a CSV file with a patient column, so that each patient stays in one split"


def leaks(data: DataSet, facts: list[Facts]) -> list[str]:
    guessed = [each for each in facts if not each.case.is_patient_stated]
    return _shared_patients(data) + (_duplicates(facts) or _shared_headers(guessed) or _scattered_slices(guessed))


def _shared_patients(data: DataSet) -> list[str]:
    splits: dict[str, dict[str, Case]] = defaultdict(dict)
    for case in data.cases:
        splits[case.patient].setdefault(case.split, case)
    return [
        f"{_files(cases.values())}: the patient '{patient}' is in two splits; keep each patient in one"
        for patient, cases in splits.items()
        if len(cases) > 1
    ]


def _duplicates(facts: list[Facts]) -> list[str]:
    problems = []
    first: dict[str, Case] = {}
    for each in (each for each in facts if each.digest):
        case, earlier = each.case, first.setdefault(each.digest, each.case)
        same_patient = earlier.patient == case.patient
        if earlier is not case and not (same_patient and (earlier.point, earlier.labels) != (case.point, case.labels)):
            problems.append(f"{case.images[0]}: it is a duplicate of {earlier.images[0]}; keep one, with all the masks")
    return problems


def _shared_headers(facts: list[Facts]) -> list[str]:
    """An identifier that most cases have is an anonymiser's."""
    groups = defaultdict(list)
    for each in facts:
        for identifier in sorted(each.identifiers):
            groups[identifier].append(each.case)
    for cases in groups.values():
        if len(cases) <= len(facts) / 2 and len(splits := {case.split: case for case in cases}) > 1:
            return [f"{_files(splits.values())}: their DICOM headers name the same patient or study; {_NAME_THEM}"]
    return []


def _scattered_slices(facts: list[Facts]) -> list[str]:
    """A slice or a frame looks most like the one that is numbered next to it. Unrelated images rarely do."""
    images = [each for each in facts if each.thumbnail is not None]
    images.sort(key=lambda each: _in_counting_order(each.case.name))
    cases = [each.case for each in images]
    held_out = [index for index, case in enumerate(cases) if case.split != "training"]
    if not held_out:
        return []
    held_out = held_out[:: 1 + len(held_out) // MOST_COMPARED]
    thumbnails = np.array([each.thumbnail for each in images])
    likeness = thumbnails[held_out] @ thumbnails.T
    likeness[range(len(held_out)), held_out] = -np.inf
    pairs = [
        (cases[own], cases[nearest])
        for own, nearest in zip(held_out, likeness.argmax(1), strict=True)
        if abs(own - nearest) == 1 and cases[own].split != cases[nearest].split
    ]
    if len(pairs) < max(5, len(held_out) / 2):
        return []
    return [f"{_files(pairs[0])}: these and many others look like neighbouring slices or frames; {_NAME_THEM}"]


def _files(cases: Iterable[Case]) -> str:
    return " and ".join(f"{case.images[0]} ({case.split})" for case in cases)


def _in_counting_order(name: str) -> list[int | str]:
    """With 9 before 10, and whatever split's folder it lies in."""
    name = "/".join(part for part in name.split("/") if part.lower() not in SPLIT_NAMES)
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
