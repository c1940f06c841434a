"""The best, median and worst of an evaluation's rows, for its report."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from monai_phiseg.data import Case
from monai_phiseg.engines.segmenter import Segmenter
from monai_phiseg.networks.blocks import plain
from monai_phiseg.report import Example
from monai_phiseg.transforms.grid import Grid, regrid


class Shown(NamedTuple):
    """A slice, and a few samples in it. Every row keeps its own until the ranking is known, so they are compressed."""

    plane: Grid
    samples: bytes


def to_show(row: dict[str, Any], samples: Tensor, raters: Tensor, grid: Grid) -> Shown:
    """Of a whole volume, the slice that the raters marked most."""
    at = int(np.count_nonzero(raters.numpy(), (0, 1, 2)).argmax()) if row["slice"] is None else row["slice"]
    plane = grid.cropped((slice(0, grid.shape[0]), slice(0, grid.shape[1]), slice(at, at + 1)))
    return Shown(plane, zlib.compress(samples[..., at][row["representatives"]].numpy().tobytes(), 1))


def pick_examples(segmenter: Segmenter, cases: Sequence[Case], rows: Sequence[dict[str, Any]]) -> list[Example]:
    ranked = sorted([row for row in rows if row["raters"]["found"]] or rows, key=lambda row: row["ged"])
    chosen = {"Best": ranked[0], "Median": ranked[len(ranked) // 2], "Worst": ranked[-1]}
    return [_example(segmenter, title, row, cases[row["index"]]) for title, row in chosen.items()]


def _example(segmenter: Segmenter, title: str, row: dict[str, Any], case: Case) -> Example:
    prepared, raters = segmenter.prepare_case(case)
    (plane, packed), grid, at = row["shown"], prepared.model_grid, row["slice"]
    shown = plane.oriented(grid.axcodes)
    samples = torch.frombuffer(bytearray(zlib.decompress(packed)), dtype=torch.uint8).view(-1, *plane.shape)
    samples, raters = regrid(samples, plane, shown)[..., 0], regrid(raters, prepared.upright, shown)[..., 0]
    image = regrid(plain(prepared.data["image"])[:1], grid, shown)[0, ..., 0]
    name = case.name if at is None or prepared.upright.shape[2] == 1 else f"{case.name}, slice {at}"
    return Example(title, name, row["ged"], image.numpy(), raters.numpy(), samples.numpy(), tuple(shown.spacing[:2]))
