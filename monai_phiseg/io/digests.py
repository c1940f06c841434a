"""Short digests that tell whether settings, files or images are the same as before."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from monai_phiseg.io.discovery import PathLike, files_under
from monai_phiseg.io.itk import voxel_files
from monai_phiseg.io.records import as_json
from monai_phiseg.io.volume import Volume


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(as_json(value), sort_keys=True).encode()).hexdigest()[:16]


def content_digest(paths: Iterable[PathLike]) -> str:
    """Of the bytes of files, and of the files in folders. It survives moving, renaming and so swapping them."""
    return digest(_hashes(paths))


def image_hashes(paths: Iterable[Path]) -> list[str]:
    """One for each file that these images are stored in, whatever their names and order."""
    return _hashes(file for path in paths for file in (path, *voxel_files(path)))


def voxel_digest(volume: Volume) -> str:
    """Of the values of [C, X, Y, Z], whatever their format and the order of axes and channels. Empty if it is blank."""
    if volume.array.min() == volume.array.max():
        return ""
    upright = nib.orientations.ornt_transform(nib.io_orientation(volume.affine), nib.orientations.axcodes2ornt("LPS"))
    channels = (np.ascontiguousarray(nib.apply_orientation(each, upright).T, np.float32) for each in volume.array)
    return digest(sorted({hashlib.sha256(each.data).hexdigest() for each in channels}))


def stamp_digest(paths: Iterable[PathLike]) -> str:
    """Of the names, sizes and modification times of files. It is quick, and changes when they do."""
    files = [file for path in paths for file in files_under(Path(path))]
    return digest([(file.absolute(), file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def _hashes(paths: Iterable[PathLike]) -> list[str]:
    hashes = []
    for file in (file for path in paths for file in files_under(Path(path))):
        with file.open("rb") as stream:
            hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return sorted(hashes)
