"""Batches of windows, cut wherever the cases are stored."""

from collections.abc import Iterator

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
        self.shapes = np.array(store.shapes)  # per case: slices, raters, then the size
        self.raters = 1 if one_rater else int(self.shapes[:, 1].max())
        self.channels = store[0].image.shape[1]
        self.images = int(self.shapes[:, 0].sum())
        self.chances = self.shapes[:, 0] / self.images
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
        indices = self.rng.choice(len(self.chances), self.batch_size, p=self.chances)
        cases, shapes = [self.store[index] for index in indices.tolist()], self.shapes[indices]
        layers, starts = self._place(cases, shapes[:, 0], shapes[:, 2:])
        first, counts = starts.clip(0), shapes[:, 1:2].clip(max=self.raters)
        spans = np.stack([first, np.minimum(starts + self.window, shapes[:, 2:]).clip(first)], axis=2)
        rows = zip(cases, layers.tolist(), _slices(spans), _slices(spans - starts[..., None]), strict=True)
        for row, (case, layer, source, target) in enumerate(rows):
            image[row][:, *target] = case.image[layer][:, *source]
            raters[row][: case.raters.shape[1], *target] = case.raters[layer][: self.raters, *source]
        weights = torch.empty(self.batch_size, self.raters, pin_memory=self.device.type == "cuda")
        weights.copy_(torch.from_numpy((np.arange(self.raters) < counts) / counts))
        if self.decoys:  # a mask that still covers the middle has been pointed at
            middle = raters[: self.decoys, :, *(slice(side // 2 - 3, side // 2 + 3) for side in self.window)]
            raters[: self.decoys] *= middle.amax(tuple(range(2, middle.dim())), keepdim=True) > 0
        return tuple(each.to(self.device, non_blocking=True) for each in (image, raters, weights))

    def _place(self, cases: list[Stored], slices: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each case a slice, and the window's first voxel in it."""
        rng, count = self.rng, len(cases)
        layers, spare = rng.integers(slices), sizes - self.patch
        # A patch may overhang a little, as the windows at the edges of a whole image do.
        low, high = np.minimum(spare, 0) - self.patch // 8, np.maximum(spare, 0) + self.patch // 8
        starts = rng.integers(low, high + 1)
        if self.centred:
            shifts = (rng.normal(size=(count, 2)) * 3 * rng.random((count, 1))).round()
            plane, shape = self.patch[:2], (self.decoys, 2)
            shifts[: self.decoys] = rng.integers(plane // 4, plane // 2 + 1, shape) * rng.choice([-1, 1], shape)
            starts[:, :2] = spare[:, :2] // 2 + shifts
        else:
            within = rng.integers(self.patch // 4, 3 * self.patch // 4 + 1, starts.shape)
            for row in np.flatnonzero(rng.random(count) < self.foreground_share):
                if len(marks := cases[row].marks):
                    layers[row], *voxel = marks[rng.integers(len(marks)), rng.integers(marks.shape[1])].tolist()
                    starts[row] = voxel - within[row]
            starts = starts.clip(low, high)
        return layers, starts - (self.window - self.patch) // 2


def _slices(spans: np.ndarray) -> list[tuple]:
    """From [windows, axes, 2] starts and stops."""
    return [tuple(slice(*span) for span in window) for window in spans.tolist()]
