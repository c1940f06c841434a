"""What training does with the validation cases: choose the best weights, and calibrate the intervals."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from monai_phiseg import distributed
from monai_phiseg.analysis.intervals import calibrate
from monai_phiseg.analysis.scoring import joint_iou
from monai_phiseg.data import Case
from monai_phiseg.engines.segmenter import Prepared, Segmenter
from monai_phiseg.metrics.functional import ged_from_iou


def case_seed(seed: int, index: int) -> int:
    """Each case gets its own noise, so that sampling error averages out, whichever rank takes it."""
    return int(np.random.SeedSequence([seed, index]).generate_state(1)[0])


class Validator:
    """Calling it gives the GED of `num_samples` samples, averaged over slices for a 2D network."""

    def __init__(self, segmenter: Segmenter, dataset: Any, num_samples: int = 16, interval_samples: int = 32) -> None:
        self.segmenter, self.num_samples, self.interval_samples = segmenter, num_samples, interval_samples
        self.cases = [
            Case(tuple(map(Path, data["image"])), tuple(map(Path, data["label"])), point=data["point"])
            for data in dataset.data
        ]

    def __call__(self) -> float:
        network, scores = self.segmenter.network, []
        for prepared, labels, raters in self._drawn(self.num_samples, "validating"):
            samples = self.segmenter.unfiltered(prepared, labels)
            iou = joint_iou(samples, raters, network.spatial_dims, network.out_channels)
            scores.append(ged_from_iou(iou, self.num_samples))
        return float(torch.cat(distributed.gather_shards(scores)).mean())

    def calibrate(self) -> dict[str, list[float | None]]:
        """By measurement, then class: the factor of its intervals, or None where the cases do not allow one."""
        cases = distributed.gather_shards(
            [
                self.segmenter.measure_both(prepared, self.segmenter.finish(prepared, labels)["samples"], raters)
                for prepared, labels, raters in self._drawn(self.interval_samples, "calibrating")
            ]
        )
        return {
            name: [calibrate(each) for each in zip(*(case[name] for case in cases), strict=True)] for name in cases[0]
        }

    def _drawn(self, count: int, title: str) -> Iterator[tuple[Prepared, Tensor, Tensor]]:
        for index, case in tqdm(distributed.shard(list(enumerate(self.cases))), title, leave=False, disable=None):
            prepared, raters = self.segmenter.prepare_case(case)
            yield prepared, self.segmenter.draw(prepared, count, case_seed(0, index)).labels, raters
