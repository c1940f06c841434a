"""How close a set of samples is to a set of raters. Everything is batched, on the inputs' device."""

import math

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from monai_phiseg.errors import InputError
from monai_phiseg.networks.blocks import plain

EPSILON = 1e-8
_CHUNK = 1 << 24  # values at a time; also keeps float32 counts exact


def pairwise_iou(masks: Tensor, num_classes: int) -> Tensor:
    """[B, M, M] from label maps [B, M, ...], averaged over foreground classes. A class absent from both has IoU 1."""
    batch, count = masks.shape[:2]
    both = torch.zeros(num_classes - 1, batch, count, count, dtype=torch.float64, device=masks.device)
    with torch.autocast(masks.device.type, enabled=False):
        for part in plain(masks).split(max(1, _CHUNK * masks.shape[2] // masks.numel()), dim=2):
            part = part.flatten(2)
            if not part.is_cuda:  # most voxels are background in every mask
                marked = part.amax(1).amax(0).nonzero()[:, 0]
                part = part.index_select(2, marked) if 2 * len(marked) < part.shape[2] else part
            for index in range(1, num_classes):
                member = (part == index).float()
                both[index - 1] += member @ member.mT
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

    Each image has `left_out` more voxels of certain background, where every map is 0. One stands for them all.
    """
    mean, mean_log = mean.flatten(2), mean_log.flatten(2)
    maps = -torch.cat([(mean * mean_log).sum(1, keepdim=True), mean_log.gather(1, raters.flatten(2).long())], dim=1)
    constant = (maps == (0 if left_out else maps[..., :1])).all(2)
    centre = maps.sum(2, keepdim=True, dtype=torch.float64) / (maps.shape[2] + left_out)
    maps = torch.nn.functional.pad(maps, (0, 1)) - centre
    maps[..., -1] *= math.sqrt(left_out)
    maps = maps / maps.norm(dim=2, keepdim=True)
    correlation = (maps[:, :1] * maps[:, 1:]).sum(2).float()
    return correlation.masked_fill(constant[:, :1] | constant[:, 1:], torch.nan).nanmean(1)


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
    _check_maps(prediction.unsqueeze(1), raters, num_classes)
    prediction, raters = prediction.flatten(1).unsqueeze(1), raters.flatten(2)
    scores = []
    for index in range(1, num_classes):
        ours, theirs = prediction == index, raters == index
        total = ours.sum(2) + theirs.sum(2)
        scores.append(torch.where(total > 0, 2 * (ours & theirs).sum(2) / total, 1.0))
    return torch.stack(scores).mean((0, 2))


def _joint_iou(samples: Tensor, raters: Tensor, num_classes: int) -> Tensor:
    _check_maps(samples, raters, num_classes)
    dtype = torch.uint8 if num_classes <= 256 else torch.int32
    return pairwise_iou(torch.cat([plain(samples).to(dtype), plain(raters).to(samples.device, dtype)], 1), num_classes)


def _check_maps(samples: Tensor, raters: Tensor, num_classes: int) -> None:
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
