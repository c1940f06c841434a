"""Read a scan of any format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_phiseg.io.dicom import read_dicom
from monai_phiseg.io.discovery import PathLike, Scan, files_under
from monai_phiseg.io.formats import READERS, image_suffix
from monai_phiseg.io.guards import blame, refusal
from monai_phiseg.io.volume import ANY_CHANNELS, Volume, check_affine, check_channels, finite_values


def read_scan(source: Scan | PathLike, channels: int | None = None, series: str | int | None = None) -> Volume:
    """Read an image file, a DICOM file or folder, or a case from `find_scans`.

    Args:
        source: what to read.
        channels: the number of channels that the file must have. If given, the array is [C, X, Y, Z], else [X, Y, Z].
        series: the number, UID or description of the series to read from a folder that holds several.

    Raises:
        InputError: for any file that cannot be read, or whose geometry is in doubt.
    """
    path = source.path if isinstance(source, Scan) else Path(source)
    with blame(path):
        if (suffix := image_suffix(path)) and not path.is_dir():
            if series is not None:
                raise refusal(path, "it is not DICOM, so it has no series", "leave `series` out")
            volume = READERS[suffix](path, channels)
        elif isinstance(source, Scan):
            volume = read_dicom(path, source.files, channels, source.series if series is None else series)
        else:
            files = files_under(path)
            if files and all(map(image_suffix, files)):
                raise refusal(path, "it is a folder of image files, not a DICOM series", "name one of the files")
            volume = read_dicom(path, files, channels, series)
        check_affine(path, volume.affine)
        volume.array = finite_values(path, volume.array if channels is not None else volume.array[0])
    return volume


def read_channels(
    sources: Scan | PathLike | Sequence[PathLike], channels: int | None, series: str | int | None = None
) -> Volume:
    """Like `read_scan`, but also takes a list with one file per channel, all on one grid."""
    if isinstance(sources, str) or not isinstance(sources, Sequence):
        return read_scan(sources, channels, series)
    if len(sources) == 1:
        return read_scan(sources[0], channels, series)
    first, *others = (read_scan(path, None, series) for path in sources)
    check_channels(first.path, len(sources), channels or ANY_CHANNELS, "the first of a list of files")
    for other in others:
        if other.shape != first.shape or not np.allclose(other.affine, first.affine, rtol=0, atol=1e-3):
            raise refusal(other.path, f"its grid differs from that of {first.path}", "resample it to that grid")
    first.array = np.stack([volume.array for volume in (first, *others)])
    return first
