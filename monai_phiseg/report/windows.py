"""Grey-level windows that suit an image."""

import numpy as np
from scipy import ndimage

Window = tuple[float, float]

CT_WINDOWS: dict[str, Window] = {
    "Lung": (-1350, 150),
    "Soft tissue": (-160, 240),
    "Bone": (-500, 1300),
    "Brain": (0, 80),
}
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


def choose_windows(
    images: np.ndarray, around: np.ndarray, modality: str, given: Window | None
) -> tuple[dict[str, Window], str]:
    """The windows to offer for slices [S, C, rows, columns], and the name of the one to start with."""
    if modality == "CT":
        windows, start = dict(CT_WINDOWS), _ct_tissue(around)
    else:
        some = images.ravel()[:: images.size // 200_000 | 1]
        windows = {
            "Auto": percentile_window(some, 0.5),
            "Finding": percentile_window(around, 1),
            "Full range": percentile_window(np.array([images.min(), images.max()]), 0),
        }
        start = "Auto" if images.shape[1] == 1 else "Full range"
    if given is None or not given[0] < given[1]:
        return windows, start
    window = (float(given[0]), float(given[1]))
    start = next((name for name, preset in windows.items() if preset == window), "Default")
    return {start: window, **windows}, start
