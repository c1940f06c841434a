"""Means, intervals and paired tests that treat the patient as the independent unit, since its slices are not."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

RESAMPLES = 9999


def _by_patient(values: np.ndarray, patients: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each patient's sum and count of the values that are not NaN."""
    valid = ~np.isnan(values)
    index = np.unique(np.asarray(patients)[valid], return_inverse=True)[1]
    return np.bincount(index, values[valid]), np.bincount(index)


def mean(values: np.ndarray) -> float:
    """Of the values that are not NaN."""
    return float(np.nanmean(values)) if not np.isnan(values).all() else np.nan


def patient_interval(values: np.ndarray, patients: Sequence[str]) -> list[float] | None:
    """The 95% interval of the mean, by resampling whole patients. None for fewer than two."""
    sums, counts = _by_patient(values, patients)
    if len(sums) < 2:
        return None
    result = stats.bootstrap(
        (sums, counts),
        lambda total, count, axis: total.sum(axis) / count.sum(axis),
        paired=True,
        n_resamples=RESAMPLES,
        batch=1000,
        method="percentile",
        rng=0,
    )
    return [float(end) for end in result.confidence_interval]


def patient_p_value(differences: np.ndarray, patients: Sequence[str], resamples: int = RESAMPLES) -> float:
    """Two-sided, for a mean paired difference of 0, by flipping the signs of whole patients."""
    sums = _by_patient(differences, patients)[0]
    if len(sums) < 2:
        return np.nan
    test = stats.permutation_test((sums,), np.sum, permutation_type="samples", n_resamples=resamples, batch=1000, rng=0)
    return float(test.pvalue)


def t_test_p_value(differences: np.ndarray) -> float:
    """Two-sided and paired. It takes every difference as independent, as the PHiSeg paper does with slices."""
    differences = differences[~np.isnan(differences)]
    return float(stats.ttest_1samp(differences, 0).pvalue) if len(set(differences)) > 1 else np.nan


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's correction for multiple comparisons, which SciPy lacks. NaN stays NaN and does not count."""
    order = np.argsort(p_values)
    count = np.count_nonzero(~np.isnan(p_values))
    corrected = np.empty_like(p_values)
    corrected[order] = np.maximum.accumulate(p_values[order] * (count - np.arange(len(order)))).clip(max=1)
    return corrected


def rank_correlation(a: Sequence[float], b: Sequence[float]) -> float:
    return float(stats.spearmanr(a, b).statistic) if len(set(a)) > 1 and len(set(b)) > 1 else np.nan
