"""Read scans at their true patient position, and write results that lie on them."""

from monai_phiseg.io.atomic import atomic_path
from monai_phiseg.io.discovery import Scan, find_scans
from monai_phiseg.io.monai_reader import VolumeReader, read_volume
from monai_phiseg.io.reading import read_scan
from monai_phiseg.io.seg import write_seg
from monai_phiseg.io.volume import MAX_VOXELS, Volume
from monai_phiseg.io.writing import write_image

__all__ = [
    "MAX_VOXELS",
    "Scan",
    "Volume",
    "VolumeReader",
    "atomic_path",
    "find_scans",
    "read_scan",
    "read_volume",
    "write_image",
    "write_seg",
]
