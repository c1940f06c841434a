"""What each latent level does: its KL, and the samples when it alone is random or it alone is frozen."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from monai_phiseg.analysis.boundaries import DISTANCES, correlation, deviation_sums
from monai_phiseg.analysis.scoring import around_findings, joint_iou
from monai_phiseg.engines.segmenter import Prepared, Segmenter
from monai_phiseg.losses import PHiSegLoss
from monai_phiseg.metrics.functional import ged_from_iou, mean_within

SAMPLES = 16


def study_levels(
    segmenter: Segmenter, prepared: Prepared, samples: Tensor, raters: Tensor, seed: int
) -> dict[str, Any]:
    """Sums over one case's slices, or its volume, for `pool_levels`."""
    network = segmenter.network
    dims, levels = network.spatial_dims, len(network.latent_widths)
    sums: dict[str, Any] = _bound(segmenter, prepared, raters, seed)
    for name, temperatures in (("only_random", np.eye(levels)), ("only_frozen", 1 - np.eye(levels))):
        scores = []
        for temperature in temperatures.tolist():
            labels = segmenter.draw_to_score(prepared, SAMPLES, seed, temperature=temperature).labels
            iou = joint_iou(segmenter.unfiltered(prepared, labels), raters, dims, network.out_channels)
            diversity = mean_within(1 - iou[:, :SAMPLES, :SAMPLES], unbiased=True)
            scores.append([float(ged_from_iou(iou, SAMPLES).sum()), float(diversity.sum())])
        sums[f"ged_{name}"], sums[f"diversity_{name}"] = np.transpose(scores)
    sums["samples"] = sums["raters"] = 0
    drawn, marked = around_findings(samples[:SAMPLES], raters, dims)
    for ours, theirs in zip(drawn.numpy(), marked.numpy(), strict=True):
        votes = (theirs > 0).sum(0)
        for name, group in (("samples", ours), ("raters", theirs)):
            sums[name] = sums[name] + deviation_sums(group, 2 * votes > votes.max())
    return sums


@torch.no_grad()
def _bound(segmenter: Segmenter, prepared: Prepared, raters: Tensor, seed: int) -> dict[str, Any]:
    """The exact evidence bound and its KL terms, on the training-sized patch in the middle of each image."""
    network, loss = segmenter.network.eval(), PHiSegLoss("exact", deep_supervision=False, per="image")
    device, totals = next(network.parameters()).device, []
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        for images, masks in segmenter.middle_patches(prepared, raters):
            bound = -loss.compute(network, images, masks)
            terms = [bound, *(value for name, value in loss.terms.items() if name.startswith("kl_"))]
            totals.append(np.array([1, *map(float, terms)]) * len(images))
    total = np.sum(totals, axis=0)
    return {"patches": total[0], "evidence_bound": total[1], "kl": total[2:]}


def pool_levels(cases: list[dict[str, Any]], units: int) -> dict[str, Any]:
    total: dict[str, Any] = {name: sum(case[name] for case in cases) for name in cases[0]}
    scores = [name for name in total if "_only_" in name]
    return {
        "levels": [
            {"level": level, "kl": kl / total["patches"]} | {name: total[name][level] / units for name in scores}
            for level, kl in enumerate(total["kl"])
        ],
        "evidence_bound": total["evidence_bound"] / total["patches"],
        "boundary_correlation": {"distance": DISTANCES}
        | {name: correlation(total[name]) for name in ("samples", "raters")},
    }
