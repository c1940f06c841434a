"""Read PNG, TIFF and JPEG, on pillow."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from monai_phiseg.io.guards import native_errors, quiet, refusal
from monai_phiseg.io.volume import LPS_TO_RAS, Volume, check_channels, check_size

_FORMATS = ("PNG", "TIFF", "JPEG")


def read_picture(path: Path, channels: int | None) -> Volume:
    """Read a picture as [C, column, row, 1]. The pages of a TIFF are channels."""
    with quiet(), native_errors():
        try:
            with Image.open(path, formats=_FORMATS) as image:
                image.verify()
        except Image.DecompressionBombError as error:
            raise refusal(path, "the picture has more pixels than pillow's limit", "crop or downsample it") from error
        with Image.open(path, formats=_FORMATS) as image:
            pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            check_size(path, (*image.size, pages))
            if pages > 1:
                check_channels(path, pages, channels, "a multi-page picture")
                array = np.concatenate([_planes(page, colour=False) for page in ImageSequence.Iterator(image)])
            else:
                array = _planes(image, colour=channels == 3)
    check_channels(path, len(array), channels, "a colour picture")
    return Volume(array.transpose(0, 2, 1)[..., None], LPS_TO_RAS.copy(), "picture", path=path, flat=True)


def _planes(image: Image.Image, colour: bool) -> np.ndarray:
    """[C, row, column], as a viewer shows it. Three equal channels become one, unless `colour` is asked for."""
    image = ImageOps.exif_transpose(image)
    if image.mode in ("LA", "PA"):
        image = image.getchannel(0)
    if len(image.getbands()) == 1:
        grey = np.asarray(image)
        return grey.astype(np.uint8 if grey.dtype == bool else grey.dtype.newbyteorder("="))[None]
    rgb = np.array(image.convert("RGB")).transpose(2, 0, 1)
    return rgb[:1].copy() if not colour and (rgb == rgb[0]).all() else rgb
