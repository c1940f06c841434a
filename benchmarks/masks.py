"""The work on a large volume's label maps, which a GPU does not shorten."""

from functools import partial

import numpy as np
import torch
from organs import organs
from timing import seconds, show

from monai_phiseg.analysis.scoring import score_case, score_means
from monai_phiseg.transforms.grid import Grid, regrid_labels

GRID = Grid(np.eye(4), (320, 320, 200))


def main() -> None:
    squares = torch.from_numpy(sum(np.ix_(*(np.linspace(-1, 1, length).astype("f4") ** 2 for length in GRID.shape))))
    balls = torch.stack([(squares < 0.5 + index / 1000).byte() for index in range(100)])
    chance = torch.stack([squares, 1.1 - squares]).mul(25).softmax(0)
    raters, slabs = balls[::25], torch.cat([chance, (chance + 1e-8).log()]).split(16, dim=1)

    def score(dims: int) -> None:
        score_case(balls, raters, score_means(slabs, raters, dims), dims, 2)

    show("score 100 balls in 320x320x200 against four", seconds(partial(score, 3), 1, 0))
    show("the same, slice by slice", seconds(partial(score, 2), 1, 0))
    for classes in (2, 10):
        maps = torch.from_numpy(organs(GRID.shape, classes)).repeat(4, 1, 1, 1)
        resample = partial(regrid_labels, maps, GRID, GRID.resized(np.array([512, 512, 300])))
        show(f"resample a map of {classes} classes to 512x512x300", seconds(resample, 1, 0) / len(maps))
