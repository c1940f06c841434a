"""What nearby slices say about whether raters mark this one.

A faint spot is either the edge of a plain object, which most raters mark, or all there is of a doubtful one. One slice
cannot tell which. A slice's presence score therefore gains from the best score nearby. Only better slices count, so
that a stack cut at its object's ends gives what a whole scan does.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor
from torch.nn import functional as F

REACH = 2  # slices to either side
LARGEST_GAP = 0.5  # so that a slice with nothing in it stays empty beside the plainest object
UNCHANGED = (1.0, 0.0, 0.0)
# No validation slice may lie beyond an object. Within these bounds, a fit cannot make such slices find much more.
BOUNDS = ((1.0, 0.0, -0.5), (1.5, 1.5, 0.0))


def terms(scores: Tensor) -> Tensor:
    """[Z, 3] from a stack's presence scores: each score, its gap to the best nearby, and 1."""
    best = F.max_pool1d(scores[None], 2 * REACH + 1, stride=1, padding=REACH)[0]
    return torch.stack([scores, (best - scores).clamp(max=LARGEST_GAP), torch.ones_like(scores)], dim=1)


def fit_neighbours(scores: Sequence[Tensor], shares: Sequence[Tensor]) -> list[float]:
    """The weights of the `terms` that best predict, for each stack, the share of raters who mark each slice."""
    known, wanted = torch.cat([terms(each) for each in scores]).double().numpy(), torch.cat(list(shares)).numpy()

    def errors(weights: np.ndarray) -> np.ndarray:  # the last three hold a fit to few slices back
        return np.concatenate([special.ndtr(known @ weights) - wanted, (weights - UNCHANGED) / 2])

    return optimize.least_squares(errors, np.mean(BOUNDS, axis=0), bounds=BOUNDS).x.round(2).tolist()
