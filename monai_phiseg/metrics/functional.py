"""How close a set of samples is to a set of raters. Everything is batched, on the inputs' device."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from monai_phiseg.errors import InputError
from monai_phiseg.networks.blocks import plain

EPSILON = 1e-8
_CHUNK = 1 << 24  # values at a time; also keeps float32 counts exact


def pairwise_iou(*groups: Tensor, num_classes: int) -> Tensor:
    """[B, M, M] among all M label maps of the [B, .., ...] groups, averaged over foreground classes.

    A class absent from both has IoU 1.
    """
    both = _intersections(groups, num_classes)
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


class SnccSums:
    """S_NCC of a batch of images that are added part by part.

    Each image has `left_out` more voxels of certain background, where every map is 0.
    """

    def __init__(self, left_out: int = 0) -> None:
        self.voxels = left_out
        self.sums = self.products = self.origin = torch.zeros((), dtype=torch.float64)

    def add(self, mean: Tensor, mean_log: Tensor, raters: Tensor) -> Self:
        """The [B, C, ...] means over samples of the probabilities and of their logarithms, and [B, R, ...] labels."""
        for parts in _in_parts(_CHUNK // 8, mean, mean_log, raters):
            chance, log, marked = (each.flatten(2) for each in parts)
            maps = torch.cat([(chance * log).sum(1, keepdim=True), log.gather(1, marked.long())], dim=1).double()
            if not self.voxels:  # so that a constant map has no variance at all, and gives NaN
                self.origin = maps[..., :1]
            maps = maps - self.origin
            self.sums, self.products = self.sums + maps.sum(2, keepdim=True), self.products + maps @ maps.mT
            self.voxels += maps.shape[2]
        return self

    def result(self) -> Tensor:
        covariance = self.products - self.sums * self.sums.mT / self.voxels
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
    return SnccSums().add(probabilities.mean(1), (probabilities + EPSILON).log().mean(1), plain(raters)).result()


def compute_mean_dice(prediction: Tensor, raters: Tensor, num_classes: int = 2) -> Tensor:
    """Dice of one [B, ...] label map with each rater, averaged over raters and classes. Both empty counts as 1."""
    _check_labels(prediction.unsqueeze(1), raters, num_classes)
    both = _intersections((prediction.unsqueeze(1), raters), num_classes)
    areas = both.diagonal(dim1=2, dim2=3)
    total = areas[..., :1] + areas[..., 1:]
    return torch.where(total > 0, 2 * both[..., 0, 1:] / total, 1.0).mean((0, 2)).float()


def _intersections(groups: Sequence[Tensor], num_classes: int) -> Tensor:
    """[C-1, B, M, M]: how many voxels of each foreground class each two of the groups' label maps share."""
    first, count = groups[0], sum(group.shape[1] for group in groups)
    step = max(1, _CHUNK // 16 // (count * first[0, 0].numel()))
    if len(first) > step and not first.is_cuda:  # each image is disputed in other places
        batches = zip(*(group.split(step) for group in groups), strict=True)
        return torch.cat([_intersections(batch, num_classes) for batch in batches], dim=1)
    axes = sorted(range(2, first.dim()), key=lambda axis: (first.shape[axis] == 1, -first.stride()[axis]))
    both = torch.zeros(num_classes - 1, len(first), count, count, dtype=torch.float64, device=first.device)
    dtype = torch.uint8 if num_classes <= 256 else torch.int32
    with torch.autocast(first.device.type, enabled=False):
        for parts in _in_parts(_CHUNK, *(plain(group).permute(0, 1, *axes) for group in groups)):
            part, is_sparse = torch.cat([each.to(first.device, dtype) for each in parts], dim=1).flatten(2), False
            if not part.is_cuda:  # most voxels are the same in every mask, and need no product
                highest = part.amax(1)
                is_disputed = (highest != part.amin(1)).any(0)
                if is_sparse := bool(2 * is_disputed.count_nonzero() < len(is_disputed)):
                    part = _columns(part, is_disputed)
                    agreed = [image.bincount(minlength=num_classes)[1:] for image in highest * ~is_disputed]
                    both += torch.stack(agreed, dim=1)[..., None, None]
            for index in range(1, num_classes):
                member = part == index
                if is_sparse and num_classes > 2:  # and few of the rest hold any one class
                    member = _columns(member, member.view(torch.uint8).amax((0, 1)))
                weights = member.float()
                both[index - 1] += weights @ weights.mT
    return both


def _columns(masks: Tensor, is_kept: Tensor) -> Tensor:
    return masks.flatten(0, 1).index_select(1, is_kept.nonzero()[:, 0]).unflatten(0, masks.shape[:2])


def _in_parts(values: int, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """All cut alike along their first spatial axis, into about so many `values` together."""
    step = max(1, values * tensors[0].shape[2] // sum(each.numel() for each in tensors))
    return zip(*(each.split(step, dim=2) for each in tensors), strict=True)


def _joint_iou(samples: Tensor, raters: Tensor, num_classes: int) -> Tensor:
    _check_labels(samples, raters, num_classes)
    return pairwise_iou(samples, raters, num_classes=num_classes)


def _check_labels(samples: Tensor, raters: Tensor, num_classes: int) -> None:
    _check(samples, raters)
    for masks in (samples, raters):
        check_values(masks, num_classes)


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
