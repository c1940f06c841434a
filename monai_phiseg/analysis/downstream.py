"""Carry the segmentation's uncertainty into any number that is derived from it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Distribution:
    """One value per sample. NaN marks a sample for which there is none; the statistics are of the others."""

    values: np.ndarray

    @property
    def share_undefined(self) -> float:
        return float(np.isnan(self.values).mean())

    @property
    def median(self) -> float:
        return float(np.nanmedian(self.values))

    def interval(self, level: float = 0.9) -> tuple[float, float]:
        """Where one more sample falls with the chance `level`."""
        low, high = np.nanquantile(self.values, [(1 - level) / 2, (1 + level) / 2], method="weibull")
        return float(low), float(high)

    def probability_above(self, threshold: float) -> float:
        return float((self.values[~np.isnan(self.values)] > threshold).mean())


def propagate(function: Callable[[np.ndarray], float | None], samples: Iterable[Any]) -> Distribution:
    """Apply `function` to each of [N, ...] label maps, as a numpy array. It may return None or NaN."""
    arrays = (np.asarray(sample.cpu() if hasattr(sample, "cpu") else sample) for sample in samples)
    return Distribution(np.array([function(array) for array in arrays], dtype=float))


def vertical_cup_to_disc(mask: np.ndarray) -> float | None:
    """The cup's height over the disc's, along the second axis of a mask with 1 for the disc's rim and 2 for the cup."""
    cup, disc = (np.nonzero(region)[1] for region in (mask == 2, mask > 0))
    return (np.ptp(cup) + 1 if cup.size else 0) / (np.ptp(disc) + 1) if disc.size else None
