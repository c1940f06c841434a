"""Give a data set with one mask per case several synthetic raters, to try the tools on it.

    python examples/simulate_raters.py DATA OUT
    monai-phiseg study OUT/datalist.json -o study

Each simulated rater moves the outline in or out by one coarse draw plus a smooth field. They are no one's opinion.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

from monai_phiseg.data import load_dataset
from monai_phiseg.io import read_scan, write_image
from monai_phiseg.io.records import write_json

RATERS, COARSE_VOXELS, FINE_VOXELS = 3, 0.5, 0.5


def simulate(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    outside, nearest = ndimage.distance_transform_edt(mask == 0, return_indices=True)
    signed = np.where(mask > 0, 0.5 - ndimage.distance_transform_edt(mask > 0), outside - 0.5)
    field = ndimage.gaussian_filter(rng.normal(size=mask.shape), 4)
    return mask[tuple(nearest)] * (signed < COARSE_VOXELS * rng.normal() + FINE_VOXELS * field / field.std())


def main(data: str, out: Path) -> None:
    rng, cases = np.random.default_rng(0), []
    for number, case in enumerate(load_dataset(data).cases):
        mask = read_scan(case.labels[0])
        files = [write_image(out / f"{number}/synthetic{r}", simulate(mask.array, rng), mask) for r in range(RATERS)]
        images, labels = [path.resolve() for path in case.images], [path.relative_to(out) for path in files]
        cases.append({"image": images, "label": labels, "patient": case.patient})
    write_json(out / "datalist.json", {"training": cases})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
