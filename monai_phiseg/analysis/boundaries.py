"""How far along an outline one mask's deviation from the others carries."""

import numpy as np
from scipy import ndimage, spatial

DISTANCES = (1, 2, 4, 8, 16)  # in voxels
_MOST_POINTS = 300


def deviation_sums(masks: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """[2, distances]: summed products and squares of the deviations at pairs of points on `reference`'s outline.

    A mask's deviation at a point is its signed distance there, less the mean of the non-empty `masks`.
    """
    masks = [mask for mask in masks > 0 if mask.any() and not mask.all()]  # type: ignore[assignment]
    points = np.argwhere(reference & ~ndimage.binary_erosion(reference))
    if len(masks) < 2 or len(points) < 2:
        return np.zeros((2, len(DISTANCES)))
    points = np.random.default_rng(0).permutation(points)[:_MOST_POINTS]
    signed = [
        np.where(mask, 0.5 - ndimage.distance_transform_edt(mask), ndimage.distance_transform_edt(~mask) - 0.5)
        for mask in masks
    ]
    covariance = np.cov([each[tuple(points.T)] for each in signed], rowvar=False)
    variance = np.add.outer(covariance.diagonal(), covariance.diagonal()) / 2
    # Each image counts alike, so that a few large disagreements do not decide the result.
    scale, apart = variance.mean() * len(points) or 1, spatial.distance.cdist(points, points).round()
    return np.array([[values[apart == at].sum() / scale for at in DISTANCES] for values in (covariance, variance)])


def correlation(sums: np.ndarray) -> np.ndarray:
    return np.divide(sums[0], sums[1], out=np.full(len(DISTANCES), np.nan), where=sums[1] > 0)
