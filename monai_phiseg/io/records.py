"""Results as JSON and CSV, written whole or not at all."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_phiseg.errors import InputError
from monai_phiseg.io.atomic import atomic_path

FORMAT_VERSION = 1


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")


def as_json(record: Any) -> Any:
    """Plain lists and numbers, with None for NaN and infinity, which JSON lacks."""
    text = json.dumps(record, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    return json.loads(text, parse_constant=lambda _: None)


def write_json(path: Path, record: Any) -> None:
    write_text(path, json.dumps(as_json(record), indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: it is not valid JSON ({error}); correct it, and save it as UTF-8") from error


def read_record(path: Path, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    """A JSON file that this package wrote."""
    record = read_json(path)
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        raise InputError(f"{path}: monai-phiseg did not write it; check the path")
    if record["format_version"] > newest:
        raise InputError(f"{path}: its format {record['format_version']} is from a later release; upgrade monai-phiseg")
    return record


def refuse_other_result(folder: Path, files: Sequence[str], wanted: dict[str, Any], overwrite: bool) -> None:
    """Any of `files` may be replaced only if asked, or if the last, a JSON file, already holds what is `wanted`."""
    earlier = [folder / name for name in files if (folder / name).exists()]
    if earlier and not overwrite:
        record = read_json(earlier[-1]) if earlier[-1].name == files[-1] else None
        if not isinstance(record, dict) or not as_json(wanted).items() <= record.items():
            raise other_settings(earlier[-1])


def other_settings(path: Path) -> InputError:
    return InputError(f"{path}: it was made with other settings or data; choose another folder, or pass --overwrite")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    with atomic_path(path) as temporary, temporary.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.DictWriter(file, columns)
        writer.writerow({column: _as_cell(column) for column in columns})
        for row in rows:
            writer.writerow({column: _as_cell(value) for column, value in as_json(row).items()})


def _as_cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value
