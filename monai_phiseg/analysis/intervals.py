"""90% intervals of a measurement, given that there is something to measure, calibrated by split conformal prediction.

A calibrated interval is the samples' median, times and divided by exp(factor * spread), where the spread says how far
the samples differ. The factor is the smallest that covered 90% of the raters on validation cases.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

LEVEL = 0.9
LEAST_CASES = 9  # fewer cannot vouch for 90%
LEAST_SAMPLES = 16  # fewer show too little spread to cover 90%
LEAST_DEVIATION = 0.02


class Measured(NamedTuple):
    """One measurement of one class in one case: each sample's value and each rater's, 0 where they found nothing."""

    samples: np.ndarray
    raters: np.ndarray


def median(values: np.ndarray) -> float | None:
    return float(np.median(values[values > 0])) if values.any() else None


def interval(values: np.ndarray, factor: float | None) -> list[float] | None:
    """The calibrated interval, or the samples' own middle 90% if there is no `factor`."""
    middle = median(values)
    if middle is None:
        return None
    if factor is None:
        return np.quantile(values[values > 0], [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
    ratio = math.exp(factor * _spread(values))
    return [middle / ratio, middle * ratio]


def is_calibrated(factor: float | None, samples: int) -> bool:
    return factor is not None and samples >= LEAST_SAMPLES


def calibrate(cases: Iterable[Measured]) -> float | None:
    """The factor for `interval`, or None if the cases are too few or the model misses too many of them."""
    scores = [_log_errors(case) / _spread(case.samples) for case in cases if case.raters.any()]
    if len(scores) < LEAST_CASES:
        return None
    # A case's raters are not independent, so the correction for a finite sample counts cases.
    factor = np.quantile(np.concatenate(scores), min(1, LEVEL * (len(scores) + 1) / len(scores)), method="higher")
    return float(factor) if np.isfinite(factor) else None


def assess(cases: Iterable[tuple[Measured, float | None]]) -> dict[str, float | int | None]:
    """The coverage of the raters' non-zero values by each case's interval for its factor, and the intervals' width.

    The width is the geometric mean of upper over lower end. `fixed_ratio_width` is that of one ratio around every
    median that covers as many.
    """
    covered, widths, errors = [], [], []
    for case, factor in cases:
        truth, ends = case.raters[case.raters > 0], interval(case.samples, factor)
        covered += [ends is not None and ends[0] <= value <= ends[1] for value in truth]
        widths += [math.log(ends[1] / ends[0])] * len(truth) if ends else []
        errors += _log_errors(case).tolist()
    if not widths:
        return {"coverage": 0.0 if covered else None, "width": None, "fixed_ratio_width": None, "count": len(covered)}
    fixed = sorted(errors)[max(0, sum(covered) - 1)]
    return {
        "coverage": float(np.mean(covered)),
        "width": math.exp(np.mean(widths)),
        "fixed_ratio_width": math.exp(2 * fixed),
        "count": len(covered),
    }


def _spread(values: np.ndarray) -> float:
    """Grows with the deviation of the samples' logarithms, and with the share of samples that find nothing.

    Only with the cube root of the deviation: the samples' spread tells the error only roughly, and intervals that
    follow it in full are wider, at equal coverage, than one fixed ratio.
    """
    logs = np.log(values[values > 0]) if values.any() else np.zeros(1)
    deviation = (logs.std() + np.ptp(np.quantile(logs, [0.25, 0.75])) / 1.35) / 2
    return float((LEAST_DEVIATION + deviation) ** (1 / 3) * (1 + 0.4 * np.mean(values == 0)))


def _log_errors(case: Measured) -> np.ndarray:
    truth, middle = case.raters[case.raters > 0], median(case.samples)
    return np.full(len(truth), np.inf) if middle is None else np.abs(np.log(truth / middle))
