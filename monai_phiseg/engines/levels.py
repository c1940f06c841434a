"""What each latent level does: its KL, and the samples when it alone is random or it alone is frozen."""

from typing import Any

import numpy as np
import torch
from monai.transforms import ResizeWithPadOrCrop
from torch import Tensor

from monai_phiseg.analysis.boundaries import DISTANCES, correlation, deviation_sums
from monai_phiseg.analysis.scoring import around_findings, joint_iou
from monai_phiseg.engines.segmenter import Prepared, Segmenter
from monai_phiseg.losses import PHiSegLoss
from monai_phiseg.metrics.functional import ged_from_iou, mean_within
from monai_phiseg.networks.blocks import plain
from monai_phiseg.transforms.grid import as_images, regrid_labels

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
            labels = segmenter.draw(prepared, SAMPLES, seed, temperature=temperature).labels
            iou = joint_iou(segmenter.unfiltered(prepared, labels), raters, dims, network.out_channels)
            diversity = mean_within(1 - iou[:, :SAMPLES, :SAMPLES], unbiased=True)
            scores.append([float(ged_from_iou(iou, SAMPLES).sum()), float(diversity.sum())])
        sums[f"ged_{name}"], sums[f"diversity_{name}"] = np.transpose(scores)
    sums["samples"] = sums["raters"] = 0
    for masks in around_findings(samples[:SAMPLES], raters, dims).numpy():
        ours, theirs = masks[: -len(raters)], masks[-len(raters) :]
        votes = (theirs > 0).sum(0)
        for name, group in (("samples", ours), ("raters", theirs)):
            sums[name] = sums[name] + deviation_sums(group, 2 * votes > votes.max())
    return sums


@torch.no_grad()
def _bound(segmenter: Segmenter, prepared: Prepared, raters: Tensor, seed: int) -> dict[str, Any]:
    """The exact evidence bound and its KL terms, on the training-sized patch in the middle of each image."""
    network, patch = segmenter.network.eval(), segmenter.inferer.roi_size or ()
    cut = ResizeWithPadOrCrop([*patch, -1, -1, -1][:3])
    image, masks = (
        as_images(plain(cut(each)), network.spatial_dims).to(next(network.parameters()).device)
        for each in (plain(prepared.data["image"]), regrid_labels(raters, prepared.upright, prepared.model_grid))
    )
    loss, totals = PHiSegLoss("exact", deep_supervision=False, per="image"), []
    with torch.random.fork_rng([image.device] if image.is_cuda else []):
        torch.manual_seed(seed)
        for images, labels in zip(image.split(16), masks.split(16), strict=True):
            bound = -loss.compute(network, images, labels)
            terms = [bound, *(value for name, value in loss.terms.items() if name.startswith("kl_"))]
            totals.append(torch.stack(terms).cpu().numpy() * len(images))
    total = np.sum(totals, axis=0)
    return {"patches": len(image), "evidence_bound": total[0], "kl": total[1:]}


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
