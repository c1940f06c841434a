"""Read NIfTI-1 and NIfTI-2."""

import gzip
import io
import logging
import math
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from numpy.lib.recfunctions import structured_to_unstructured

from monai_phiseg.io.guards import damaged, refusal
from monai_phiseg.io.volume import Volume, check_affine, check_channels, check_size

SPACE_UNIT_BITS = 0b111
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres and microns; mm and "unknown" are both taken as mm
_CHUNK = 1 << 22
_SILENT = logging.Logger(__name__, level=logging.CRITICAL + 1)


def read_nifti(path: Path, channels: int | None) -> Volume:
    """Read a .nii or .nii.gz file as [C, X, Y, Z]."""
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        header = _read_header(path, file)
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        check_size(path, shape)
        check_channels(path, math.prod(shape[3:]) * len(dtype.names or "1"), channels)
        affine, notes = _affine(path, header)
        file.seek(max(header.get_data_offset(), header.single_vox_offset))
        array = _read_values(path, file, math.prod(shape), dtype)

    array = array.reshape(-1, *(*shape, 1, 1)[2::-1])
    if dtype.names:  # RGB
        array = np.concatenate(np.moveaxis(structured_to_unstructured(array), -1, 0))
    array = array.astype(array.dtype.newbyteorder("="), copy=False).transpose(0, 3, 2, 1)
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        with np.errstate(over="ignore", invalid="ignore"):
            array = array * np.float32(slope)
            array += np.float32(intercept)
    return Volume(array, affine, "nifti", notes=notes, path=path, nifti_header=header, flat=len(shape) < 3)


def _read_header(path: Path, file: io.BufferedIOBase) -> Nifti1Header:
    start = file.read(4)
    for kind in (Nifti1Header, Nifti2Header):
        if kind.sizeof_hdr in (int.from_bytes(start, "little"), int.from_bytes(start, "big")):
            header = kind(start + file.read(kind.sizeof_hdr - 4), check=False)
            was_placed = bool(header["sform_code"] or header["qform_code"])
            header.check_fix(logger=_SILENT)  # this sets a code that it does not know to 0
            if header["sform_code"] or header["qform_code"] or not was_placed:
                return header
    raise damaged(path)


def _read_values(path: Path, file: io.BufferedIOBase, count: int, dtype: np.dtype) -> np.ndarray:
    """Read in chunks, so that memory is touched only for the bytes that the file really holds."""
    data = np.empty(count * dtype.itemsize, np.uint8)
    for start in range(0, data.size, _CHUNK):
        chunk = data[start : start + _CHUNK]
        if file.readinto(chunk.data) != chunk.size:
            raise damaged(path)
    while file.read(io.DEFAULT_BUFFER_SIZE):  # gzip verifies its checksum at the end of the stream
        pass
    return data.view(dtype)


def _affine(path: Path, header: Nifti1Header) -> tuple[np.ndarray, str]:
    notes = ""
    with np.errstate(all="ignore"):
        if header["sform_code"]:
            affine = header.get_sform()
            if header["dim"][0] < 3 and not affine[:3, 2].any():
                normal = np.cross(affine[:3, 0], affine[:3, 1])
                affine[:3, 2] = normal / np.linalg.norm(normal)
            check_affine(path, affine)
            # A qform is a rotation, so the sign in pixdim[0] alone decides its handedness.
            if header["qform_code"] and np.linalg.det(affine) * header["pixdim"][0] < 0:
                raise refusal(
                    path,
                    "its qform and sform have opposite handedness, so left and right are in doubt",
                    "set both to the one that is correct",
                )
        elif header["qform_code"]:
            affine = header.get_qform()
        else:
            affine = np.diag([*header["pixdim"][1:4].astype(float), 1.0])
            notes = "The NIfTI file has no orientation (no qform or sform); its axes were taken as RAS."
    affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) & SPACE_UNIT_BITS, 1.0)
    return affine, notes
