"""Every score of one case's samples against its raters: per slice for a 2D model, and whole for a 3D one."""

import numpy as np
import torch
from torch import Tensor

from monai_phiseg.analysis.representatives import representatives
from monai_phiseg.analysis.shapes import shape_statistics
from monai_phiseg.inferers.sampling import likeliest
from monai_phiseg.metrics.functional import (
    compute_mean_dice,
    ged_from_iou,
    matched_from_iou,
    pairwise_iou,
    sncc_from_moments,
)
from monai_phiseg.transforms.grid import as_images, bounding_box, union

METRICS = ("ged", "ged_unbiased", "sncc", "hungarian_iou", "dice")
MATCHED_SAMPLES = 16
REPRESENTATIVES = 6
BINS = 10


def around_findings(samples: Tensor, raters: Tensor, spatial_dims: int) -> Tensor:
    """[images, N + R, ...]: both sets of [.., X, Y, Z] masks, cut to where any has foreground."""
    box = union(bounding_box(samples, margin=1), bounding_box(raters, margin=1))[:spatial_dims]
    return torch.cat([as_images(masks[:, *box], spatial_dims) for masks in (samples, raters)], dim=1)


def joint_iou(samples: Tensor, raters: Tensor, spatial_dims: int, num_classes: int) -> Tensor:
    return pairwise_iou(around_findings(samples, raters, spatial_dims), num_classes)


def score_case(samples: Tensor, raters: Tensor, moments: Tensor, spatial_dims: int, left_out: int = 0) -> list[dict]:
    """One row per slice or volume, with the `METRICS`, `shape_statistics` of samples and raters, and `representatives`.

    Each has `left_out` more voxels, which are certainly background for all.
    """
    count, classes = len(samples), len(moments) // 2
    masks = around_findings(samples, raters, spatial_dims)
    iou = pairwise_iou(masks, classes)
    (mean, mean_log), truths = as_images(moments, spatial_dims).chunk(2, dim=1), as_images(raters, spatial_dims)
    scores = (
        ged_from_iou(iou, count),
        ged_from_iou(iou, count, unbiased=True),
        sncc_from_moments(mean, mean_log, truths, left_out),
        matched_from_iou(iou[:, : min(count, MATCHED_SAMPLES), count:]),
        compute_mean_dice(likeliest(mean[None])[0], truths, classes),
    )
    return [
        dict(zip(METRICS, values, strict=True))
        | {"samples": shape_statistics(image[:count]), "raters": shape_statistics(image[count:])}
        | {"representatives": representatives(1 - among[:count, :count], REPRESENTATIVES)}
        for values, image, among in zip(torch.stack(scores, dim=1).tolist(), masks.numpy(), iou, strict=True)
    ]


def consensus_error(consensus: Tensor, raters: Tensor, num_classes: int) -> float:
    """1 - Dice of one whole [1, X, Y, Z] mask with the raters'."""
    masks = around_findings(consensus, raters, 3)
    return 1 - float(compute_mean_dice(masks[:, 0], masks[:, 1:], num_classes))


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
