"""From [N, ...] sampled label maps to what people look at."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.transforms import MapTransform, Transform
from scipy import ndimage, special
from torch import Tensor

from monai_phiseg.metrics.functional import check_values
from monai_phiseg.networks.blocks import like, plain
from monai_phiseg.threads import in_threads
from monai_phiseg.transforms.grid import bounding_box, lazy_zeros

SLAB = 8  # slices counted at a time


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
        labels, kinds = plain(samples).cpu(), ((1, np.uint8), (self.num_classes - 1, np.float32), (1, np.float32))
        maps = [lazy_zeros(count, labels.shape[1:], dtype) for count, dtype in kinds]
        *box, last = bounding_box(labels)
        voters = self._voters(labels[:, *box, last]) if self.given_found else len(labels)
        entropies = (special.entr(np.linspace(0, 1, len(labels) + 1)) / math.log(self.num_classes)).astype(np.float32)

        def summarise(start: int) -> None:
            slab = (slice(None), *box, slice(start, min(last.stop, start + SLAB)))
            part = labels[slab].numpy().copy("K")  # counted in long runs, whichever axis is contiguous
            check_values(torch.tensor([part.min(), part.max()]), self.num_classes)
            consensus, probability, uncertainty = (each[slab] for each in maps)
            members = ((index, part == index) for index in range(self.num_classes))
            votes = {index: each.sum(0, dtype=np.uint16) for index, each in members if not index or each.any()}
            uncertainty[0] = np.minimum(sum(entropies[each] for each in votes.values()), 1)
            most = votes.pop(0) - (len(part) - voters)
            for index, each in votes.items():
                probability[index - 1] = each / np.float32(len(part))
                np.copyto(consensus[0], index, where=each > most)
                most = np.maximum(most, each)

        in_threads(summarise, range(last.start, last.stop, SLAB))
        return Summary(*(like(torch.from_numpy(each).to(samples.device), samples) for each in maps))

    @staticmethod
    def _voters(labels: Tensor) -> int:
        """Those that find something. If no place has a majority of them, the place with the most votes decides."""
        found, peak = int(labels.flatten(1).amax(1).count_nonzero()), int(labels.count_nonzero(0).max())
        return found if 2 * peak > found else peak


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


def largest_shapes(samples: Tensor) -> Tensor:
    """Of each sample, only its largest connected foreground."""
    kept = samples.cpu().clone()
    for sample in kept.numpy():
        shapes = ndimage.label(sample, np.ones((3,) * sample.ndim))[0]
        sample[shapes != np.bincount(shapes[shapes > 0], minlength=1).argmax()] = 0
    return kept.to(samples.device)
