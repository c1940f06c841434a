"""A model at work on one case. Validation, calibration, evaluation and prediction all go through it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.transforms import Compose, LoadImaged, ResizeWithPadOrCrop
from torch import Tensor

from monai_phiseg.analysis.intervals import Measured
from monai_phiseg.analysis.measurements import measure, slice_axis
from monai_phiseg.analysis.representatives import disagreement
from monai_phiseg.data import Case
from monai_phiseg.data.plan import check_class_names
from monai_phiseg.errors import unwrapped
from monai_phiseg.inferers import Drawn, SamplingInferer
from monai_phiseg.io import Volume, as_meta_tensor, read_channels
from monai_phiseg.io.volume import check_modality
from monai_phiseg.networks import SamplingNetwork
from monai_phiseg.networks.blocks import like, plain
from monai_phiseg.transforms import AsShown, KeepAtPointd, LoadRaters, SummariseSamplesd
from monai_phiseg.transforms.grid import (
    Box,
    Grid,
    as_images,
    bounding_box,
    grid_of,
    overlap,
    regrid_labels,
    source_axes,
    union,
    widened,
)
from monai_phiseg.transforms.point import raters_at_point

ZOOMS = (1.5, 2.25, 3.4)  # wider windows, tried in turn until the object fits
FULL, NEARLY_FULL = 0.85, 0.7


class Prepared(NamedTuple):
    volume: Volume  # as it was read
    data: dict[str, Any]  # after the preprocessing
    scored: Box | None = None  # of the upright grid: outside it, neither the model nor a rater marks anything

    @property
    def grid(self) -> Grid:
        return Grid(self.volume.affine, self.volume.shape)

    @property
    def shown(self) -> np.ndarray:
        """The file's values, turned if viewers show it as its negative."""
        if not self.volume.negative:
            return self.volume.array
        return plain(AsShown()(as_meta_tensor(self.volume))).numpy().astype(self.volume.array.dtype)

    @property
    def model_grid(self) -> Grid:
        return grid_of(self.data["image"])

    @property
    def upright(self) -> Grid:
        """The file's `scored` voxels with their axes in the model's order, so that the last runs across its slices."""
        whole = self.grid.transposed(source_axes(self.grid, self.model_grid))
        return whole if self.scored is None else whole.cropped(self.scored)


