"""The work on a large volume's label maps, which a GPU does not shorten."""

from functools import partial

import numpy as np
import torch
from timing import seconds, show

from monai_phiseg.analysis.scoring import score_case, score_means
from monai_phiseg.transforms.grid import Grid, regrid_labels

GRID = Grid(np.eye(4), (320, 320, 200))


def squares_from(centre: np.ndarray) -> torch.Tensor:
    """Each voxel's squared distance, where every axis runs from -1 to 1."""
    axes = (np.linspace(-1, 1, length) - at for length, at in zip(GRID.shape, centre, strict=True))
    return torch.from_numpy(sum(np.ix_(*(axis.astype("f4") ** 2 for axis in axes))))


def main() -> None:
    squares = squares_from(np.zeros(3))
    balls = torch.stack([(squares < 0.5 + index / 1000).byte() for index in range(100)])
    chance = torch.stack([squares, 1.1 - squares]).mul(25).softmax(0)
    raters, slabs = balls[::25], torch.cat([chance, (chance + 1e-8).log()]).split(16, dim=1)

    def score(dims: int) -> None:
        score_case(balls, raters, score_means(slabs, raters, dims), dims, 2)

    show("score 100 balls in 320x320x200 against four", seconds(partial(score, 3), 1, 0))
    show("the same, slice by slice", seconds(partial(score, 2), 1, 0))
    for classes in (2, 10):
        organs = torch.zeros(4, *GRID.shape, dtype=torch.uint8)
        for index, centre in enumerate(np.random.default_rng(0).uniform(-0.65, 0.65, (classes - 1, 3)), 1):
            organs[:, squares_from(centre) < 0.1] = index
        resample = partial(regrid_labels, organs, GRID, GRID.resized(np.array([512, 512, 300])))
        show(f"resample a map of {classes} classes to 512x512x300", seconds(resample, 1, 0) / len(organs))
