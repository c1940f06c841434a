"""Sort files into DICOM series, leaving out whatever is not a scan."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pydicom
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from monai_phiseg.io.guards import quiet

_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_LOCALIZER = re.compile(r"^\W*(locali[sz]er|scout|topogram|surview)", re.IGNORECASE)


@dataclass
class Series:
    """The files of one series. `broken` lists those that seem to belong to it but cannot be read."""

    uid: str = field(default="", repr=False)
    number: str = ""
    description: str = ""
    files: list[Path] = field(default_factory=list)
    broken: list[Path] = field(default_factory=list)

    def matches(self, selector: str | int) -> bool:
        """Whether `selector` is this series' number, UID or description (in any case)."""
        wanted = str(selector).strip().casefold()
        return bool(wanted) and wanted in (self.number, self.uid, self.description.casefold())


def list_series(found: Sequence[Series]) -> str:
    """Series for a message. UIDs are left out, because many hold a date."""
    shown = [f'{s.number or "unnumbered"} "{s.description}" ({len(s.files)} files)' for s in found[:12]]
    return ", ".join(shown) + (", ..." if len(found) > len(shown) else "")


def group_series(files: Iterable[Path], headers: dict[Path, pydicom.Dataset] | None = None) -> list[Series]:
    """The series among `files`. Their headers are stored in `headers` if it is given, and dropped otherwise."""
    found: dict[object, Series] = {}
    owners: dict[Path, Series | None] = {}
    broken, unknown = [], []
    with quiet():
        for path in files:
            try:
                header = _read_header(path)
                if header is None:
                    unknown.append(path)
                elif not _is_scan(header):
                    owners[path] = None
                else:
                    uid, number, description = (
                        str(header.get(keyword) or "").strip()
                        for keyword in ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription")
                    )
                    number = str(int(number)) if number.isdecimal() else ""
                    series = found.setdefault(uid or (path.parent, number), Series(uid, number, description))
                    series.files.append(path)
                    owners[path] = series
                    if headers is not None:
                        headers[path] = header
            except Exception:
                broken.append(path)

    patterns = {_pattern(path) for path in owners if _pattern(path) != path}
    broken += [path for path in unknown if path.suffix.lower() in _DICOM_SUFFIXES or _pattern(path) in patterns]
    return [*found.values(), *_assign_broken(broken, owners)]


def _read_header(path: Path) -> pydicom.Dataset | None:
    """The header, with the pixels left on disk; None for a file that is not DICOM."""
    with path.open("rb") as file:
        start = file.read(132)
    has_preamble = start[128:] == b"DICM"
    if not has_preamble and not (start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00"):
        return None
    header = pydicom.dcmread(path, defer_size=2048, force=True)
    if not has_preamble and "SOPClassUID" not in header:
        return None
    if "TransferSyntaxUID" not in header.file_meta:
        implicit = header.original_encoding[0]
        header.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    if len(header) == 0:  # what pydicom returns when compressed pixel data is cut short
        return pydicom.dcmread(path, stop_before_pixels=True, force=True)
    return header


def _is_scan(header: pydicom.Dataset) -> bool:
    """False for reports, segmentations, directories, localizers and screenshots. Raises for an image cut short."""
    classes = header.file_meta.get("MediaStorageSOPClassUID"), header.get("SOPClassUID")  # one may be damaged
    kind = " ".join(UID(each).name for each in classes if each)
    is_image = "Image Storage" in kind
    if "Storage" in kind and not is_image:
        return False
    if "PixelData" not in header:
        if not is_image and "SOPClassUID" in header:
            return False
        if "SeriesNumber" not in header or "Secondary Capture" in kind:  # too little is left to tell its series
            raise EOFError
    if "LOCALIZER" in (header.get("ImageType") or ()) or _LOCALIZER.match(str(header.get("SeriesDescription", ""))):
        return False
    has_position = "ImagePositionPatient" in header or "PerFrameFunctionalGroupsSequence" in header
    return "Secondary Capture" not in kind or (has_position and header.get("SamplesPerPixel", 1) == 1)


def _pattern(path: Path) -> Path:
    return path.with_name(re.sub(r"\d+", "#", path.name))


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)


def _assign_broken(broken: list[Path], owners: dict[Path, Series | None]) -> list[Series]:
    """Charge each unreadable file to the series of the files next to it by name, since it may be their end slice.

    Returns one series for each folder that holds nothing but unreadable files.
    """
    if not broken:
        return []
    kin: dict[Path, list[Path]] = defaultdict(list)  # by folder, and by pattern of name within it
    for path in sorted(owners, key=_natural):
        if owners[path] is not None:
            kin[path.parent].append(path)
            kin[_pattern(path)].append(path)
    orphans: dict[Path, Series] = defaultdict(Series)
    for path in broken:
        siblings = kin[_pattern(path)] or kin[path.parent]
        at = bisect.bisect(siblings, _natural(path), key=_natural)
        for series in [owners[sibling] for sibling in siblings[max(at - 1, 0) : at + 1]] or [orphans[path.parent]]:
            if series is not None and path not in series.broken:
                series.broken.append(path)
    return list(orphans.values())
