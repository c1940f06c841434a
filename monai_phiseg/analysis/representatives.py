"""How far samples lie from each other, and which few stand for many."""

import numpy as np
import torch
from torch import Tensor

from monai_phiseg.metrics.functional import check_values, pairwise_iou
from monai_phiseg.transforms.grid import bounding_box


def distances(samples: Tensor, num_classes: int) -> Tensor:
    """[N, N]: 1 - IoU between [N, ...] label maps."""
    return 1 - pairwise_iou(samples[None, :, *bounding_box(samples)], num_classes=num_classes)[0]


def disagreement(distance: Tensor, voters: np.ndarray) -> float:
    """The mean of the `distances` from a sample that has a vote in the consensus to any other; 1 if none has one."""
    return float(distance[voters].sum(1).mean()) / max(1, len(distance) - 1) if voters.any() else 1.0


def representative_samples(samples: Tensor, count: int, num_classes: int = 2) -> list[int]:
    """The indices of `count` of the [N, ...] label maps, picked greedily to stay closest to all in energy distance.

    They are for showing to people. Never score them: they are not independent.
    """
    check_values(samples, num_classes)
    return representatives(distances(samples, num_classes), count)


def representatives(distance: Tensor, count: int) -> list[int]:
    chosen: list[int] = []
    for size in range(1, min(count, len(distance)) + 1):
        cost = distance.mean(1) - distance[:, chosen].sum(1) / size
        cost[chosen] = torch.inf
        chosen.append(int(cost.argmin()))
    return chosen
