"""Scoring and predicting a whole scan with many classes, apart from the sampling."""

import json
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from commands import command

from monai_phiseg import SamplingInferer, api
from monai_phiseg.inferers import Drawn

CLASSES = 16


@cache
def organs(shape: tuple[int, ...], classes: int = CLASSES) -> np.ndarray:
    """Balls in the same places, whatever the shape."""
    labels = np.zeros(shape, "u1")
    for index, centre in enumerate(np.random.default_rng(0).uniform(-0.6, 0.6, (classes - 1, 3)), 1):
        axes = ((np.arange(n, dtype="f4") * 2 + 1) / n - 1 - at for n, at in zip(shape, centre, strict=True))
        labels[sum(np.ix_(*(axis**2 for axis in axes))) < 0.08] = index
    return labels


class GivenOrgans(SamplingInferer):
    """Gives the `organs`, each sample moved by up to two voxels, in place of sampling."""

    def draw(self, image: torch.Tensor, network: Any, num_samples: int, *_: Any, **options: Any) -> Drawn:
        one = torch.from_numpy(organs(tuple(image.shape[1:])))
        labels, moments = one.new_empty(num_samples, *one.shape), None
        for number, sample in enumerate(labels):
            sample.copy_(one.roll((number % 3, number // 3 % 3), (0, 1)))
        if options.get("moments"):
            moments = torch.full((2, CLASSES, *one.shape), 0.005)
            moments.scatter_(1, one.long().expand(2, 1, *one.shape), 0.925)
            moments[1].log_()
        return Drawn(labels, None if moments is None else moments.flatten(0, 1))


def write_case(folder: Path, name: str, shape: tuple[int, int, int]) -> dict[str, str]:
    labels, affine = organs(shape), np.diag([-0.8, -0.8, 1.5, 1])  # as the model is oriented, so its samples match
    image = np.random.default_rng(list(name.encode())).integers(-50, 50, shape, "i2") + labels * np.int16(30)
    case = {"image": f"{name}.nii", "label": f"{name}_mask.nii"}
    for array, file in zip((image, labels), case.values(), strict=True):
        nib.Nifti1Image(array, affine).to_filename(folder / file)
    return case


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, given = Path(name), {"inferer#_target_": "organs.GivenOrgans"}
        shapes = {"training": (64, 64, 32), "validation": (64, 64, 32), "test": (400, 400, 200)}
        datalist = folder / "datalist.json"
        datalist.write_text(json.dumps({split: [write_case(folder, split, shape)] for split, shape in shapes.items()}))
        settings = {"epochs": 1, "steps_per_epoch": 1, "patch_size": [32] * 3, "batch_size": 2, "spacing": [1.5] * 3}
        model = api.train(datalist, folder / "model", **settings)
        for job, data in (("predict", folder / "test.nii"), ("evaluate", datalist)):
            command(f"{job} {CLASSES} classes in 400x400x200, given samples", job, data, model, folder / job, **given)
