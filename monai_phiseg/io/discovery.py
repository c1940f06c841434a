"""Expand files and folders into the cases of a batch."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from monai_phiseg.errors import InputError
from monai_phiseg.io.dicom_series import Series, group_series, list_series
from monai_phiseg.io.formats import image_suffix
from monai_phiseg.io.guards import blame, no_image, refusal

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Scan:
    """One case: an image file or a DICOM series.

    Attributes:
        name: unique in its batch, and safe as a folder name.
        path: the file, or the folder that holds the series.
        files: every file of the case.
        series: the UID of a DICOM series that has one. It can hold a date, so keep it out of reports.
    """

    name: str
    path: Path
    files: tuple[Path, ...] = field(repr=False)
    series: str | None = field(default=None, repr=False)


def find_scans(paths: PathLike | Iterable[PathLike], series: str | int | None = None) -> list[Scan]:
    """Each image file and each DICOM series in `paths`, searching folders recursively.

    `series` keeps only the DICOM series with that number, UID or description; image files are kept regardless.
    A damaged file is listed with its case, and fails when that case is read.
    """
    roots = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not roots:
        raise InputError("No input was given; name an image file or a folder.")
    found: list[tuple[Scan, Series | None]] = []
    loose = []
    for root in roots:
        files = files_under(root)
        if not root.is_dir():
            loose += files
        elif scans := list(_scans(files, root)):
            found += scans
        else:
            raise no_image(root)
    found += _named_files(list(dict.fromkeys(loose)))

    found = _without_repeats(found)
    named = zip(unique_names([scan for scan, _ in found]), (source for _, source in found), strict=True)
    if series is None:
        return [scan for scan, _ in named]
    available = [source for _, source in found if source]
    if not any(source.matches(series) for source in available):
        fix = f"pick one of {list_series(available)}" if available else "leave `series` out, as there is no DICOM"
        raise refusal(roots[0], f"no series matches {series!r}", fix)
    return [scan for scan, source in named if source is None or source.matches(series)]


def files_under(root: Path) -> list[Path]:
    """`root` if it is a file, else the files below it, sorted, without hidden ones. Links are followed once."""

    def fail(error: OSError) -> None:
        if Path(error.filename).name not in ("lost+found", "System Volume Information"):
            with blame(Path(error.filename)):
                raise error

    with blame(root):
        root.stat()
        if root.is_file():
            return [root]
    files, visited = [], set()
    for folder, folders, names in os.walk(root, onerror=fail, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        files += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
    return [file for file in files if file.is_file() or not file.exists()]  # a dead link fails its case; a pipe hangs


def _named_files(files: list[Path]) -> list[tuple[Scan, Series | None]]:
    """The cases among files that were named one by one, taken together so that `series/*` gives one series.

    A file that is no image is a case that fails when read, unless it is clutter beside a series.
    """
    found = list(_scans(files, None))
    claimed = {file for scan, _ in found for file in scan.files}
    dicom_folders = {file.parent for scan, source in found if source for file in scan.files}
    strays = [file for file in files if file not in claimed and file.parent not in dicom_folders]
    if not found and strays:
        raise no_image(strays[0])
    return [*found, *((Scan(file.stem, file, (file,)), None) for file in strays)]


def _scans(files: list[Path], root: Path | None) -> Iterator[tuple[Scan, Series | None]]:
    """The cases among `files`, named by their paths below `root`."""

    def name(path: Path) -> str:
        parts = path.relative_to(root).parts if root and path != root else [_absolute(path).name]
        joined = "_".join(parts)
        suffix = image_suffix(path) or (".dcm" if joined.lower().endswith(".dcm") else "")
        return joined[: len(joined) - len(suffix)]

    for file in files:
        if image_suffix(file):
            yield Scan(name(file), file, (file,)), None
    dicom = group_series(file for file in files if not image_suffix(file))
    members = [(*series.files, *series.broken) for series in dicom]
    folders = [Path(os.path.commonpath([(f if root else _absolute(f)).parent for f in group])) for group in members]
    sharing = Counter(folders)
    for series, group, folder in zip(dicom, members, folders, strict=True):
        if len(group) == 1 and (root is None or sharing[folder] > 1):
            yield Scan(name(group[0]), group[0], group, series.uid or None), series
        else:
            number = f"_series{series.number}" if sharing[folder] > 1 else ""
            yield Scan(name(folder) + number, folder, group, series.uid or None), series


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))  # not resolved: a link is named as the user named it


def _without_repeats(found: list[tuple[Scan, Series | None]]) -> list[tuple[Scan, Series | None]]:
    """Drop a case that overlapping inputs reach twice."""
    unique: dict[tuple[Path, int], tuple[Scan, Series | None]] = {}
    for scan, source in found:
        unique.setdefault((_absolute(scan.files[0]), len(scan.files)), (scan, source))
    return list(unique.values())


def _safe(name: str) -> str:
    name = re.sub(r"[^\w.-]+", "_", name).encode()[-150:].decode(errors="ignore").strip("._-") or "scan"
    return f"scan_{name}" if re.fullmatch(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name) else name


def unique_names(scans: list[Scan]) -> list[Scan]:
    """Tell equal names apart by the folders that differ, then by a count. Neither depends on the inputs' order."""
    names = [_safe(scan.name) for scan in scans]
    clashes: dict[str, list[int]] = {}
    for k in sorted(range(len(scans)), key=lambda k: _absolute(scans[k].files[0])):
        clashes.setdefault(names[k].casefold(), []).append(k)
    taken = {name for name, group in clashes.items() if len(group) == 1}
    for group in (group for group in clashes.values() if len(group) > 1):
        parents = [_absolute(scans[k].path).parent for k in group]
        common = os.path.commonpath(parents)
        for k, parent in zip(group, parents, strict=True):
            names[k] = base = _safe("_".join([*parent.relative_to(common).parts, names[k]]))
            count = 1
            while names[k].casefold() in taken:
                count += 1
                names[k] = f"{base}_{count}"
            taken.add(names[k].casefold())
    return [replace(scan, name=name) for scan, name in zip(scans, names, strict=True)]
