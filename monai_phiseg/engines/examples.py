"""The best, median and worst of an evaluation's rows, for its report."""

import math
from collections.abc import Sequence
from typing import Any

from monai_phiseg.analysis.representatives import representative_samples
from monai_phiseg.data import Case
from monai_phiseg.engines.segmenter import Segmenter
from monai_phiseg.engines.validation import case_seed
from monai_phiseg.networks.blocks import plain
from monai_phiseg.report import Example
from monai_phiseg.transforms.grid import regrid, regrid_labels


def pick_examples(
    segmenter: Segmenter, cases: Sequence[Case], rows: Sequence[dict[str, Any]], num_samples: int, seed: int
) -> list[Example]:
    """Drawn again from their seeds, so that no case's samples have to be kept."""
    ranked = sorted([row for row in rows if row["raters"]["found"]] or rows, key=lambda row: row["ged"])
    chosen = {"Best": ranked[0], "Median": ranked[len(ranked) // 2], "Worst": ranked[-1]}
    return [_example(segmenter, title, row, cases[row["index"]], num_samples, seed) for title, row in chosen.items()]


def _example(segmenter: Segmenter, title: str, row: dict[str, Any], case: Case, num_samples: int, seed: int) -> Example:
    prepared, raters = segmenter.prepare_case(case)
    at = int((raters > 0).sum((0, 1, 2)).argmax()) if row["slice"] is None else row["slice"]
    grid = prepared.model_grid
    plane = prepared.upright.slices(slice(at, at + 1))
    shown = plane.oriented(grid.axcodes)
    z = grid.index_of(plane.centre)[2].round(3).clip(0, grid.shape[2] - 1)
    near = slice(0, grid.shape[2]) if row["slice"] is None else slice(math.floor(z), math.ceil(z) + 1)
    labels = segmenter.draw_to_score(prepared, num_samples, case_seed(seed, row["index"]), near).labels
    samples = regrid_labels(labels, grid.slices(near), shown)[..., 0]
    raters = regrid(raters, prepared.upright, shown)[..., 0]
    samples = samples[representative_samples(samples, 6, len(segmenter.labels))]
    image = regrid(plain(prepared.data["image"])[:1], grid, shown)[0, ..., 0]
    name = case.name if row["slice"] is None or prepared.upright.shape[2] == 1 else f"{case.name}, slice {at}"
    return Example(title, name, row["ged"], image.numpy(), raters.numpy(), samples.numpy(), tuple(shown.spacing[:2]))
