"""Intensities for CT, for MR and other scans without a fixed scale, and for slices scaled one by one."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, ScaleIntensityRange, Transform
from torch import Tensor

from monai_phiseg.errors import InputError
from monai_phiseg.networks.blocks import like, plain

CT_WINDOWS = {
    "lung": (-1350, 150),
    "soft_tissue": (-160, 240),
    "liver": (-15, 135),
    "brain": (0, 80),
    "bone": (-500, 1300),
    "full": (-1000, 1000),
}


def check_hu(lowest: float) -> None:
    if lowest >= 0:
        raise InputError("it has no value below 0, so it is no CT in HU like the model's; give it unscaled, in HU")


class CTWindow(ScaleIntensityRange):
    """Map a window, by its name in `CT_WINDOWS` or as (lowest, highest) HU, to -1...1.

    With `signed`, an image that has no negative value is refused: it has lost its offset, or is scaled, or no CT.
    """

    def __init__(self, window: str | Sequence[float] = "soft_tissue", signed: bool = False) -> None:
        ends = CT_WINDOWS.get(window, ()) if isinstance(window, str) else window
        if len(ends) != 2 or not ends[0] < ends[1]:
            raise InputError(f"the CT window is {window!r}; use [lowest, highest] in HU, or {', '.join(CT_WINDOWS)}")
        super().__init__(ends[0], ends[1], -1.0, 1.0, clip=True)
        self.signed = signed

    def __call__(self, img: NdarrayOrTensor) -> NdarrayOrTensor:
        if self.signed:
            check_hu(float(img.min()))
        return super().__call__(img)


class RobustNormalize(Transform):
    """Per channel, clip to the `percent` and 100 - `percent` percentiles, then scale to mean 0 and deviation 1.

    The statistics leave out the lowest value, which in masked or padded scans fills most of the volume.
    """

    def __init__(self, percent: float = 0.5) -> None:
        self.percent = percent

    def __call__(self, image: Tensor) -> Tensor:
        out = plain(torch.as_tensor(image)).to(torch.float32, copy=True)
        for channel in out:
            values = channel[(slice(None, None, 1 + int(channel.numel() ** (1 / 3)) // 128),) * channel.dim()]
            values = values.cpu().numpy().ravel()
            lowest = values.min()
            low, high = np.percentile(
                values[values > lowest] if values.max() > lowest else values, [self.percent, 100 - self.percent]
            )
            if low == high:  # two values only, as in a drawing
                low, kept = lowest, values.clip(lowest, high)
            else:
                kept = values[values > lowest].clip(low, high)
            channel.clamp_(low, high).sub_(kept.mean(dtype=float)).div_(kept.std(dtype=float) or 1.0)
        return like(out, image)


class ScaleSlices(Transform):
    """Scale each slice of [C, X, Y, Z] from its own lowest and highest value to -1...1."""

    def __call__(self, image: Tensor) -> Tensor:
        values = plain(torch.as_tensor(image)).float()
        low, high = values.amin((1, 2), keepdim=True), values.amax((1, 2), keepdim=True)
        return like((values - low) / (high - low).clamp(min=1e-12) * 2 - 1, image)


class AsShown(Transform):
    """Turn an image that viewers show as its negative, such as a MONOCHROME1 radiograph, so that high is bright."""

    def __call__(self, image: Tensor) -> Tensor:
        if not getattr(image, "meta", {}).get("negative"):
            return image
        values = plain(image).float()
        turned: Any = like(values.min() + values.max() - values, image)
        turned.meta["negative"] = False
        return turned


class _EachKey(MapTransform):
    def __init__(self, keys: KeysCollection, transform: Callable, allow_missing_keys: bool) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = transform

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}


class AsShownd(_EachKey):
    """`AsShown` for dictionaries."""

    def __init__(self, keys: KeysCollection, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, AsShown(), allow_missing_keys)


class CTWindowd(_EachKey):
    """`CTWindow` for dictionaries."""

    def __init__(
        self,
        keys: KeysCollection,
        window: str | Sequence[float] = "soft_tissue",
        allow_missing_keys: bool = False,
        signed: bool = False,
    ) -> None:
        super().__init__(keys, CTWindow(window, signed), allow_missing_keys)


class RobustNormalized(_EachKey):
    """`RobustNormalize` for dictionaries."""

    def __init__(self, keys: KeysCollection, percent: float = 0.5, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, RobustNormalize(percent), allow_missing_keys)


class ScaleSlicesd(_EachKey):
    """`ScaleSlices` for dictionaries."""

    def __init__(self, keys: KeysCollection, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, ScaleSlices(), allow_missing_keys)
