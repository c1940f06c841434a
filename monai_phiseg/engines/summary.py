"""`summary.csv`: every case in an output folder, from earlier runs too."""

from pathlib import Path
from typing import Any

from monai_phiseg.errors import InputError
from monai_phiseg.io.records import read_record, write_csv

RECORD = "measurements.json"
_FIRST_COLUMNS = ("case", "status", "disagreement", "share_empty")
_MEASUREMENTS = ("volume", "diameter")


def write_summary(path: Path, failures: dict[str, str]) -> None:
    """The most uncertain case comes first, and the `failures`, which map names to messages, last."""
    if path.exists() and not path.read_bytes().removeprefix(b"\xef\xbb\xbf").startswith(b"case,status,"):
        raise InputError(
            f"{path}: it is in the way, and is no earlier summary; move it, and run the same command again"
        )
    folders = [each.parent for each in sorted(path.parent.glob(f"[!.]*/{RECORD}")) if each.parent.name not in failures]
    rows = sorted((_row(folder) for folder in folders), key=lambda row: -row["disagreement"])
    columns = list(dict.fromkeys([*_FIRST_COLUMNS, *(column for row in rows for column in row), "error"]))
    write_csv(
        path, columns, rows + [{"case": name, "status": "failed", "error": why} for name, why in failures.items()]
    )


def _row(folder: Path) -> dict[str, Any]:
    record = read_record(folder / RECORD)
    row = {"case": folder.name, "status": "ok"} | {name: round(record[name], 4) for name in _FIRST_COLUMNS[2:]}
    for name, found in record["classes"].items():
        for measurement in _MEASUREMENTS:
            each = found[measurement]
            values = (
                [round(value, 2) for value in (each["median"], *each["interval"])] if each["interval"] else [None] * 3
            )
            for suffix, value in zip(("", "_low", "_high", "_calibrated"), (*values, each["calibrated"]), strict=True):
                row[f"{name}_{measurement}{suffix}"] = value
    return row | {f"{measurement}_unit": found[measurement]["unit"] for measurement in _MEASUREMENTS}
