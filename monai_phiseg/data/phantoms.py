"""Synthetic cup-and-disc images, with simulated raters whose distribution is known."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from monai_phiseg.io.records import write_json
from monai_phiseg.io.volume import LPS_TO_RAS, Volume

CLASS_NAMES = ("background", "disc", "cup")
# A rater's outline is the true one with the logarithm of its radius moved by one normal draw of the coarse
# deviation, plus a smooth wave around it of the fine deviation. Each is given for the disc, then the cup.
COARSE = (0.05, 0.14)
FINE = (0.03, 0.05)


def waves(directions: np.ndarray, rng: np.random.Generator, frequency: float = 3.0, count: int = 16) -> np.ndarray:
    """A smooth random field with variance 1 over [..., dims] unit vectors."""
    phases = directions @ rng.normal(0, frequency, (directions.shape[-1], count)) + rng.uniform(0, 2 * np.pi, count)
    return np.cos(phases).sum(-1) * np.sqrt(2 / count)


@dataclass
class Phantom:
    """An ellipse with a smaller one inside it, in 2D or 3D."""

    offsets: np.ndarray  # of each voxel from the centre, in the disc's radii
    cup_ratio: float

    @classmethod
    def random(cls, shape: tuple[int, ...], rng: np.random.Generator) -> Phantom:
        size = np.array(shape)
        centre = size * rng.uniform(0.42, 0.58, len(size))
        radii = size * rng.uniform(0.22, 0.3) * rng.uniform(0.9, 1.1, len(size))
        return cls((np.moveaxis(np.indices(shape), 0, -1) - centre) / radii, rng.uniform(0.35, 0.65))

    def image(self, rng: np.random.Generator) -> np.ndarray:
        radius = np.linalg.norm(self.offsets, axis=-1)
        edges = [ndimage.gaussian_filter((radius < at) * 1.0, blur) for at, blur in ((1, 1.0), (self.cup_ratio, 2.0))]
        return (sum(edges) * rng.uniform(80, 120) + rng.normal(50, 10, radius.shape)).astype(np.float32)

    def volume(self, rng: np.random.Generator) -> Volume:
        """`image`, as a scan with voxels of 1 mm."""
        image = self.image(rng)
        return Volume(image.reshape(1, *(*image.shape, 1)[:3]), LPS_TO_RAS.copy())

    def rater(self, rng: np.random.Generator) -> np.ndarray:
        """One draw from the raters' distribution: 0 background, 1 disc, 2 cup."""
        radius = np.linalg.norm(self.offsets, axis=-1)
        directions = self.offsets / radius[..., None].clip(1e-9)
        disc, cup = (
            radius < true * np.exp(coarse * rng.normal() + fine * waves(directions, rng))
            for true, coarse, fine in zip((1, self.cup_ratio), COARSE, FINE, strict=True)
        )
        return disc.astype(np.uint8) + (disc & cup)


def write_phantoms(
    folder: str | Path,
    counts: tuple[int, int, int] = (64, 12, 12),
    shape: tuple[int, ...] = (64, 64),
    raters: int = 4,
    seed: int = 0,
) -> Path:
    """Write training, validation and test phantoms as NIfTI, and return the path of their datalist."""
    rng, datalist = np.random.default_rng(seed), {}
    for split, count in zip(("training", "validation", "test"), counts, strict=True):
        cases = []
        for name in (f"{split}_{number:03}" for number in range(count)):
            phantom = Phantom.random(shape, rng)
            arrays = {"image": phantom.image(rng)} | {f"rater{r}": phantom.rater(rng) for r in range(raters)}
            Path(folder, name).mkdir(parents=True, exist_ok=True)
            for stem, array in arrays.items():
                volume = nib.Nifti1Image(array.reshape((*shape, 1)[:3]), LPS_TO_RAS)
                volume.to_filename(Path(folder, name, f"{stem}.nii.gz"))
            image, *labels = (f"{name}/{stem}.nii.gz" for stem in arrays)
            cases.append({"image": image, "label": labels, "patient": name})
        datalist[split] = cases
    write_json(Path(folder, "datalist.json"), {"labels": dict(enumerate(CLASS_NAMES))} | datalist)
    return Path(folder, "datalist.json")
