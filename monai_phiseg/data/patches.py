"""Batches of windows, cut wherever the cases are stored."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from monai_phiseg.data.store import CaseStore, Stored
from monai_phiseg.transforms import BatchAugment


class PatchLoader:
    """An endless stream of (image, raters, each rater's weight) on `device`, at the size that `augment` takes.

    Args:
        steps_per_epoch: what `len` gives.
        foreground_share: the share of windows that are placed on a foreground voxel of a class picked at random.
        centred: the object is in the middle of each image, give or take a pointer's error, and so are the windows.
        decoy_share: the share of centred windows that miss the object, and whose masks are emptied. They teach a
            model to find nothing where nothing was pointed at, as in the slices beyond a nodule.
        one_rater: use only each case's first rater.
    """

    def __init__(
        self,
        store: CaseStore,
        augment: BatchAugment,
        device: torch.device | str,
        batch_size: int,
        steps_per_epoch: int,
        foreground_share: float = 0.33,
        centred: bool = False,
        decoy_share: float = 0.0,
        one_rater: bool = False,
    ) -> None:
        self.store, self.device = store, torch.device(device)
        self.patch, self.window = np.array(augment.patch_size), np.array(augment.window_size)
        self.batch_size, self.steps_per_epoch = batch_size, steps_per_epoch
        self.foreground_share, self.centred = foreground_share, centred
        self.decoys = round(batch_size * decoy_share) if centred else 0
        self.raters = 1 if one_rater else max(shape[1] for shape in store.shapes)
        self.channels = store[0].image.shape[1]
        slices = np.array([shape[0] for shape in store.shapes])
        self.images, self.chances = int(slices.sum()), slices / slices.sum()
        self.rng = np.random.default_rng()
        store.move_if_room(self.device)

    def __len__(self) -> int:
        return self.steps_per_epoch

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        while True:
            yield self._batch()

    def _batch(self) -> tuple[Tensor, ...]:
        home, pinned = self.store.device, self.store.device.type != self.device.type
        image, raters = (
            torch.zeros((self.batch_size, count, *self.window), dtype=dtype, device=home, pin_memory=pinned)
            for count, dtype in ((self.channels, torch.float16), (self.raters, torch.uint8))
        )
        weights = torch.zeros(self.batch_size, self.raters, pin_memory=self.device.type == "cuda")
        for row, index in enumerate(self.rng.choice(len(self.chances), self.batch_size, p=self.chances)):
            case = self.store[index]
            layer, start = self._place(case, decoy=row < self.decoys)
            first, last = start.clip(0), np.minimum(start + self.window, case.image.shape[2:])
            source, target = _slices(first, last), _slices(first - start, np.maximum(first, last) - start)
            count = min(self.raters, case.raters.shape[1])
            image[row][:, *target] = case.image[layer][:, *source]
            raters[row][:count, *target] = case.raters[layer][:count, *source]
            weights[row, :count] = 1 / count
        if self.decoys:  # a mask that still covers the middle has been pointed at
            middle = raters[(slice(self.decoys), slice(None), *_slices(self.window // 2 - 3, self.window // 2 + 3))]
            raters[: self.decoys] *= middle.amax(tuple(range(2, middle.dim())), keepdim=True) > 0
        return tuple(each.to(self.device, non_blocking=True) for each in (image, raters, weights))

    def _place(self, case: Stored, decoy: bool) -> tuple[int, np.ndarray]:
        """A slice, and the window's first voxel in it."""
        size, rng = np.array(case.image.shape[2:]), self.rng
        layer, spare = int(rng.integers(len(case.image))), size - self.patch
        # A patch may overhang a little, as the windows at the edges of a whole image do.
        low, high = np.minimum(spare, 0) - self.patch // 8, np.maximum(spare, 0) + self.patch // 8
        start = rng.integers(low, high + 1)
        if decoy:
            shift = rng.integers(self.patch // 4, self.patch // 2 + 1) * rng.choice([-1, 1], len(size))
            start[:2] = (spare // 2 + shift)[:2]
        elif self.centred:
            start[:2] = spare[:2] // 2 + (rng.normal(size=2) * 3 * rng.random()).round()
        elif len(case.marks) and rng.random() < self.foreground_share:
            layer, *voxel = rng.choice(rng.choice(case.marks.numpy())).tolist()
            start = (voxel - rng.integers(self.patch // 4, 3 * self.patch // 4 + 1)).clip(low, high)
        return layer, start - (self.window - self.patch) // 2


def _slices(first: Sequence[int] | np.ndarray, last: Sequence[int] | np.ndarray) -> list[slice]:
    return [slice(int(a), int(b)) for a, b in zip(first, last, strict=True)]
