"""Splitting by patient, and keeping those whom a model has seen out of its scores."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from monai_phiseg.data.cases import SPLITS, Case, DataSet
from monai_phiseg.data.survey import Survey
from monai_phiseg.errors import InputError
from monai_phiseg.io import ANY_CHANNELS, read_channels
from monai_phiseg.io.digests import content_digest, digest, voxel_digest
from monai_phiseg.io.itk import voxel_files

HELD_OUT = 0.15
LEAST_FOR_TEST = 10  # patients; fewer are all needed for training and validation
SEEN = ("validation", "training")  # an image in both counts as the last
RECORD_VERSION = 2
Record = dict[str, Any] | None


def complete_split(data: DataSet, seed: int, inherited: Record = None) -> None:
    """Hold out patients for whatever is missing: validation, and test too if neither is given.

    Patients in the `inherited` record of a model that is trained further keep their split, if any can still validate.
    """
    given = {case.patient: case.split for case in data.cases if case.split}
    data.cases = [replace(case, split=case.split or given.get(case.patient, "training")) for case in data.cases]
    if not data.split("training"):
        raise InputError(f"{data.source}: it has no training case; add some")
    if data.split("validation"):
        return
    patients = sorted({case.patient for case in data.split("training")}, key=lambda patient: digest([seed, patient]))
    if len(patients) < 2:
        raise InputError(
            f"{data.source}: it has one training patient, '{patients[0]}', and no validation split; "
            "add a second, or name the patients in a CSV file"
        )
    count = max(1, round(HELD_OUT * len(patients)))
    splits = dict.fromkeys(patients, "training")
    if not data.split("test") and len(patients) >= LEAST_FOR_TEST:
        splits |= dict.fromkeys(patients[count : 2 * count], "test")
    splits |= dict.fromkeys(patients[:count], "validation")
    kept = splits | _seen_patients(data.split("training"), inherited)
    splits = kept if set(SEEN) <= set(kept.values()) else splits
    data.cases = [
        replace(case, split=splits[case.patient]) if case.split == "training" else case for case in data.cases
    ]


def split_record(found: Survey, inherited: Record = None) -> dict[str, Any]:
    """Which images a model has seen, with no name in it, so that the bundle can be passed on."""
    record: dict[str, Any] = {"format_version": RECORD_VERSION}
    for split in SEEN:
        own = [each.digest for each in found.facts if each.case.split == split and each.digest]
        record[split] = list(dict.fromkeys([*(inherited or {}).get(split, ()), *own]))
    return record


def cases_to_score(data: DataSet, record: Record, split: str) -> list[Case]:
    """One split's cases. Where `data` leaves a case's split open, it is test unless the model has seen the patient.

    Images are known by their voxels, so no new case, name or file format lets a training patient into the test split.
    """
    undecided = ("",) if record is None or data.split("validation") else ("", "training")
    candidates = {case.patient for case in data.cases if case.split in (split, *undecided)}
    seen = _seen_patients((case for case in data.cases if case.patient in candidates), record)
    cases = [replace(c, split=seen.get(c.patient, "test")) if c.split in undecided else c for c in data.cases]
    chosen = [case for case in cases if case.split == split]
    if not chosen:
        present = ", ".join(sorted({case.split for case in cases}))
        raise InputError(f"{data.source}: it has no '{split}' case with masks; choose a split among: {present}")
    if leaked := [case for case in chosen if seen.get(case.patient) in SPLITS[: SPLITS.index(split)]]:
        first = leaked[0].patient
        raise InputError(
            f"{data.source}: {len(leaked)} {split} case(s) are of patients that the model has seen, such as '{first}' "
            f"in its {seen[first]}; remove them, or use the list that it was trained with"
        )
    return chosen


def _seen_patients(cases: Iterable[Case], record: Record) -> dict[str, str]:
    """The split in which the model met each."""
    images = {image: split for split in SEEN for image in (record or {}).get(split, ())}
    patients: dict[str, str] = {}
    for case in cases if images else ():
        if patients.get(case.patient) != "training" and (known := images.keys() & _digests(case)):
            patients[case.patient] = min((images[each] for each in known), key=SPLITS.index)
    return patients


def _digests(case: Case) -> list[str]:
    """What a record may know the image by. A blank one is nobody's in particular."""
    voxels = voxel_digest(read_channels(case.images, ANY_CHANNELS))
    # Format 1 has digests of bytes. Many detached headers are alike, so a held-out case is not refused for one.
    by_bytes = case.split in ("", "training") or not voxel_files(case.images[0])
    return [content_digest(case.images), voxels] if voxels and by_bytes else [voxels]
