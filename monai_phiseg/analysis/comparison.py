"""Paired differences between evaluations of the same cases."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_phiseg.analysis import statistics
from monai_phiseg.errors import InputError
from monai_phiseg.io.records import FORMAT_VERSION, read_record

COMPARED = ("ged", "sncc", "hungarian_iou", "dice")
Table = dict[tuple[str, str, str], list[float]]


def compare_evaluations(folders: Sequence[Path]) -> dict[str, Any]:
    """Each run minus the first. The p-values are corrected over all runs and metrics together."""
    if len({folder.resolve() for folder in folders}) < max(2, len(folders)):
        raise InputError("compare takes two or more different folders that evaluate wrote")
    settings = [read_record(folder / "metrics.json")["settings"] for folder in folders]
    tables = [_read_cases(folder / "cases.csv") for folder in folders]
    for folder, table, own in zip(folders, tables, settings, strict=True):
        if table.keys() != tables[0].keys() or own["data"] != settings[0]["data"]:
            raise InputError(
                f"{folder}: it scored other cases than {folders[0]}; evaluate both on one split of one data set"
            )
        if own["num_samples"] != settings[0]["num_samples"]:
            raise InputError(
                f"{folder}: it drew another number of samples than {folders[0]}, which shifts GED; use the same"
            )
    keys = sorted(tables[0])
    patients = [patient for _, patient, _ in keys]
    runs = {name: np.array([table[key] for key in keys]).T for name, table in zip(_names(folders), tables, strict=True)}
    reference, *others = runs
    differences = []
    for run in others:
        for metric, values in zip(COMPARED, runs[run] - runs[reference], strict=True):
            low, high = statistics.patient_interval(values, patients) or (None, None)
            differences.append(
                {"run": run, "metric": metric, "difference": statistics.mean(values), "low": low, "high": high}
                | {
                    "p": statistics.patient_p_value(values, patients),
                    "p_slicewise": statistics.t_test_p_value(values),
                }
            )
    for row, corrected in zip(differences, statistics.holm(np.array([row["p"] for row in differences])), strict=True):
        row["p_holm"] = corrected
    return {
        "format_version": FORMAT_VERSION,
        "reference": reference,
        "patients": len(set(patients)),
        "units": len(keys),
        "runs": {name: dict(zip(COMPARED, map(statistics.mean, values), strict=True)) for name, values in runs.items()},
        "differences": differences,
    }


def _names(folders: Sequence[Path]) -> list[str]:
    """What tells the folders apart: their paths without the beginning and the end that all share."""
    paths = [folder.resolve() for folder in folders]
    parts = [path.relative_to(os.path.commonpath([each.parent for each in paths])).parts for path in paths]
    while min(map(len, parts)) > 1 and len({each[-1] for each in parts}) == 1:
        parts = [each[:-1] for each in parts]
    return ["/".join(each) for each in parts]


def _read_cases(path: Path) -> Table:
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            return {
                (row["case"], row["patient"], row["slice"]): [float(row[name] or "nan") for name in COMPARED]
                for row in csv.DictReader(file)
            }
    except (OSError, KeyError, ValueError, csv.Error) as error:
        raise InputError(f"{path}: it is missing, or not as evaluate wrote it; evaluate again") from error


def as_table(comparison: dict[str, Any]) -> str:
    """For a terminal."""
    width = max(map(len, comparison["runs"]))
    columns = ("difference", "low", "high", "p", "p_holm", "p_slicewise")
    lines = [f"{'minus ' + comparison['reference']:{width + 15}}" + "".join(f"{name:>12}" for name in columns)]
    for row in comparison["differences"]:
        cells = "".join(f"{'-':>12}" if row[name] is None else f"{row[name]:12.4f}" for name in columns)
        lines.append(f"{row['run']:{width}}  {row['metric']:13}{cells}")
    return "\n".join(lines)
