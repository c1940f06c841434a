"""The commands, from files to files."""

import copy
import json
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from timing import seconds, show

from monai_phiseg import SamplingInferer, api
from monai_phiseg.data import write_phantoms
from monai_phiseg.inferers import Drawn


def _measured(name: str, arguments: tuple, settings: dict[str, Any]) -> tuple[float, float]:
    time = seconds(lambda: getattr(api, name)(*arguments, **settings), 1, 0)
    return time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def command(title: str, name: str, *arguments: Any, **settings: Any) -> None:
    """In a process of its own, for its peak memory. The time leaves out the imports."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        time, peak = pool.submit(_measured, name, arguments, settings).result()
    show(title, time, note=f"peak {peak:.2f} GB")


def write_ball(path: Path, shape: tuple[int, int, int], radius: float) -> None:
    """A bright ball in noisy air, at RAS (0, 0, 0)."""
    spacing = np.array([0.7, 0.7, 1.25])
    squares = np.ix_(
        *(((np.arange(n) - n / 2) * step).astype("f4") ** 2 for n, step in zip(shape, spacing, strict=True))
    )
    array = np.random.default_rng(0).integers(-900, -800, shape, dtype="i2")
    array[squares[0] + squares[1] + squares[2] < radius**2] += 880
    nib.Nifti1Image(array, nib.affines.from_matvec(np.diag(spacing), -spacing * shape / 2)).to_filename(path)


class NoSampling(SamplingInferer):
    """Gives a ball within a ball, each sample a slice further on, in place of sampling."""

    def draw(self, image: torch.Tensor, network: Any, num_samples: int, *_: Any) -> Drawn:
        labels = torch.zeros(num_samples, *image.shape[1:], dtype=torch.uint8)
        squares = sum(np.ix_(*(np.linspace(-1, 1, n, dtype="f4") ** 2 for n in image.shape[1:])))
        balls = torch.from_numpy((squares < 0.25).view("u1") + (squares < 0.05))
        for shift, sample in enumerate(labels):
            sample[shift:] = balls[: len(balls) - shift]
        return Drawn(labels, None)


class SampledOnce(SamplingInferer):
    """Gives every case the first one's samples, which leaves the work that a GPU does not shorten."""

    drawn: Drawn | None = None

    def draw(self, *arguments: Any, **options: Any) -> Drawn:
        self.drawn = self.drawn or super().draw(*arguments, **options)
        return copy.deepcopy(self.drawn)


def commands() -> None:
    for title, arguments in (
        ("--help", ("-m", "monai_phiseg", "--help")),
        ("a command that only imports and exits", ("-m", "monai_phiseg", "bundles")),
        ("importing MONAI alone", ("-c", "import monai")),
    ):
        show(title, seconds(partial(subprocess.run, [sys.executable, *arguments], capture_output=True, check=True)))
    with tempfile.TemporaryDirectory() as name:
        folder, nodule = Path(name), {"point": (0, 0, 0)}
        (folder / "ten").mkdir()
        for number in range(10):
            write_ball(folder / f"ten/{number}.nii", (512, 512, 64), 3 + number)
        write_ball(folder / "large.nii", (512, 512, 300), 10)
        for title, inputs in (("512x512x64", "ten/5.nii"), ("ten of 512x512x64", "ten"), ("512x512x300", "large.nii")):
            command(
                f"predict a nodule in {title}", "predict", folder / inputs, "lung_nodule_ct", folder / title, **nodule
            )
        scan = nib.load(folder / "large.nii")
        nib.Nifti1Image(np.uint8(np.asarray(scan.dataobj) > -400), scan.affine).to_filename(folder / "mask.nii.gz")
        case = {"image": "large.nii", "label": ["mask.nii.gz"] * 4, **nodule}
        (folder / "list.json").write_text(json.dumps({"test": [case]}))
        command("evaluate it, with four raters", "evaluate", folder / "list.json", "lung_nodule_ct", folder / "scores")


def cohorts() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, once = Path(name), {"inferer#_target_": "commands.SampledOnce"}
        datalist, model = write_phantoms(folder / "phantoms", (40, 10, 200), (128, 128)), folder / "model"
        api.train(datalist, model, epochs=1, steps_per_epoch=100, batch_size=8)
        for job, data in (("predict", sorted(folder.glob("phantoms/test_*/image.nii.gz"))), ("evaluate", datalist)):
            command(f"{job} 200 images of 128x128", job, data, model, folder / job)
            command("the same, sampled once", job, data, model, folder / f"{job} again", **once)


def volumes() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        datalist = write_phantoms(folder / "phantoms", (8, 2, 2), (96, 96, 96), raters=2)
        settings = {"epochs": 1, "steps_per_epoch": 60, "patch_size": [64, 64, 64], "batch_size": 2, "spacing": []}
        if not torch.cuda.is_available():  # at full width, the largest volume takes two cores many minutes
            settings["network_def#width"] = 0.25
        command("train 60 steps of 2 x 64x64x64", "train", datalist, folder / "model", **settings)
        command(
            "evaluate 16 samples of two 96x96x96",
            "evaluate",
            datalist,
            folder / "model",
            folder / "scores",
            num_samples=16,
        )
        for shape in ((200, 200, 200), (512, 512, 300)):
            write_ball(folder / "scan.nii", shape, shape[0] / 6)
            arguments = folder / "scan.nii", folder / "model", folder / str(shape[0])
            command(f"predict 16 samples of a whole {shape}", "predict", *arguments, num_samples=16)
        given = {"num_samples": 16, "overwrite": True, "inferer#_target_": "commands.NoSampling"}
        command("the same, with given samples", "predict", *arguments, **given)