class Segmenter:
    """A network with its preprocessing, inferer and postprocessing.

    Args:
        labels: the user's value for each class.
        class_names: a name that several classes share gains their labels.
        modality: scans that state another one are refused. Empty means any.
    """

    def __init__(
        self,
        network: SamplingNetwork,
        preprocessing: Compose,
        inferer: SamplingInferer,
        postprocessing: Compose,
        labels: Sequence[int],
        class_names: Sequence[str],
        modality: str = "",
    ) -> None:
        self.network, self.inferer, self.postprocessing = network, inferer, postprocessing
        # Files are read here, since writing results needs more of their headers than a MetaTensor keeps.
        self.preprocessing = Compose([step for step in preprocessing.transforms if not isinstance(step, LoadImaged)])
        check_class_names(class_names, labels)
        voxel = torch.zeros(1, 1, *[1] * network.spatial_dims)  # refuse a temperature now, not after training
        network.prepare_noise(voxel, 1, torch.Generator(), inferer.temperature, None)
        self.labels, self.modality = list(labels), modality
        self.class_names = [  # results are filed by name
            f"{name}_{label}" if class_names[1:].count(name) > 1 else name
            for name, label in zip(class_names, labels, strict=True)
        ]

    def sample(self, source: Any, point: Any = None, num_samples: int = 32, seed: int = 0) -> Tensor:
        """[N, X, Y, Z] class indices on the scan's own grid, as `predict` writes them."""
        return self.segment(self.prepare(source, point), num_samples, seed)["samples"]

    def segment(self, prepared: Prepared, num_samples: int, seed: int) -> dict[str, Tensor]:
        """Draw and `finish`."""
        return self.finish(prepared, self.draw(prepared, num_samples, seed).labels)

    def prepare(self, source: Any, point: Any = None) -> Prepared:
        """`source` is a file, a DICOM folder, a list with one file per channel, or a `Volume` with a channel axis."""
        volume = source if isinstance(source, Volume) else read_channels(source, self.network.in_channels)
        check_modality(volume.path, volume.modality, self.modality, "use a model for it")
        image = as_meta_tensor(volume)

        def preprocess(zoom: float) -> dict[str, Any]:
            with unwrapped(f"{volume.path}: "):
                return self.preprocessing({"image": image, "point": point, "zoom": zoom})

        data = preprocess(1)
        if self.inferer.centre_only and not 0 < self._fill(data) < FULL:
            # An object that overflows the window is cut off, or not recognised at all.
            for zoom in ZOOMS:
                wider = preprocess(zoom)
                if (fill := self._fill(wider)) * zoom > NEARLY_FULL:
                    data = wider
                    if fill < FULL:
                        break
        return Prepared(volume, data)

    def _fill(self, data: dict[str, Any]) -> float:
        """How far towards the window's edge a centred model's mean prediction reaches, from 0 to 1."""
        likeliest = self.inferer.draw(data["image"], self.network, 1, 0, temperature=0.0).labels
        found = plain(KeepAtPointd("pred")(data | {"pred": likeliest})["pred"])
        sides = zip(bounding_box(found), found.shape[1:], self.inferer.roi_size or found.shape[1:3], strict=False)
        reach = max(max(size - 2 * side.start, 2 * side.stop - size) / window for side, size, window in sides)
        return reach if found.any() else 0.0

    def prepare_case(self, case: Case) -> tuple[Prepared, Tensor]:
        """Also the raters' masks, on the `upright` grid."""
        prepared = self.prepare(case.images, case.as_data()["point"])
        raters = plain(LoadRaters(self.labels)(case.labels, prepared.grid, prepared.volume.source_format))
        if prepared.data.get("is_pointed"):
            with unwrapped(f"{prepared.volume.path}: "):
                raters = raters_at_point(raters, prepared.grid, prepared.data["point"])
        whole = prepared.upright
        raters = regrid_labels(raters, prepared.grid, whole)
        seen, marked = overlap(prepared.model_grid, whole), bounding_box(raters)
        box = union(seen, marked) if raters[:, *marked].any() else seen
        scored = (*widened(box, 1, whole.shape)[:2], slice(0, whole.shape[2]))
        return prepared._replace(scored=scored), raters[:, *scored]

    def draw(self, prepared: Prepared, num_samples: int, seed: int, **options: Any) -> Drawn:
        """On the model's grid."""
        return self.inferer.draw(prepared.data["image"], self.network, num_samples, seed, **options)

    def draw_to_score(self, prepared: Prepared, num_samples: int, seed: int, **options: Any) -> Drawn:
        """Like `draw`, but a 2D model's slices, which are scored one by one, each get their own noise.

        With shared noise, one case's sampling error would not average out over its slices.
        """
        if self.network.spatial_dims == 3:
            return self.draw(prepared, num_samples, seed, **options)
        image = plain(prepared.data["image"])
        shifts = self.inferer.presence_shifts(image, self.network)

        def slice_after_slice(count: int, dtype: torch.dtype) -> Tensor:
            return image.new_empty((count, image.shape[-1], *image.shape[1:-1]), dtype=dtype).movedim(1, -1)

        labels = slice_after_slice(num_samples, torch.uint8)
        moments = slice_after_slice(2 * self.network.out_channels, torch.float32) if options.get("moments") else None
        for z, x in enumerate(image.split(1, dim=-1)):
            shift = None if shifts is None else shifts[z]
            drawn = self.inferer.draw(x, self.network, num_samples, seed + z, shifts=shift, **options)
            labels[..., z : z + 1] = drawn.labels
            if moments is not None and drawn.moments is not None:
                moments[..., z : z + 1] = drawn.moments
        return Drawn(labels, moments)

    def unfiltered(self, prepared: Prepared, labels: Tensor) -> Tensor:
        """Samples as the network drew them, on the `upright` grid. Do not use `labels` afterwards."""
        return regrid_labels(labels, prepared.model_grid, prepared.upright, inplace=True)

    def middle_patches(self, prepared: Prepared, raters: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of the training-sized patch in the middle of each image, and its raters, on the network's device."""
        cut = ResizeWithPadOrCrop([*(self.inferer.roi_size or ()), -1, -1, -1][:3])
        device = next(self.network.parameters()).device
        images, masks = (
            as_images(plain(cut(each)), self.network.spatial_dims).to(device).split(16)
            for each in (plain(prepared.data["image"]), regrid_labels(raters, prepared.upright, prepared.model_grid))
        )
        return zip(images, masks, strict=True)

    def finish(self, prepared: Prepared, labels: Tensor) -> dict[str, Tensor]:
        """`pred`, `samples`, `probability` and `uncertainty`, on the file's grid."""
        data = self.postprocessing({**prepared.data, "pred": like(labels, prepared.data["image"])})
        return {key: plain(data[key]) for key in ("pred", "samples", "probability", "uncertainty")}

    def measure(self, masks: Tensor, grid: Grid, flat: bool = False) -> dict[str, np.ndarray]:
        part = masks[(slice(None), *bounding_box(masks))].numpy()
        return measure(part, grid.affine, slice_axis(grid.affine, grid.shape), len(self.labels), flat)

    def measure_both(self, prepared: Prepared, samples: Tensor, raters: Tensor) -> dict[str, list[Measured]]:
        """By measurement, then class: the finished samples' values beside the raters'."""
        ours, theirs = self.measure(samples, prepared.grid), self.measure(raters, prepared.upright)
        return {name: [Measured(*pair) for pair in zip(ours[name], theirs[name], strict=True)] for name in ours}

    def disagreement(self, distance: Tensor, volumes: np.ndarray) -> float:
        """What cases are ranked for review by, from their samples' `distances` and [C-1, N] volumes.

        Where the consensus is only of the samples that find something, the empty ones are no sign of agreement.
        """
        steps = self.postprocessing.transforms
        given_found = any(isinstance(step, SummariseSamplesd) and step.summarise.given_found for step in steps)
        return disagreement(distance, (volumes.sum(0) > 0) | (not given_found))

    def shown_as(self, volume: Volume) -> str:
        """The modality to window for. A file that states none is CT if the model is, unless it was scaled."""
        return volume.modality or ("CT" if self.modality == "CT" and volume.array.min() < 0 else "")

    def user_values(self, indices: Tensor) -> np.ndarray:
        """Class indices as the user's label values, in the smallest type that holds them."""
        if self.labels == list(range(len(self.labels))):
            return indices.to(torch.uint8).numpy()
        dtype = np.result_type(*map(np.min_scalar_type, self.labels))
        return np.array(self.labels, dtype)[indices.numpy().T].T
