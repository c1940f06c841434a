"""How close a set of samples is to a set of raters. Everything is batched, on the inputs' device."""

import math
from collections.abc import Iterator

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from monai_phiseg.errors import InputError
from monai_phiseg.networks.blocks import plain

EPSILON = 1e-8
_CHUNK = 1 << 24  # values at a time; also keeps float32 counts exact


def pairwise_iou(masks: Tensor, num_classes: int) -> Tensor:
    """[B, M, M] from label maps [B, M, ...], averaged over foreground classes. A class absent from both has IoU 1."""
    both = _intersections(masks, num_classes)
    areas = both.diagonal(dim1=2, dim2=3)
    either = areas.unsqueeze(2) + areas.unsqueeze(3) - both
    return torch.where(either > 0, both / either, 1.0).mean(0).float()


def mean_within(distance: Tensor, unbiased: bool) -> Tensor:
    """The mean of [B, M, M] distances within one set, without the diagonal if `unbiased`. A set of one gives 0."""
    count = distance.shape[1]
    return distance.sum((1, 2)) / max(1, count * (count - unbiased))


def ged_from_iou(iou: Tensor, num_samples: int, unbiased: bool = False) -> Tensor:
    """From `pairwise_iou` of the samples followed by the raters."""
    d, n = 1 - iou, num_samples
    return 2 * d[:, :n, n:].mean((1, 2)) - mean_within(d[:, :n, :n], unbiased) - mean_within(d[:, n:, n:], unbiased)


