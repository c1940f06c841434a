"""Write an array on the grid of a scan."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from PIL import Image

from monai_phiseg.io.atomic import atomic_path
from monai_phiseg.io.nifti import SPACE_UNIT_BITS
from monai_phiseg.io.sparse_gzip import write_gzip
from monai_phiseg.io.volume import Volume

_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
)
_SLAB = 32


def write_image(path_stem: str | os.PathLike[str], array: np.ndarray, like: Volume) -> Path:
    """Write [X, Y, Z] or [N, X, Y, Z] on the grid of `like`, atomically, and return the path with its suffix.

    The file is a .nii.gz with N last. For a picture it is a .png, or a .tif for N images and for values that PNG
    cannot hold. The dtype is kept where the format has it; bool becomes uint8 and float16 becomes float32.
    """
    if array.ndim not in (3, 4) or array.shape[-3:] != like.shape:
        raise ValueError(f"An array of shape {array.shape} does not lie on a grid of shape {like.shape}.")
    dtype = np.dtype({"?": np.uint8, "e": np.float32}.get(array.dtype.char, array.dtype)).newbyteorder("=")
    if like.source_format == "picture":
        return _write_picture(os.fspath(path_stem), array.astype(dtype, copy=False))
    path = Path(f"{os.fspath(path_stem)}.nii.gz")
    header = _nifti_header((*like.shape, *array.shape[:-3]), dtype, like)
    with atomic_path(path) as temporary:
        write_gzip(temporary, _nifti_blocks(header, array if array.ndim == 4 else array[None], dtype))
    return path


def _nifti_header(shape: tuple[int, ...], dtype: np.dtype, like: Volume) -> Nifti1Header:
    """A fresh header that takes nothing from the source but its geometry."""
    source = like.nifti_header
    header = Nifti2Header() if max(shape) > np.iinfo(np.int16).max else Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    header.set_data_offset(header.single_vox_offset)
    if source is not None:  # whichever form a viewer prefers, it then places both files alike
        for name in _GEOMETRY_FIELDS:
            header[name] = source[name]
        header["pixdim"][:4] = source["pixdim"][:4]
        header["xyzt_units"] = source["xyzt_units"] & SPACE_UNIT_BITS
    else:
        axes = like.affine[:3, :3] / np.linalg.norm(like.affine[:3, :3], axis=0)
        sheared = not np.allclose(axes.T @ axes, np.eye(3), atol=1e-3)
        header.set_sform(like.affine, code="scanner")
        header.set_qform(like.affine, code="unknown" if sheared else "scanner")  # a qform cannot hold shear
        header.set_xyzt_units("mm")
    return header


def _nifti_blocks(header: Nifti1Header, volumes: np.ndarray, dtype: np.dtype) -> Iterator[bytes | int]:
    """The file's bytes slice by slice, with the length alone for a slice of zeros."""
    yield header.binaryblock + bytes(4)  # no extensions
    empty = volumes.shape[1] * volumes.shape[2] * dtype.itemsize
    for volume in volumes:
        for start in range(0, volume.shape[2], _SLAB):
            slab = volume[:, :, start : start + _SLAB]
            if not slab.any():
                yield from [empty] * slab.shape[2]
                continue
            for plane in (slab if abs(slab.strides[0]) == slab.itemsize else in_file_order(slab)).T:
                yield plane.astype(dtype, copy=False).tobytes() if plane.any() else empty


def in_file_order(slab: np.ndarray) -> np.ndarray:
    """A copy of [..., X, Y, Z] with X contiguous. A row at a time stays in the cache, and is several times faster."""
    result = np.empty(slab.swapaxes(-1, -3).shape, slab.dtype).swapaxes(-1, -3)
    for y in range(slab.shape[-2]):
        result[..., y, :] = slab[..., y, :]
    return result


def _write_picture(stem: str, array: np.ndarray) -> Path:
    if array.dtype not in (np.uint8, np.uint16):
        fits_png = array.dtype.kind != "f" and array.min() >= 0 and array.max() <= np.iinfo(np.uint16).max
        array = array.astype(np.uint16 if fits_png else np.float32 if array.dtype.kind == "f" else np.int32)
    first, *rest = (Image.fromarray(page.T) for page in array.reshape(-1, *array.shape[-3:-1]))
    is_png = array.ndim == 3 and array.dtype.kind == "u"
    path = Path(stem + (".png" if is_png else ".tif"))
    with atomic_path(path) as temporary:
        if is_png:
            first.save(temporary)
        else:
            first.save(temporary, save_all=True, append_images=rest, compression="tiff_adobe_deflate")
    return path
