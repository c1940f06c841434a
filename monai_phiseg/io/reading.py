"""Read a scan of any format."""

from pathlib import Path

from monai_phiseg.io.dicom import read_dicom
from monai_phiseg.io.discovery import PathLike, Scan, files_under
from monai_phiseg.io.formats import READERS, image_suffix
from monai_phiseg.io.guards import blame, refusal
from monai_phiseg.io.volume import Volume, check_affine, finite_values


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
