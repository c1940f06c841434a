"""Read NRRD and MetaImage, on SimpleITK."""

import glob
import math
import os
import re
from pathlib import Path

import numpy as np

from monai_phiseg.io.guards import damaged, native_errors
from monai_phiseg.io.volume import LPS_TO_RAS, Volume, check_channels, check_size

_MM_PER_UNIT = {b"m": 1000.0, b"cm": 10.0, b"um": 1e-3, b"micron": 1e-3, b"microns": 1e-3, b"nm": 1e-6}


def read_itk(path: Path, channels: int | None) -> Volume:
    """Read a .nrrd, .nhdr, .mha or .mhd file as [C, X, Y, Z]."""
    import SimpleITK as sitk

    head, reader = _head(path), sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if head.startswith(b"NRRD") else "MetaImageIO")
    reader.SetFileName(str(path).encode().decode())  # a name that is not Unicode must fail here, not in C++
    with native_errors() as printed:
        reader.ReadImageInformation()
        size, components = reader.GetSize(), reader.GetNumberOfComponents()
        check_size(path, (*size, components) if components > 1 else size)
        check_channels(path, math.prod(size[3:]) * components, channels)
        image = reader.Execute()
    if re.search(rb"failed|not read completely", printed):  # MetaImage only prints some of its failures
        raise damaged(path)

    array = sitk.GetArrayFromImage(image).reshape(-1, *(*size, 1)[2::-1], components)
    array = array.transpose(0, 4, 3, 2, 1)
    dims, spatial = len(size), min(len(size), 3)
    affine = np.eye(4)
    axes = np.reshape(image.GetDirection(), (dims, dims)) * image.GetSpacing()
    affine[:spatial, :spatial] = axes[:spatial, :spatial]
    affine[:spatial, 3] = image.GetOrigin()[:spatial]
    if unit := re.search(rb'^space units: *"(\w+)"', head, re.MULTILINE):  # ITK ignores this field
        affine[:spatial] *= _MM_PER_UNIT.get(unit[1], 1.0)
    return Volume(array.reshape(-1, *array.shape[2:]), LPS_TO_RAS @ affine, "itk", path=path, flat=dims < 3)


def voxel_files(path: Path) -> list[Path]:
    """The files that a .mhd or .nhdr header names: one, a list, or a numbered pattern. Other images have none."""
    if path.suffix.lower() not in (".mhd", ".nhdr") or not path.is_file():
        return []
    files: list[Path] = []
    for name in os.fsdecode(re.split(rb"ElementDataFile *=|data ?file:", _head(path))[-1]).splitlines():
        pattern = re.sub(r"%\d*d(\S*).*", r"*\1", glob.escape(name.strip()))
        files += [path.parent / each for each in glob.glob(pattern, root_dir=path.parent)]  # noqa: PTH207 (may be absolute)
    return [file for file in files if file.is_file()]


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1 << 16).split(b"\n\n")[0]
