"""CSV files as spreadsheets save them: a data set, or the points of a cohort."""

import csv
import difflib
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from monai_phiseg.data.cases import SPLIT_NAMES, Case, DataSet, resolve
from monai_phiseg.errors import InputError
from monai_phiseg.io.formats import image_suffix

_KINDS = {
    "image": r"(image|img|scan|channel)s?(path|file|filename)?\d*|path|file|filename",
    "label": r"(label|mask|seg|segmentation|annotation)s?(path|file|filename)?\w?\d*"
    r"|(rater|reader|expert|annotator)\w?\d+",
    "patient": r"(patient|subject|participant)(id|name|number|no)?",
    "split": r"split|set|subset|partition",
    "case": r"(case|nodule|lesion)(id|name)?|name|id",
    **{axis: rf"(point|ras)?{axis}(mm)?" for axis in "ras"},
}
_ALSO_PATIENT = r"(p|pt|pat|sub|subj|person)id|mrn|(patient|subject|participant)(s|uid|code|key|num|nr|identifier)"
_REMARK = re.compile(r"(#|```).*|(sum|(grand )?total):?", re.IGNORECASE)
MASK_WORDS = re.compile(r"label|mask|seg|rater|reader|expert|annot|(?<![a-z])(gt|roi)(?![a-z])", re.IGNORECASE)
Row = dict[str, list[str]]


def kind_of(name: str) -> str | None:
    """What a column or a key holds, whatever its case, spaces and punctuation."""
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, _plain(name))), None)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def patient_of(fields: dict[str, list], place: str) -> str:
    """A name for it that went unread would let one patient's cases fall into two splits."""
    names = ["patient"] if fields.get("patient") else [n for n in fields if re.fullmatch(_ALSO_PATIENT, _plain(n))]
    for name in () if names else fields.keys() - _KINDS:
        if difflib.get_close_matches(_plain(name).removesuffix("id"), ["patient", "subject"], cutoff=0.85):
            raise InputError(f"{place}: '{name}' looks like the patient; call it patient, or something else entirely")
    return next((str(value).strip() for name in names for value in fields[name]), "")


def claim_masks(fields: dict[str, list], place: str) -> None:
    """Add to `label` the files under other names, such as mask_ann. No listed image file may go unread."""
    for name in [name for name in fields if name not in _KINDS]:
        if any(
            isinstance(value, str) and (image_suffix(Path(value)) or value.endswith(".dcm")) for value in fields[name]
        ):
            if not MASK_WORDS.search(name):
                raise InputError(f"{place}: '{name}' lists an image file; call it image or label, or remove it")
            fields.setdefault("label", []).extend(fields.pop(name))


def read_rows(path: Path, needed: list[set[str]], example: str) -> Iterator[tuple[str, Row]]:
    """Each row's place, for messages, and its filled cells by kind. The header has one kind of each set in `needed`."""
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
        if any("\0" in line for line in lines):
            raise UnicodeError("NUL is valid UTF-8, but no text")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from error
    except UnicodeError as error:
        raise InputError(f"{path}: it is not UTF-8 text; save it as 'CSV UTF-8'") from error
    try:
        for start, delimiter in itertools.product(range(min(len(lines), 50)), ",;\t|"):
            reader = csv.reader([*lines[start:], "\n", "\n"], delimiter=delimiter, skipinitialspace=True)
            header = [cell.strip() for cell in next(csv.reader([lines[start]], delimiter=delimiter))]
            kinds = [kind_of(cell) for cell in header]
            if len(header) > 1 and all(options & set(kinds) for options in needed):
                break
        else:
            raise InputError(f"{path}: no row names the columns; begin with a header such as '{example}'")
        for kind in ("patient", "split", "r", "a", "s"):
            if kinds.count(kind) > 1:
                raise InputError(f"{path}: {kinds.count(kind)} columns give '{kind}'; keep one")
        for cells in reader:
            cells, place = [cell.strip() for cell in cells], f"{path}, line {start + reader.line_num}"
            filled = [cell for cell in cells if cell]
            runs_on = any(kind and "\n" in cell for kind, cell in zip(kinds, cells, strict=False))
            if runs_on or (filled and start + reader.line_num == len(lines) + 2):  # past the two lines added above
                raise InputError(
                    f"{place}: a cell runs over several lines; remove its line break, or close its quotation mark"
                )
            if (
                not filled
                or cells == header
                or (_REMARK.fullmatch(filled[0]) and (len(filled) == 1 or filled[0][0] != "#"))
            ):
                continue
            if any(cells[len(header) :]):
                raise InputError(f"{place}: it has more cells than the header; quote a cell that holds '{delimiter}'")
            row: Row = {}
            for name, held, cell in zip(header, kinds, cells, strict=False):
                if cell:
                    row.setdefault(held or name, []).append(cell)
            yield place, row
    except csv.Error as error:
        raise InputError(f"{path}: it is not a valid CSV file ({error}); save it as 'CSV UTF-8'") from error


