"""What training does with the validation cases: score the weights, and calibrate the intervals."""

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
from monai_phiseg.inferers.neighbours import fit_neighbours
from monai_phiseg.metrics.functional import ged_from_iou
from monai_phiseg.networks import PHiSeg
from monai_phiseg.networks.base import presence_score, presence_unit


def case_seed(seed: int, index: int) -> int:
    """Each case gets its own noise, so that sampling error averages out, whichever rank takes it."""
    return int(np.random.SeedSequence([seed, index]).generate_state(1)[0])


class Validator:
    """Calling it gives each case's GED at `num_samples` samples, weighted by its slices for a 2D network.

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

    def __call__(self) -> Tensor:
        network, scores = self.segmenter.network, []
        for prepared, raters, seed in self._prepared("validating"):
            labels = self.segmenter.draw_to_score(prepared, self.num_samples, seed).labels
            samples = self.segmenter.unfiltered(prepared, labels)
            iou = joint_iou(samples, raters, network.spatial_dims, network.out_channels)
            scores.append(ged_from_iou(iou, self.num_samples))
        cases = distributed.gather_shards(scores)
        return torch.stack([each.sum() for each in cases]).cpu() * len(cases) / sum(map(len, cases))

    def check_points(self) -> None:
        """Refuse a point that misses its object now, not after training."""
        for case in self.cases:
            self.segmenter.prepare_case(case)

    def calibrate_presence(self) -> None:
        """Make the chance of finding anything as sure as the validation cases bear out. Training overfits it first."""
        network = self.segmenter.network
        if not (isinstance(network, PHiSeg) and network.presence) or len(self.cases) < LEAST_CASES:
            return
        scores, units, shares = torch.cat(self._presences(network), dim=1)
        factors = torch.linspace(0.5, 1, 51)
        errors = (torch.special.ndtr(factors[:, None] * scores) - shares).square().mean(1)
        network.scale_presence(float(factors[errors.argmin()]), -self.lean * float(units.median()))

    def calibrate_neighbours(self) -> list[float] | None:
        """Fit, set and return the inferer's `neighbours`, if the model and the cases allow it and they are not []."""
        network, inferer = self.segmenter.network, self.segmenter.inferer
        if not (isinstance(network, PHiSeg) and network.presence and network.spatial_dims == 2 and inferer.centre_only):
            return None
        if inferer.neighbours == []:
            return None
        stacks = [case for case in self._presences(network) if case.shape[1] > 1]
        if len(stacks) < LEAST_CASES:
            return None
        inferer.neighbours = fit_neighbours([case[0] for case in stacks], [case[2] for case in stacks])
        return inferer.neighbours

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

    @torch.no_grad()
    def _presences(self, network: PHiSeg) -> list[Tensor]:
        """[3, images] per case: each one's presence score, that score's unit, and the share of raters who mark it."""
        mine = []
        for prepared, raters, _ in self._prepared("calibrating"):
            rows = []
            for images, masks in self.segmenter.middle_patches(prepared, raters):
                prior, share = network.eval().mean_prior(images), masks.flatten(2).any(2).float().mean(1)
                rows.append(torch.stack([presence_score(prior), presence_unit(prior), share]).cpu())
            mine.append(torch.cat(rows, dim=1))
        return distributed.gather_shards(mine)

    def _prepared(self, title: str) -> Iterator[tuple[Prepared, Tensor, int]]:
        """This rank's cases, with their raters and seeds."""
        for index, case in tqdm(distributed.shard(list(enumerate(self.cases))), title, leave=False, disable=None):
            yield *self.segmenter.prepare_case(case), case_seed(0, index)
