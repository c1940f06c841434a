"""The terms of the objectives, as pure functions."""

import torch
from torch import Tensor


def gaussian_kl(mean_q: Tensor, std_q: Tensor, mean_p: Tensor, std_p: Tensor) -> Tensor:
    """KL(q || p) of diagonal Gaussians, element by element."""
    ratio = std_q / std_p
    return 0.5 * (ratio.square() + ((mean_q - mean_p) / std_p).square() - 1) - ratio.log()


def tanimoto_distance(a: Tensor, b: Tensor) -> Tensor:
    """[B, N, C, V] and [B, M, C, V] probabilities to [B, N, M], averaged over C. On masks it is close to 1 - IoU."""
    a, b = a.transpose(1, 2), b.transpose(1, 2)
    both = a @ b.transpose(2, 3)
    either = a.square().sum(3).unsqueeze(3) + b.square().sum(3).unsqueeze(2) - both
    return 1 - ((both + 0.5) / (either + 0.5)).mean(1)


def energy_score(samples: Tensor, raters: Tensor, weights: Tensor) -> Tensor:
    """2 E d(sample, rater) - E d(sample, other sample) per image: a proper scoring rule, lowest at the raters' law.

    Args:
        samples: [B, K, C, V] foreground probabilities of K >= 2 independent samples.
        raters: [B, R, C, V] foreground masks.
        weights: [B, R], each rater's share. The score scales with their sum.
    """
    count = samples.shape[1]
    distinct = 1 - torch.eye(count, device=samples.device)
    spread = (tanimoto_distance(samples, samples) * distinct).sum((1, 2)) / (count * (count - 1))
    return ((2 * tanimoto_distance(samples, raters).mean(1) - spread[:, None]) * weights).sum(1)
