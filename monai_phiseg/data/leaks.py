"""What would put one patient in two splits, and so flatter a model's scores."""

import re
from collections import defaultdict

import numpy as np

from monai_phiseg.data.cases import SPLIT_NAMES, Case, DataSet
from monai_phiseg.data.facts import Facts

MOST_COMPARED = 200  # held-out images, each with all the others


def leaks(data: DataSet, facts: list[Facts]) -> list[str]:
    return _shared_patients(data) + (_duplicates(facts) or _scattered_slices(facts))


def _shared_patients(data: DataSet) -> list[str]:
    problems = []
    splits: dict[str, dict[str, Case]] = defaultdict(dict)
    for case in data.cases:
        splits[case.patient].setdefault(case.split, case)
    for patient, cases in splits.items():
        if len(cases) > 1:
            files = " and ".join(f"{case.images[0]} ({split})" for split, case in cases.items())
            problems.append(f"{files}: the patient '{patient}' is in two splits; keep each patient in one")
    return problems


def _duplicates(facts: list[Facts]) -> list[str]:
    problems = []
    first: dict[str, Case] = {}
    for each in (each for each in facts if each.digest):
        case, earlier = each.case, first.setdefault(each.digest, each.case)
        same_patient = earlier.patient == case.patient
        if earlier is not case and not (same_patient and (earlier.point, earlier.labels) != (case.point, case.labels)):
            problems.append(f"{case.images[0]}: it is a duplicate of {earlier.images[0]}; keep one, with all the masks")
    return problems


def _scattered_slices(facts: list[Facts]) -> list[str]:
    """A slice or a frame looks most like the one that is numbered next to it. Unrelated images rarely do."""
    images = [each for each in facts if each.thumbnail is not None and each.case.patient == each.case.name]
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
    files = " and ".join(f"{case.images[0]} ({case.split})" for case in pairs[0])
    return [
        f"{files}: these and many other images look like neighbouring slices or frames, yet are in two splits; "
        "list the cases in a CSV file with a patient column"
    ]


def _in_counting_order(name: str) -> list[int | str]:
    """With 9 before 10, and whatever split's folder it lies in."""
    name = "/".join(part for part in name.split("/") if part.lower() not in SPLIT_NAMES)
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