def matched_from_iou(iou: Tensor) -> Tensor:
    """From the [B, N, R] IoU of samples with raters."""
    size = math.lcm(*iou.shape[1:])
    tiled = iou.cpu().repeat(1, size // iou.shape[1], size // iou.shape[2]).numpy()
    return iou.new_tensor([float(each[linear_sum_assignment(each, maximize=True)].mean()) for each in tiled])


def sncc_from_moments(mean: Tensor, mean_log: Tensor, raters: Tensor, left_out: int = 0) -> Tensor:
    """From the [B, C, ...] means over samples of the probabilities, and of their logarithms.

    Each image has `left_out` more voxels of certain background, where every map is 0.
    """
    sums = products = origin = mean.new_zeros((), dtype=torch.float64)
    for index, parts in enumerate(_in_parts(_CHUNK // 32, raters, mean, mean_log)):
        marked, chance, log = (each.flatten(2) for each in parts)
        maps = torch.cat([(chance * log).sum(1, keepdim=True), log.gather(1, marked.long())], dim=1).double()
        if index == 0 and not left_out:  # so that a constant map has no variance at all, and gives NaN
            origin = maps[..., :1]
        maps = maps - origin
        sums, products = sums + maps.sum(2, keepdim=True), products + maps @ maps.mT
    covariance = products - sums * sums.mT / (raters[0, 0].numel() + left_out)
    deviation = covariance.diagonal(dim1=1, dim2=2).sqrt()
    return (covariance[:, 0, 1:] / (deviation[:, :1] * deviation[:, 1:])).float().nanmean(1)


def compute_ged(samples: Tensor, raters: Tensor, num_classes: int = 2, unbiased: bool = False) -> Tensor:
    """The squared generalised energy distance with d = 1 - IoU, per image. Lower is better.

    Args:
        samples: [B, N, ...] label maps.
        raters: [B, R, ...] label maps.
        num_classes: counting the background.
        unbiased: leave out each mask's distance to itself. The literature keeps it, and a perfect sampler then
            scores above 0.
    """
    return ged_from_iou(_joint_iou(samples, raters, num_classes), samples.shape[1], unbiased)


def compute_hungarian_iou(samples: Tensor, raters: Tensor, num_classes: int = 2) -> Tensor:
    """The mean IoU of the best one-to-one matching, with both sets repeated to a common size. See `compute_ged`."""
    return matched_from_iou(_joint_iou(samples, raters, num_classes)[:, : samples.shape[1], samples.shape[1] :])


def compute_sncc(probabilities: Tensor, raters: Tensor) -> Tensor:
    """S_NCC per image: whether the samples disagree where they are wrong. NaN where the maps are constant.

    Args:
        probabilities: [B, N, C, ...], the softmax of each sample.
        raters: [B, R, ...] label maps.
    """
    probabilities = plain(probabilities).float()
    _check(probabilities[:, :, 0], raters)
    check_values(raters, probabilities.shape[2])
    if probabilities.min() < 0 or (probabilities.sum(2) - 1).abs().max() > 0.02:
        raise InputError("S_NCC takes probabilities; apply softmax(dim=2) to the samples' logits")
    return sncc_from_moments(probabilities.mean(1), (probabilities + EPSILON).log().mean(1), plain(raters))


def compute_mean_dice(prediction: Tensor, raters: Tensor, num_classes: int = 2) -> Tensor:
    """Dice of one [B, ...] label map with each rater, averaged over raters and classes. Both empty counts as 1."""
    both = _intersections(_joined(prediction.unsqueeze(1), raters, num_classes), num_classes)
    areas = both.diagonal(dim1=2, dim2=3)
    total = areas[..., :1] + areas[..., 1:]
    return torch.where(total > 0, 2 * both[..., 0, 1:] / total, 1.0).mean((0, 2)).float()


def _intersections(masks: Tensor, num_classes: int) -> Tensor:
    """[C-1, B, M, M]: how many voxels of each foreground class each two of [B, M, ...] label maps share."""
    batch, count = masks.shape[:2]
    both = torch.zeros(num_classes - 1, batch, count, count, dtype=torch.float64, device=masks.device)
    with torch.autocast(masks.device.type, enabled=False):
        for (part,) in _in_parts(_CHUNK, plain(masks)):
            part, agreed = part.flatten(2), part.new_zeros(batch, 1, 0)
            if not part.is_cuda:  # most voxels are the same in every mask, and need no product
                highest = part.amax(1, keepdim=True)
                is_disputed = (highest != part.amin(1, keepdim=True)).any(0)[0]
                if 2 * is_disputed.count_nonzero() < len(is_disputed):
                    part, agreed = part.index_select(2, is_disputed.nonzero()[:, 0]), highest * ~is_disputed
            for index in range(1, num_classes):
                member = (part == index).float()
                both[index - 1] += member @ member.mT + (agreed == index).sum(2, keepdim=True)
    return both


def _in_parts(values: int, first: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """All cut alike along their first spatial axis, into about so many `values` of the first."""
    step = max(1, values * first.shape[2] // first.numel())
    return zip(*(each.split(step, dim=2) for each in (first, *others)), strict=True)


def _joint_iou(samples: Tensor, raters: Tensor, num_classes: int) -> Tensor:
    return pairwise_iou(_joined(samples, raters, num_classes), num_classes)


def _joined(samples: Tensor, raters: Tensor, num_classes: int) -> Tensor:
    _check(samples, raters)
    for masks in (samples, raters):
        check_values(masks, num_classes)
    dtype = torch.uint8 if num_classes <= 256 else torch.int32
    return torch.cat([plain(samples).to(dtype), plain(raters).to(samples.device, dtype)], 1)


def _check(samples: Tensor, raters: Tensor) -> None:
    if samples.dim() < 3 or len(samples) != len(raters) or samples.shape[2:] != raters.shape[2:]:
        raise InputError(
            f"samples {list(samples.shape)} and raters {list(raters.shape)} must be [B, N, ...] and [B, R, ...] "
            "on one grid; turn logits into label maps with argmax(dim=2)"
        )


def check_values(masks: Tensor, num_classes: int) -> None:
    """Refuse what is no class index, and would be counted as background."""
    masks = plain(masks)
    low, high = torch.aminmax(masks)
    if low < 0 or high.item() >= num_classes or (masks.is_floating_point() and masks.frac().any()):
        wrong = low if low < 0 else high if high.item() >= num_classes else masks[masks.frac() != 0][0]
        raise InputError(
            f"a label map holds {wrong.item():g}, but the classes are 0 to {num_classes - 1}; "
            "number them so, raise num_classes or out_channels, or resample labels with mode='nearest'"
        )
