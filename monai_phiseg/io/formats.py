"""The formats that are known by their suffix. DICOM is known by its content."""

from collections.abc import Callable
from pathlib import Path

from monai_phiseg.io.itk import read_itk
from monai_phiseg.io.nifti import read_nifti
from monai_phiseg.io.picture import read_picture
from monai_phiseg.io.volume import Volume

READERS: dict[str, Callable[[Path, int | None], Volume]] = {
    **dict.fromkeys((".nii.gz", ".nii"), read_nifti),
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd"), read_itk),
    **dict.fromkeys((".png", ".tif", ".tiff", ".jpg", ".jpeg"), read_picture),
}


def image_suffix(path: Path) -> str:
    """The key of `READERS` that `path` ends with, in any case, or ""."""
    name = path.name.lower()
    return next((suffix for suffix in READERS if name.endswith(suffix)), "")