def parse_point(values: list, place: str) -> tuple[float, ...]:
    """Three coordinates in mm, from numbers or from text with a decimal point or comma."""
    point = []
    for value in values:
        text = unicodedata.normalize("NFKC", str(value)).strip().removesuffix("mm").replace("−", "-")
        text = re.sub(r"^([-+]?\d)([ ,.'])(\d{3}(?!\2)[.,])", r"\1\3", text)  # a thousands separator before another
        if re.fullmatch(r"[-+]?[1-9],\d{3}", text):
            raise InputError(
                f"{place}: '{value}' could hold a decimal comma or a thousands separator; use a decimal point"
            )
        try:
            point.append(float(text.replace(",", ".")))
        except ValueError:
            point.append(math.nan)
    if len(point) != 3 or not all(map(math.isfinite, point)):
        raise InputError(f"{place}: the point {values} is not three numbers; give R, A and S in mm")
    return tuple(point)


def _point_of(row: Row, place: str) -> tuple[float, ...]:
    return parse_point([row.get(axis, [""])[0] for axis in "ras"], place)


def read_points(path: Path) -> list[tuple[Path, tuple[float, ...]]]:
    """The scans and points of a cohort. A scan is a file or a DICOM folder, relative to the table."""
    found = []
    for place, row in read_rows(path, [{"case", "image"}, {"r"}, {"a"}, {"s"}], "case,r,a,s"):
        if not (scan := row.get("image") or row.get("case")):
            raise InputError(f"{place}: it names no case; give the scan's path")
        found.append((resolve(scan[0], path.parent), _point_of(row, place)))
    if not found:
        raise InputError(f"{path}: it has no row below its header; add one per case")
    return list(dict.fromkeys(found))


def read_table(path: Path) -> DataSet:
    """A data set with one row per case, or one per mask. Rows with the same image and point are one case."""
    cases: dict[tuple, Case] = {}
    for place, row in read_rows(path, [{"image"}], "image,label,patient"):
        claim_masks(row, place)
        if "image" not in row or "label" not in row:
            raise InputError(f"{place}: it lacks an image or a mask; fill in both, or remove the row")
        split = row.get("split", [""])[0]
        if split and split.lower() not in SPLIT_NAMES:
            raise InputError(f"{place}: the split is '{split}'; use training, validation or test")
        images, labels = (tuple(resolve(cell, path.parent) for cell in row[kind]) for kind in ("image", "label"))
        case = Case(
            images,
            labels,
            patient=patient_of(row, place),
            split=SPLIT_NAMES.get(split.lower(), ""),
            point=_point_of(row, place) if row.keys() & set("ras") else None,
        )
        earlier = cases.setdefault((case.images, case.point), case)
        if len({case.patient, earlier.patient} - {""}) > 1 or len({case.split, earlier.split} - {""}) > 1:
            raise InputError(
                f"{place}: an earlier row gives {case.images[0].name} another patient or split; make them agree"
            )
        cases[case.images, case.point] = replace(
            earlier,
            labels=tuple(dict.fromkeys(earlier.labels + case.labels)),
            patient=earlier.patient or case.patient,
            split=earlier.split or case.split,
        )
    unnamed = [case.images[0].name for case in cases.values() if not case.patient]
    if 0 < len(unnamed) < len(cases):  # as merged cells are saved, so they may be a named patient's
        raise InputError(f"{path}: {len(unnamed)} case(s), such as {unnamed[0]}, have no patient; fill in every row")
    return DataSet(path, list(cases.values()))
