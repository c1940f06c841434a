"""Scans as MONAI takes them: a MetaTensor, and a reader for `LoadImage`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.data.image_reader import ImageReader
from monai.data.meta_tensor import MetaTensor
from monai.utils.enums import MetaKeys, SpaceKeys

from monai_phiseg.io.discovery import PathLike, Scan
from monai_phiseg.io.reading import read_channels, read_scan
from monai_phiseg.io.volume import Volume


def read_volume(path: Scan | PathLike, channels: int | None = None, series: str | int | None = None) -> MetaTensor:
    """Read a scan as a float32 MetaTensor [X, Y, Z], or [C, X, Y, Z] if `channels` is given, with a RAS affine in mm.

    The arguments are those of `read_scan`.
    The meta has `filename_or_obj`, and `modality`, `source_format`, `notes`, `in_mm` and `negative` of a `Volume`.
    """
    return as_meta_tensor(read_scan(path, channels, series))


def as_meta_tensor(volume: Volume) -> MetaTensor:
    meta = _meta(volume)
    meta[MetaKeys.AFFINE] = torch.from_numpy(volume.affine)
    return MetaTensor(torch.from_numpy(volume.array.astype(np.float32, copy=False)), meta=meta)


class VolumeReader(ImageReader):
    """`read_scan` for `LoadImage(reader=VolumeReader())`. A list of files on one grid is stacked as channels.

    Args:
        channels: the number of channels that the file, or the list, must have.
        series: the number, UID or description of the series to read from a folder that holds several.
    """

    def __init__(self, channels: int | None = None, series: str | int | None = None) -> None:
        super().__init__()
        self.channels = channels
        self.series = series

    def verify_suffix(self, filename: Sequence[PathLike] | PathLike) -> bool:
        """Always true: DICOM has no fixed suffix, and a file that is no image gets a message of its own."""
        return True

    def read(self, data: Sequence[PathLike] | PathLike, **kwargs: Any) -> list[PathLike]:
        """Only collect the paths. `LoadImage` answers an error here by trying its stock readers, without a word."""
        return [data] if isinstance(data, str) or not isinstance(data, Sequence) else list(data)

    def get_data(self, img: Sequence[PathLike]) -> tuple[np.ndarray, dict[str, Any]]:
        """Read the files that `read` collected."""
        volume = read_channels(img, self.channels, self.series)
        return volume.array, _meta(volume)


def _meta(volume: Volume) -> dict[str, Any]:
    return {
        MetaKeys.AFFINE: volume.affine,
        MetaKeys.ORIGINAL_AFFINE: volume.affine.copy(),
        MetaKeys.SPACE: SpaceKeys.RAS,
        MetaKeys.SPATIAL_SHAPE: np.array(volume.shape),
        MetaKeys.ORIGINAL_CHANNEL_DIM: 0 if volume.array.ndim == 4 else float("nan"),
        "filename_or_obj": str(volume.path),
        "modality": volume.modality,
        "source_format": volume.source_format,
        "notes": volume.notes,
        "in_mm": volume.in_mm,
        "negative": volume.negative,
    }
