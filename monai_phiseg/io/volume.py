"""A scan in memory, and the rules that hold for every format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from monai_phiseg.io.guards import damaged, refusal

if TYPE_CHECKING:
    from nibabel.nifti1 import Nifti1Header

    from monai_phiseg.io.dicom_frames import Frame

SourceFormat = Literal["dicom", "nifti", "itk", "picture"]

MAX_VOXELS = 1024 * 1024 * 2048
ANY_CHANNELS = 0
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(eq=False)
class Volume:
    """A scan's voxels and their place in the patient.

    Attributes:
        array: [X, Y, Z], or [C, X, Y, Z] when read with `channels`, in a compact dtype. X varies fastest in memory.
        affine: voxel index to RAS mm, float64.
        modality: "CT", "MR" and so on, or "" where the file does not say.
        notes: what a user should know about how the file was read, or "".
        path: the file or folder that was read.
        nifti_header: the header of a NIfTI source.
        dicom_frames: the frames of a DICOM source, in slice order.
        flat: it is one plane of no stated thickness, such as a radiograph, so that a shape in it has only an area.
    """

    array: np.ndarray = field(repr=False)
    affine: np.ndarray
    source_format: SourceFormat = "nifti"
    modality: str = ""
    notes: str = ""
    path: Path = Path()
    nifti_header: Nifti1Header | None = field(default=None, repr=False)
    dicom_frames: tuple[Frame, ...] = field(default=(), repr=False)
    flat: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of the grid, (X, Y, Z)."""
        return self.array.shape[-3:]

    @property
    def oriented(self) -> bool:
        """Whether the file says which way the patient lies."""
        header, frames = self.nifti_header, self.dicom_frames
        if header is not None:
            return bool(header["sform_code"] or header["qform_code"])
        return frames[0].position is not None if frames else self.source_format != "picture"

    @property
    def negative(self) -> bool:
        """Whether viewers show its low values as white, as in many radiographs. CT keeps its scale, and never is."""
        return bool(self.dicom_frames) and self.dicom_frames[0].negative

    @property
    def in_mm(self) -> bool:
        """Whether the file says how large its pixels are."""
        return self.dicom_frames[0].spacing is not None if self.dicom_frames else self.source_format != "picture"


def check_size(path: Path, shape: Sequence[int]) -> None:
    """Refuse, before any voxel is read, a shape that is empty or too large."""
    if not shape or min(shape) < 1:
        raise damaged(path)
    if math.prod(map(int, shape)) > MAX_VOXELS:
        size = "x".join(map(str, shape))
        raise refusal(path, f"{size} voxels are more than the limit of {MAX_VOXELS:,}", "crop or downsample it")


def check_channels(path: Path, found: int, channels: int | None, what: str = "a 4D or vector image") -> None:
    """Refuse a file whose channels are not those that were declared."""
    if channels is None and found != 1:
        fix = f"save it as one channel (a mask as one number per class), or declare channels={found} for an image"
        raise refusal(path, f"it is {what} with {found} channels", fix)
    if channels and found != channels:
        cause = f"it is {what} with {found} channels" if found > 1 else "it has 1 channel"
        raise refusal(path, f"{cause}, not the {channels} expected", "give an image with the channels expected")


def dicom_modality(name: object) -> str:
    """What DICOM calls a modality that someone has typed."""
    upper = str(name).upper()
    return {"MRI": "MR", "PET": "PT"}.get(upper, upper)


def check_modality(path: Path, found: str, modality: str, fix: str) -> None:
    """Refuse a scan that states another modality than a model's. An empty one fits any."""
    if modality and found not in ("", modality):
        raise refusal(path, f"it is {found}, and the model is for {modality}", fix)


def check_affine(path: Path, affine: np.ndarray) -> None:
    """Refuse an affine that does not span three dimensions."""
    axes = affine[:3, :3]
    with np.errstate(all="ignore"):
        if not (np.isfinite(affine).all() and abs(np.linalg.det(axes / np.linalg.norm(axes, axis=0))) > 1e-3):
            raise refusal(path, "its affine is degenerate or not finite", "repair its voxel size and orientation")


def finite_values(path: Path, array: np.ndarray) -> np.ndarray:
    """Floats as float32, with the lowest valid value in place of NaN and infinity. Integers stay as they are."""
    if array.dtype.kind in "iu":
        return array
    if array.dtype.kind != "f":
        raise refusal(path, "its voxels are not real numbers", "save the magnitude as its own file")
    with np.errstate(over="ignore", invalid="ignore"):
        array = array.astype(np.float32, copy=False)
    valid = np.isfinite(array)
    if not valid.all():
        if not valid.any():
            raise refusal(path, "every voxel is NaN or infinite", "export it again")
        array[~valid] = array.min(where=valid, initial=np.inf)
    return array
