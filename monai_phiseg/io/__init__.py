"""Read scans at their true patient position, and write results that lie on them."""

from monai_phiseg.io.atomic import atomic_path
from monai_phiseg.io.discovery import PathLike, Scan, find_scans
from monai_phiseg.io.monai_reader import VolumeReader, as_meta_tensor, read_volume
from monai_phiseg.io.reading import read_channels, read_scan
from monai_phiseg.io.seg import write_seg
from monai_phiseg.io.seg_reading import is_seg, read_seg
from monai_phiseg.io.volume import ANY_CHANNELS, MAX_VOXELS, Volume
from monai_phiseg.io.writing import write_image

__all__ = [
    "ANY_CHANNELS",
    "MAX_VOXELS",
    "PathLike",
    "Scan",
    "Volume",
    "VolumeReader",
    "as_meta_tensor",
    "atomic_path",
    "find_scans",
    "is_seg",
    "read_channels",
    "read_scan",
    "read_seg",
    "read_volume",
    "write_image",
    "write_seg",
]
