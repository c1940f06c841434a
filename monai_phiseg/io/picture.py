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
                array = np.concatenate([_planes(path, page, 1) for page in ImageSequence.Iterator(image)])
            else:
                array = _planes(path, image, channels)
    check_channels(path, len(array), channels, "a colour picture")
    return Volume(array.transpose(0, 2, 1)[..., None], LPS_TO_RAS.copy(), "picture", path=path, flat=True)


def _planes(path: Path, image: Image.Image, channels: int | None) -> np.ndarray:
    """[C, row, column], as a viewer shows it. Three equal channels become one, unless three are asked for.

    With no `channels`, as masks are read, a palette picture gives its indices.
    """
    image = ImageOps.exif_transpose(image)
    if image.mode in ("P", "PA") and channels is None:
        return _indices(path, image)
    if image.mode != "P" and len(image.getbands()) == 1:
        grey = np.asarray(image)
        return grey.astype(np.uint8 if grey.dtype == bool else grey.dtype.newbyteorder("="))[None]
    rgba = np.array(image.convert("RGBA")).transpose(2, 0, 1)
    rgb, alpha = rgba[:3], rgba[3]
    if np.ptp(alpha) and not np.ptp(rgb, axis=(1, 2)).any():
        raise refusal(path, "it is one colour, and drawn only in its transparency", "save it as white on black")
    return rgb[:1].copy() if channels != 3 and (rgb == rgb[0]).all() else rgb


def _indices(path: Path, image: Image.Image) -> np.ndarray:
    indices = np.array(image.getchannel(0))
    is_black = ~np.asarray(image.convert("RGB")).any(2)
    if is_black.any() and not is_black[indices == 0].all():  # as when a program that shrinks files sorts the palette
        raise refusal(path, "black is not 0 in its palette, so the background is in doubt", "save it in grey")
    return indices[None]
