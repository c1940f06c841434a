"""Every score of one case's samples against its raters: per slice for a 2D model, and whole for a 3D one."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monai_phiseg.analysis.representatives import representatives
from monai_phiseg.analysis.shapes import shape_statistics
from monai_phiseg.inferers.sampling import likeliest
from monai_phiseg.metrics.functional import (
    SnccSums,
    compute_mean_dice,
    ged_from_iou,
    matched_from_iou,
    pairwise_iou,
)
from monai_phiseg.transforms.grid import as_images, bounding_box, union

METRICS = ("ged", "ged_unbiased", "sncc", "hungarian_iou", "dice")
MATCHED_SAMPLES = 16
REPRESENTATIVES = 6
BINS = 10


class MeanScores(NamedTuple):
    """What the means over a case's samples are needed for."""

    sncc: Tensor  # per slice or volume
    dice: Tensor  # of the likeliest class, likewise
    calibration: np.ndarray  # `calibration_sums`


def around_findings(samples: Tensor, raters: Tensor, spatial_dims: int) -> list[Tensor]:
    """Views of both sets of [.., X, Y, Z] masks as [images, .., ...], cut to where any has foreground."""
    box = union(bounding_box(samples, margin=1), bounding_box(raters, margin=1))[:spatial_dims]
    return [as_images(masks[:, *box], spatial_dims) for masks in (samples, raters)]


def joint_iou(samples: Tensor, raters: Tensor, spatial_dims: int, num_classes: int) -> Tensor:
    return pairwise_iou(*around_findings(samples, raters, spatial_dims), num_classes=num_classes)


def score_means(slabs: Iterable[Tensor], raters: Tensor, spatial_dims: int, left_out: int = 0) -> MeanScores:
    """From the `Drawn.moments` on the raters' grid, in slabs along its first axis.

    Each slice or volume has `left_out` more voxels, which are certainly background for all.
    """
    sncc, calibration, start = SnccSums(left_out), np.zeros((3, BINS)), 0
    chosen = torch.empty_like(raters[:1])
    for slab in slabs:
        (mean, mean_log), rows = slab.chunk(2), slice(start, start + slab.shape[1])
        start = rows.stop
        sncc.add(*(as_images(each, spatial_dims) for each in (mean, mean_log, raters[:, rows])))
        calibration += calibration_sums(mean, raters[:, rows])
        chosen[:, rows] = likeliest(mean[None, None])[0]
    return MeanScores(sncc.result(), _dice(chosen, raters, spatial_dims, len(mean)), calibration)


def score_case(samples: Tensor, raters: Tensor, means: MeanScores, spatial_dims: int, num_classes: int) -> list[dict]:
    """One row per slice or volume: the `METRICS`, `shape_statistics` of samples and raters, and `representatives`."""
    count, (ours, theirs) = len(samples), around_findings(samples, raters, spatial_dims)
    iou = pairwise_iou(ours, theirs, num_classes=num_classes)
    scores = (
        ged_from_iou(iou, count),
        ged_from_iou(iou, count, unbiased=True),
        means.sncc,
        matched_from_iou(iou[:, : min(count, MATCHED_SAMPLES), count:]),
        means.dice,
    )
    return [
        dict(zip(METRICS, values, strict=True))
        | {"samples": shape_statistics(ours[at]), "raters": shape_statistics(theirs[at])}
        | {"representatives": representatives(1 - iou[at, :count, :count], REPRESENTATIVES)}
        for at, values in enumerate(torch.stack(scores, dim=1).tolist())
    ]


def consensus_error(consensus: Tensor, raters: Tensor, num_classes: int) -> float:
    """1 - Dice of one whole [1, X, Y, Z] mask with the raters'."""
    return 1 - float(_dice(consensus, raters, 3, num_classes))


def _dice(mask: Tensor, raters: Tensor, spatial_dims: int, num_classes: int) -> Tensor:
    ours, theirs = around_findings(mask, raters, spatial_dims)
    return compute_mean_dice(ours[:, 0], theirs, num_classes)


def calibration_sums(mean: Tensor, raters: Tensor) -> np.ndarray:
    """[3, BINS]: voxels, summed mean probability and summed share of raters, by probability.

    Voxels below 1% are left out: they are nearly all of any image, and trivially right.
    """
    sums = np.zeros((3, BINS))
    for index in range(1, len(mean)):
        chosen = mean[index] > 0.01
        predicted, observed = mean[index][chosen].numpy(), (raters[:, chosen] == index).float().mean(0).numpy()
        bins = (predicted * BINS).astype(int).clip(max=BINS - 1)
        sums += [np.bincount(bins, weights, BINS) for weights in (None, predicted, observed)]
    return sums


def pool_calibration(sums: np.ndarray) -> dict:
    bins = [{"predicted": p / n, "observed": o / n, "voxels": int(n)} for n, p, o in sums.T if n]
    return {"error": np.abs(sums[1] - sums[2]).sum() / sums[0].sum() if bins else None, "bins": bins}
