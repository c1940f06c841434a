"""Grey-level windows that suit an image."""

import numpy as np
from scipy import ndimage

from monai_phiseg.transforms.intensity import CT_WINDOWS

Window = tuple[float, float]

SURROUNDINGS_MM = 8.0


def percentile_window(values: np.ndarray, tail: float) -> Window:
    """The range without `tail` percent at each end, or a wider one if that leaves nothing."""
    low, high = np.percentile(values, [tail, 100 - tail])
    if low == high:
        low, high = values.min(), values.max()
    return (float(low), float(high)) if low < high else (float(low) - 1, float(low) + 1)


def surroundings(image: np.ndarray, finding: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The values of a slice in a band around the finding, or all of them if there is no such band."""
    size = 2 * np.clip(np.ceil(SURROUNDINGS_MM / spacing), 1, image.shape).astype(int) + 1
    band = ndimage.maximum_filter(finding, size=tuple(size)) & ~finding
    return image[band] if band.any() else image.ravel()


def _ct_tissue(around: np.ndarray) -> str:
    low, lower, median, high = np.percentile(around, [10, 35, 50, 75])
    if lower < -500:
        return "Lung"
    if median > 250:
        return "Bone"
    return "Brain" if low > 0 and high < 45 else "Soft tissue"


def choose_windows(images: np.ndarray, around: np.ndarray, modality: str) -> tuple[dict[str, Window], str]:
    """The windows to offer for slices [S, C, rows, columns], and the name of the one to start with."""
    windows: dict[str, Window]
    if modality == "CT":
        windows = {
            name: CT_WINDOWS[name.lower().replace(" ", "_")] for name in ("Lung", "Soft tissue", "Bone", "Brain")
        }
        start = _ct_tissue(around)
    else:
        some = images.ravel()[:: images.size // 200_000 | 1]
        windows = {
            "Auto": percentile_window(some, 0.5),
            "Finding": percentile_window(around, 1),
            "Full range": percentile_window(np.array([images.min(), images.max()]), 0),
        }
        start = "Auto" if images.shape[1] == 1 else "Full range"
    return windows, start
