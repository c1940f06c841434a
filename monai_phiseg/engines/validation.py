"""What training does with the validation cases: choose the best weights, and calibrate the intervals."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from monai_phiseg import distributed
from monai_phiseg.analysis.intervals import LEAST_CASES, calibrate
from monai_phiseg.analysis.scoring import joint_iou
from monai_phiseg.data import Case
from monai_phiseg.engines.segmenter import Prepared, Segmenter
from monai_phiseg.metrics.functional import ged_from_iou
from monai_phiseg.networks import PHiSeg
from monai_phiseg.networks.base import presence_score, presence_unit


def case_seed(seed: int, index: int) -> int:
    """Each case gets its own noise, so that sampling error averages out, whichever rank takes it."""
    return int(np.random.SeedSequence([seed, index]).generate_state(1)[0])


class Validator:
    """Calling it gives the GED of `num_samples` samples, averaged over slices for a 2D network.

    Args:
        lean: how far `calibrate_presence` lowers the typical score. At even odds an outline earns less Dice than an
            empty mask, and a small lean hardly moves the GED.
    """

    def __init__(
        self, segmenter: Segmenter, dataset: Any, num_samples: int = 16, interval_samples: int = 32, lean: float = 0.0
    ) -> None:
        self.lean = lean
        self.segmenter, self.num_samples, self.interval_samples = segmenter, num_samples, interval_samples
        self.cases = [
            Case(tuple(map(Path, data["image"])), tuple(map(Path, data["label"])), point=data["point"])
            for data in dataset.data
        ]

    def __call__(self) -> float:
        network, scores = self.segmenter.network, []
        for prepared, raters, seed in self._prepared("validating"):
            labels = self.segmenter.draw_to_score(prepared, self.num_samples, seed).labels
            samples = self.segmenter.unfiltered(prepared, labels)
            iou = joint_iou(samples, raters, network.spatial_dims, network.out_channels)
            scores.append(ged_from_iou(iou, self.num_samples))
        return float(torch.cat(distributed.gather_shards(scores)).mean())

    @torch.no_grad()
    def calibrate_presence(self) -> None:
        """Make the chance of finding anything as sure as the validation cases bear out. Training overfits it first."""
        network = self.segmenter.network.eval()
        if not (isinstance(network, PHiSeg) and network.presence) or len(self.cases) < LEAST_CASES:
            return
        rows = []
        for prepared, raters, _ in self._prepared("calibrating"):
            for images, masks in self.segmenter.middle_patches(prepared, raters):
                prior, share = network.draw_prior(images), masks.flatten(2).any(2).float().mean(1)
                rows.append(torch.stack([presence_score(prior), presence_unit(prior), share]).cpu())
        scores, units, shares = torch.cat([row for part in distributed.gather(rows) for row in part], dim=1)
        factors = torch.linspace(0.5, 1, 51)
        errors = (torch.special.ndtr(factors[:, None] * scores) - shares).square().mean(1)
        network.scale_presence(float(factors[errors.argmin()]), -self.lean * float(units.median()))

    def calibrate(self) -> dict[str, list[float | None]]:
        """By measurement, then class: the factor of its intervals, or None where the cases do not allow one."""
        mine = []
        for prepared, raters, seed in self._prepared("calibrating"):
            samples = self.segmenter.segment(prepared, self.interval_samples, seed)["samples"]
            mine.append(self.segmenter.measure_both(prepared, samples, raters))
        cases = distributed.gather_shards(mine)
        return {
            name: [calibrate(each) for each in zip(*(case[name] for case in cases), strict=True)] for name in cases[0]
        }

    def _prepared(self, title: str) -> Iterator[tuple[Prepared, Tensor, int]]:
        """This rank's cases, with their raters and seeds."""
        for index, case in tqdm(distributed.shard(list(enumerate(self.cases))), title, leave=False, disable=None):
            yield *self.segmenter.prepare_case(case), case_seed(0, index)
