"""Data sets that are only folders, and the one way in for every form."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from monai_phiseg.data.cases import SPLIT_NAMES, Case, DataSet, stem
from monai_phiseg.data.datalists import declarations, read_datalist
from monai_phiseg.data.tables import MASK_WORDS, read_table
from monai_phiseg.errors import InputError
from monai_phiseg.io import PathLike, find_scans, is_seg
from monai_phiseg.io.discovery import files_under
from monai_phiseg.io.formats import image_suffix
from monai_phiseg.io.records import read_json

_IMAGE = re.compile(r"(?<![a-z])(image|img|imaging|scan)(?![a-z])", re.IGNORECASE)


def load_dataset(source: PathLike, root: PathLike | None = None) -> DataSet:
    """From a datalist, a CSV file or a folder. `root` replaces a datalist's own folder as the base of its paths."""
    path = Path(source)
    if not path.is_dir():
        if path.suffix.lower() in (".csv", ".tsv", ".txt"):
            return read_table(path)
        return read_datalist(path, Path(root) if root else None)
    if (path / "datalist.json").is_file():
        return read_datalist(path / "datalist.json")
    description = read_json(path / "dataset.json") if (path / "dataset.json").is_file() else {}
    return DataSet(path, list(_cases(path, "")), *declarations(description if isinstance(description, dict) else {}))


def _subfolders(folder: Path) -> dict[str, Path]:
    entries = sorted(folder.iterdir())
    return {sub.name: sub for sub in entries if sub.is_dir() and not sub.name.startswith((".", "__"))}


def _cases(folder: Path, split: str) -> Iterator[Case]:
    subfolders = _subfolders(folder)
    lower = {name.lower(): sub for name, sub in subfolders.items()}
    pairs = [
        (lower[f"images{suffix}"], lower[f"{kind}{suffix}"], "test" if suffix == "ts" else split)
        for suffix in ("", "tr", "ts")
        for kind in ("labels", "masks")
        if f"images{suffix}" in lower and f"{kind}{suffix}" in lower
    ]
    for images, labels, part in pairs:
        yield from _paired(images, labels, part)
    for name, sub in () if pairs else subfolders.items():
        if not split and name.lower() in SPLIT_NAMES:
            yield from _cases(sub, SPLIT_NAMES[name.lower()])
        else:
            yield from _case_folders(sub, name, split)


def _paired(images: Path, labels: Path, split: str) -> Iterator[Case]:
    """Files of the same name. nnU-Net adds _0000 per channel; a mask may add _anything, or lie in a rater's folder."""
    masks = {file: _beginnings(stem(file)) for file in files_under(labels) if image_suffix(file) or is_seg(file)}
    mask_names = {name for names in masks.values() for name in names}
    channels = defaultdict(list)
    for image in [file for file in files_under(images) if image_suffix(file)] or _subfolders(images).values():
        channels[stem(image) if stem(image) in mask_names else re.sub(r"_000\d$", "", stem(image))].append(image)
    raters = defaultdict(list)
    for mask, names in masks.items():
        name = next((name for name in names if name in channels), "")
        if not name:
            raise InputError(f"{mask}: no image in {images} has its name; add the image, or remove the mask")
        raters[name].append(mask)
    for name, files in channels.items():
        if len({stem(file) for file in files}) < len(files):
            raise InputError(f"{files[0]}: another image in {images} has the same name; rename one, or use a CSV file")
        yield Case(tuple(files), tuple(raters[name]), split=split, name=name)


def _beginnings(name: str) -> list[str]:
    """The images that a mask of this name could belong to, the longest first."""
    name = name.removesuffix(".dcm")
    return [name, *(name[:end] for end in range(len(name) - 1, 0, -1) if name[end] in "_-")]


def _case_folders(folder: Path, patient: str, split: str) -> Iterator[Case]:
    """A folder with an image and its masks is a case. Any other is searched for such folders, all of one patient."""
    files = files_under(folder)
    named = [file for file in files if image_suffix(file)]
    segs = [file for file in files if is_seg(file)]
    masks = [
        file for file in named + segs if file.parent == folder or MASK_WORDS.search(file.relative_to(folder).parts[0])
    ]
    if len(masks) < len(named + segs) and not any(file.parent == folder for file in masks) and len(segs) != 1:
        for sub in _subfolders(folder).values():
            yield from _case_folders(sub, patient, split)
        return
    if not named and not segs:
        return
    unmarked = [file for file in named if not MASK_WORDS.search(str(file.relative_to(folder)))]
    images = [file for file in unmarked if _IMAGE.search(stem(file))] or [f for f in unmarked if stem(f) == folder.name]
    others = [file for file in files if not image_suffix(file) and file not in segs]
    if not images and (series := _series(others)):
        images = series
    elif not images and len(unmarked) < len(named + segs):
        images = unmarked
    if not images:
        raise InputError(
            f"{folder}: it is not clear which file is the image; name it image.*, or list the cases in a CSV file"
        )
    yield Case(tuple(images), tuple(file for file in named + segs if file not in images), patient, split)


def _series(files: list[Path]) -> list[Path]:
    """The folder or file of the DICOM series among `files`, if there is one."""
    try:
        return list(dict.fromkeys(scan.path for scan in find_scans(files) if scan.series))
    except InputError:
        return []
