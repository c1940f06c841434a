"""From [N, ...] sampled label maps to what people look at."""

import itertools
import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Transform
from scipy import ndimage
from torch import Tensor

from monai_phiseg.networks.blocks import like, plain
from monai_phiseg.transforms.grid import bounding_box, grid_of


class Summary(NamedTuple):
    consensus: Tensor  # [1, ...] uint8: the class that most samples give
    probability: Tensor  # [C-1, ...]: the share of samples that give each foreground class
    uncertainty: Tensor  # [1, ...]: the entropy of those shares, from 0 where all agree to 1


class SummariseSamples(Transform):
    """The `Summary` of samples, with their metadata.

    Args:
        num_classes: counting the background.
        given_found: take the consensus among the samples that find something, so that a faint object that was
            pointed at still gets an outline.
    """

    def __init__(self, num_classes: int = 2, given_found: bool = False) -> None:
        self.num_classes, self.given_found = num_classes, given_found

    def __call__(self, samples: Tensor) -> Summary:
        labels = plain(samples).cpu()
        box = (slice(None), *bounding_box(labels))
        part = labels[box].numpy()
        votes = np.zeros((self.num_classes, *part.shape[:0:-1]), np.float32).transpose(0, *range(part.ndim - 1, 0, -1))
        for sample in part:
            for index in range(1, self.num_classes):
                votes[index] += sample == index
        found = votes.sum(0)
        voters = len(part)
        if self.given_found:  # where those that find something disagree on the place, half the peak is the outline
            voters = sum(bool(sample.any()) for sample in part)
            voters = voters if 2 * found.max() > voters else found.max()
        votes[0] = voters - found
        maps = [_zeros(count, labels, dtype) for count, dtype in ((1, "u1"), (self.num_classes - 1, "f4"), (1, "f4"))]
        best = votes[0].copy(order="K")
        for index in range(1, self.num_classes):
            maps[0][box][0][votes[index] > best] = index
            np.maximum(best, votes[index], out=best)
        votes[0] = len(part) - found
        shares = torch.from_numpy(votes).div_(len(part))
        maps[1][box] = shares[1:].numpy()
        maps[2][box] = (torch.special.entr(shares).sum(0) / math.log(self.num_classes)).clamp_(0, 1).numpy()
        return Summary(*(like(torch.from_numpy(each).to(samples.device), samples) for each in maps))


def _zeros(count: int, labels: Tensor, dtype: str) -> np.ndarray:
    return np.zeros((count, *labels.shape[:0:-1]), dtype).transpose(0, *range(labels.dim() - 1, 0, -1))


class SummariseSamplesd(MapTransform):
    """Replace the samples at `key` by their consensus, and add `samples`, `probability` and `uncertainty`."""

    def __init__(self, key: str = "pred", num_classes: int = 2, given_found: bool = False) -> None:
        super().__init__(key)
        self.summarise = SummariseSamples(num_classes, given_found)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        samples = data[self.keys[0]]
        consensus, probability, uncertainty = self.summarise(samples)
        return {
            **data,
            self.keys[0]: consensus,
            "samples": samples,
            "probability": probability,
            "uncertainty": uncertainty,
        }


class KeepAtPointd(MapTransform):
    """Keep, of each sample, the one connected shape that best covers the `radius` mm around the data's `point`.

    A slice model can find nothing in a slice between two where it finds the same object. No rater would, so such a
    gap is first filled with what its two sides share, if it is one slice or at most `gap` mm.
    """

    def __init__(self, keys: KeysCollection, image_key: str = "image", radius: float = 5.0, gap: float = 3.0) -> None:
        super().__init__(keys)
        self.image_key, self.radius, self.gap = image_key, radius, gap

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            samples = plain(data[key]).cpu().clone()
            box = bounding_box(samples)
            grid = grid_of(data[self.image_key]).cropped(box)
            places = nib.affines.apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))
            nearness = (1 - np.linalg.norm(places - data["point"], axis=-1) / max(self.radius, *grid.spacing)).clip(0)
            near = nearness > 0
            for sample in samples[(slice(None), *box)].numpy():
                filled = np.flatnonzero(sample.any((0, 1)))
                for below, above in itertools.pairwise(filled):
                    if 0 < above - below - 1 <= max(1, self.gap / grid.spacing[2]):
                        sample[..., below + 1 : above] = np.minimum(sample[..., below], sample[..., above])[..., None]
                shapes, count = ndimage.label(sample, np.ones((3, 3, 3)))
                cover = np.bincount(shapes[near], nearness[near] ** 2, minlength=count + 1)
                cover[0] = 0
                sample[shapes != cover.argmax()] = 0
            data[key] = like(samples, data[key])
        return data
