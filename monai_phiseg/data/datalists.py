"""MONAI's Decathlon JSON, with a list of files wherever there are several channels or raters."""

from pathlib import Path
from typing import Any

from monai_phiseg.data.cases import SPLIT_NAMES, Case, DataSet, resolve
from monai_phiseg.data.tables import claim_masks, kind_of, parse_point, patient_of
from monai_phiseg.errors import InputError
from monai_phiseg.io.records import read_json
from monai_phiseg.io.volume import dicom_modality


def read_datalist(path: Path, root: Path | None = None) -> DataSet:
    """Paths in it are relative to `root`, by default its own folder."""
    return parse_datalist(read_json(path), path, root or path.parent)


def parse_datalist(content: Any, source: Path, root: Path) -> DataSet:
    content = {"training": content} if isinstance(content, list) else content
    if not isinstance(content, dict):
        raise InputError(f'{source}: it is no datalist; write {{"training": [{{"image": ..., "label": ...}}]}}')
    cases = []
    for key, entries in content.items():
        split = SPLIT_NAMES.get(key.strip().lower())
        if split is None:
            if isinstance(entries, list) and any(isinstance(entry, dict) and "image" in entry for entry in entries):
                raise InputError(f"{source}: '{key}' is no split; use training, validation or test")
            continue
        if not isinstance(entries, list):
            raise InputError(f"{source}: '{key}' is not a list of cases; write it as [{{...}}, ...]")
        fields = [_fields(entry) for entry in entries]
        if split != "test" or any("label" in each for each in fields):  # the Decathlon's test sets have no masks
            cases += [_case(each, split, root, f"{source}, {key} case {n}") for n, each in enumerate(fields, start=1)]
    return DataSet(source, cases, *declarations(content), lists_raters=True)


def declarations(content: dict[str, Any]) -> tuple[dict[int, str], str | None]:
    """The class names and the modality in a Decathlon or nnU-Net `dataset.json`."""
    names = {}
    labels = content.get("labels")
    for key, value in labels.items() if isinstance(labels, dict) else ():
        if isinstance(value, int):
            names[value] = key
        elif key.isdecimal():
            names[int(key)] = str(value)
    given = content.get("modality") or content.get("channel_names") or {}
    kinds = {str(kind).upper() for kind in (given.values() if isinstance(given, dict) else [given])}
    modality = dicom_modality(kinds.pop()) if len(kinds) == 1 else None
    return names, modality if modality in ("CT", "MR") else None


def _fields(entry: Any) -> dict[str, list]:
    fields: dict[str, list] = {}
    for key, value in entry.items() if isinstance(entry, dict) else ():
        if value is not None and value != "":
            fields.setdefault(kind_of(key) or key.lower(), []).extend(value if isinstance(value, list) else [value])
    return fields


def _case(fields: dict[str, list], split: str, root: Path, place: str) -> Case:
    def paths(kind: str) -> tuple[Path, ...]:
        if not fields.get(kind) or not all(isinstance(path, str) and "\0" not in path for path in fields[kind]):
            raise InputError(f"{place}: it has no valid '{kind}'; give a file, or a list of files")
        return tuple(resolve(path, root) for path in fields[kind])

    claim_masks(fields, place)
    point = parse_point(fields["point"], place) if "point" in fields else None
    return Case(paths("image"), paths("label"), patient_of(fields, place), split, point)
