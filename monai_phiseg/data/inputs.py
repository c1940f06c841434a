"""What to predict on: files, folders, or a table of points."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from monai.utils import ensure_tuple

from monai_phiseg.data.cases import stem
from monai_phiseg.data.tables import parse_point, read_points
from monai_phiseg.errors import InputError
from monai_phiseg.io import PathLike, Scan, find_scans
from monai_phiseg.io.discovery import unique_names


def find_inputs(
    inputs: PathLike | Sequence[PathLike] | None,
    point: str | Sequence[float] | None = None,
    series: str | int | None = None,
    channels: int = 1,
    output_dir: PathLike | None = None,
) -> list[dict[str, Any]]:
    """One `{"name", "image", "point"}` per case. A CSV file among the inputs lists scans with a point each.

    Earlier results in `output_dir` are not inputs. For a model with several `channels`, files that are named as in
    nnU-Net (case_0000, case_0001, ...) are the channels of one case.
    """
    if inputs is None:
        return []
    if point is not None:
        point = parse_point(point.split(",") if isinstance(point, str) else list(ensure_tuple(point)), "the point")
    paths = [Path(str(path)) for path in ensure_tuple(inputs)]
    if not paths:
        raise InputError("the list of scans is empty; name a scan, a folder of scans or a CSV file of points")
    tables = [path for path in paths if path.suffix.lower() in (".csv", ".tsv") and not path.is_dir()]
    if tables and point is not None:
        raise InputError(f"{tables[0]}: it gives each case's point; leave the other point out")
    found: list[tuple[Scan, Any]] = []
    if scans := [path for path in paths if path not in tables]:
        found = [(scan, point) for scan in find_scans(scans, series) if not _is_result(scan, scans, output_dir)]
    rows = [(scan, at) for table in tables for path, at in read_points(table) for scan in _listed(path, series)]
    if rows:
        distinct = list(dict.fromkeys(scan for scan, _ in found + rows))
        named = dict(zip(distinct, unique_names(distinct), strict=True))
        found = [(named[scan], at) for scan, at in found + rows]
    if not found:
        raise InputError(f"{paths[0]}: it holds earlier results and no other image; name the scans")

    cases = list(_join_channels(list(dict.fromkeys(found)), channels))
    uses = Counter(case["name"] for case in cases)
    for case in (case for case in cases if uses[case["name"]] > 1):
        case["name"] += f"_at_{'_'.join(f'{x:g}' for x in case['point'] or ())}"
    return cases


def _join_channels(found: list[tuple[Scan, Any]], channels: int) -> Iterator[dict[str, Any]]:
    """Files are channels only if they are numbered as exactly the model's are. Cases can be numbered alike."""
    groups: dict[tuple[str, Any], list[Scan]] = defaultdict(list)
    for scan, at in found:
        groups[re.sub(r"_000\d$", "", scan.name), at].append(scan)
    for (name, at), scans in groups.items():
        paths = sorted(scan.path for scan in scans)
        if channels > 1 and [stem(path)[-5:] for path in paths] == [f"_{index:04}" for index in range(channels)]:
            yield {"name": name, "image": paths, "point": at}
        else:
            yield from ({"name": scan.name, "image": scan, "point": at} for scan in scans)


def _listed(path: Path, series: str | int | None) -> list[Scan]:
    """A row's scans. One that cannot be found fails when it is read, and leaves the other rows alone."""
    try:
        return find_scans(path, series if path.is_dir() else None)
    except InputError:
        return [Scan(stem(path), path, (path,), None if series is None else str(series))]


def _is_result(scan: Scan, inputs: list[Path], output_dir: PathLike | None) -> bool:
    folder = scan.path.parent
    in_output = output_dir is not None and folder.resolve().parent == Path(str(output_dir)).resolve()
    return in_output and scan.path not in inputs and (folder / "measurements.json").exists()
