"""Preprocessed training cases: in memory up to a budget, and on disk beyond it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from monai_phiseg.errors import unwrapped
from monai_phiseg.io import atomic_path
from monai_phiseg.io.digests import digest, stamp_digest
from monai_phiseg.networks.blocks import plain
from monai_phiseg.transforms.grid import as_images

MARKS = 64  # foreground voxels kept per class and case, to centre patches on


class Stored(NamedTuple):
    image: Tensor  # [S, C, ...] float16; S is the number of slices for a 2D network, and 1 for a 3D one
    raters: Tensor  # [S, R, ...] uint8
    marks: Tensor  # [classes present, MARKS, 1 + axes] indices of foreground voxels


class CaseStore:
    """`store[index]` is a `Stored` case. Cases on disk are mapped for one access, so they never pile up in memory.

    Args:
        dataset: gives dictionaries with `image` and `label`, and lists their files in `dataset.data`.
        spatial_dims: the network's.
        memory_gb: how much of the host's memory the cases may take.
        cache_dir: where the rest go. A file there is used again while the case's files and `recipe` are unchanged.
        recipe: whatever defines the preprocessing.
    """

    def __init__(self, dataset: Any, spatial_dims: int, memory_gb: float, cache_dir: str | Path, recipe: Any) -> None:
        self.cases: list[Stored | Path] = []
        self.shapes: list[torch.Size] = []  # of the raters
        self.bytes = 0
        for index, data in enumerate(tqdm(dataset.data, "loading", unit="case", leave=False, disable=None)):
            key = digest([stamp_digest([*data["image"], *data["label"]]), data.get("point"), recipe])
            path = Path(cache_dir) / f"{key}.pt"
            with unwrapped(f"{data['image'][0]}: "):
                case = _mapped(path) if path.exists() else _prepared(dataset[index], spatial_dims)
            self.bytes += case.image.nbytes + case.raters.nbytes
            self.shapes.append(case.raters.shape)
            if self.bytes > memory_gb * 2**30 and not path.exists():
                with atomic_path(path) as temporary:
                    torch.save(tuple(case), temporary)
            self.cases.append(path if path.exists() else case)
        self.device = torch.device("cpu")

    def __getitem__(self, index: int) -> Stored:
        case = self.cases[index]
        return _mapped(case) if isinstance(case, Path) else case

    def move_if_room(self, device: torch.device) -> None:
        """Keep all the cases on a GPU, if they take under half of its free memory."""
        if device.type == "cuda" and self.bytes < torch.cuda.mem_get_info(device)[0] / 2:
            for index in range(len(self.cases)):
                image, raters, marks = self[index]
                self.cases[index] = Stored(image.to(device), raters.to(device), marks)
            self.device = device


def _mapped(path: Path) -> Stored:
    return Stored(*torch.load(path, mmap=True, weights_only=True))


def _prepared(data: dict[str, Any], spatial_dims: int) -> Stored:
    image, raters = (as_images(plain(data[key]), spatial_dims) for key in ("image", "label"))
    raters = raters.clone(memory_format=torch.contiguous_format)
    marked, rng = raters.amax(1).numpy(), np.random.default_rng(0)
    voxels = (np.flatnonzero(marked == index) for index in range(1, int(marked.max()) + 1))
    marks = [np.stack(np.unravel_index(rng.choice(each, MARKS), marked.shape), axis=1) for each in voxels if each.size]
    return Stored(image.to(torch.float16, copy=True).contiguous(), raters, torch.from_numpy(np.array(marks, np.int32)))
