"""The geometry of the charts, which the templates draw as SVG."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from monai_phiseg.report.formatting import fixed, known


@dataclass(frozen=True)
class Axis:
    """A linear scale from values between `low` and `high` to positions between `start` and `end`."""

    low: float
    high: float
    step: float
    start: float
    end: float

    @classmethod
    def covering(cls, values: Iterable[Any], start: float, end: float) -> Axis:
        """The axis with round ticks that holds all the known values."""
        numbers = [value for value in values if known(value)] or [0.0]
        low, high = min(numbers), max(numbers)
        if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12):
            margin = abs(low) / 10 or 1.0
            low, high = low - margin, high + margin
        rough = (high - low) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
        return cls(math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step, step, start, end)

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The position and the label of each tick."""
        values = [self.low + i * self.step for i in range(round((self.high - self.low) / self.step) + 1)]
        if self.step >= 10_000:
            return [(self(value), f"{fixed(value / 1000, 0)}k") for value in values]
        decimals = max(-math.floor(math.log10(self.step)), 0)
        return [(self(value), fixed(value, decimals)) for value in values]


def histogram(values: Iterable[float], axis: Axis, bins: int = 24) -> list[tuple[float, float, float]]:
    """The left edge, the width and the height as a share of the tallest, of each bar that is not empty."""
    counts, edges = np.histogram(np.clip(list(values), axis.low, axis.high), bins, (axis.low, axis.high))
    width = round((axis.end - axis.start) / bins, 1)
    return [(axis(float(edges[i])), width, float(counts[i] / counts.max())) for i in np.flatnonzero(counts)]
