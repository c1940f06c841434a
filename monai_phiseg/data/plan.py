"""Training settings from the data and the device. Each is derived only where the user has left it empty."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from monai_phiseg.data.facts import Facts
from monai_phiseg.data.survey import Survey
from monai_phiseg.errors import InputError, unwrapped
from monai_phiseg.io.volume import check_modality
from monai_phiseg.networks import SamplingNetwork
from monai_phiseg.networks.precision import fast_dtype
from monai_phiseg.transforms.intensity import check_hu
from monai_phiseg.transforms.spatial import unit_and_sizes

AXCODES = ("PIL", "LIP", "LPS")  # by the axis across the slices: L, P or S
PATCH_VOXELS = {("cpu", 2): 128**2, ("cpu", 3): 48**3, ("cuda", 2): 256**2, ("cuda", 3): 128**3}
BATCH_VOXELS = {"cpu": 2**17, "cuda": 2**21}
LONGEST_SECONDS = {"cpu": 15 * 60, "cuda": 4 * 3600}
FLOPS = {"cuda": 30e12, torch.bfloat16: 110e9, torch.float32: 45e9}  # sustained in training; per thread on the CPU


def lps_axes(axcodes: str) -> list[int]:
    """For each of a model's axes, its place among L, P, S; -1 for another letter."""
    return ["LRPASI".find(code) // 2 for code in axcodes]


def check_class_names(names: Sequence[str], labels: Sequence[int]) -> None:
    if len(names) != len(labels):
        raise InputError(f"class_names is {names}; give one for each of the labels {labels}")


class Planner:
    """Fills `settings` in the order of `STEPS`. Each step is a method, and sees what the earlier ones gave."""

    STEPS = (
        *("labels", "class_names", "in_channels", "modality", "axcodes", "spatial_dims", "crop_size", "intensity"),
        *(
            "fit_to_patch",
            "one_object",
            "spacing",
            "patch_size",
            "strides",
            "presence",
            "flip_axes",
            "quarter_turns",
            "batch_size",
        ),
        "steps_per_epoch",
    )

    def __init__(self, survey: Survey, settings: dict[str, Any], device: torch.device, ranks: int = 1) -> None:
        self.survey, self.plan, self.device, self.ranks = survey, dict(settings), device, ranks
        self.facts = [each for each in survey.facts if each.case.split == "training"]
        self.marked = [each for each in self.facts if each.box is not None]
        self.kind = "cuda" if device.type == "cuda" else "cpu"
        if not self.marked:
            raise InputError(
                f"{survey.data.source}: every training mask is empty; check that the right files are listed"
            )

    def derive(self) -> dict[str, Any]:
        if self.plan["patch_size"] and self.plan["spatial_dims"] not in (None, len(self.plan["patch_size"])):
            raise InputError(
                f"patch_size is {self.plan['patch_size']}; give {self.plan['spatial_dims']} sizes, as spatial_dims"
            )
        for name in self.STEPS:
            if self.plan[name] is None:
                self.plan[name] = getattr(self, name)()
        if (self.plan["crop_size"] and self.plan["spatial_dims"] == 3) or (
            self.plan.get("needs_point") and not self.plan["crop_size"]
        ):
            raise InputError("a model that outlines what it is pointed at needs a crop_size, and spatial_dims 2")
        check_class_names(self.plan["class_names"], self.plan["labels"])
        self._check_scans()
        return {name: self.plan[name] for name in self.STEPS}

    def labels(self) -> list[int]:
        return self.survey.labels

    def class_names(self) -> list[str]:
        names, labels = self.survey.data.class_names, self.plan["labels"]
        return ["background", *(names.get(v, "foreground" if len(labels) == 2 else f"label_{v}") for v in labels[1:])]

    def in_channels(self) -> int:
        return self.survey.channels

    def modality(self) -> str:
        """From the data set, else from DICOM, else CT if the values are those of air. Empty means any."""
        stated = {each.modality for each in self.facts} - {""}
        has_air = self._has_air() and self.plan["in_channels"] == 1
        return self.survey.data.modality or (stated.pop() if len(stated) == 1 else "CT" if has_air else "")

    def intensity(self) -> dict[str, Any]:
        def transform(name: str, **arguments: Any) -> dict[str, Any]:
            return {"_target_": f"monai_phiseg.transforms.{name}", "keys": "image", **arguments}

        is_scaled = all(each.slices_are_scaled for each in self.facts)
        scale = transform("ScaleSlicesd" if is_scaled else "RobustNormalized")
        if self.plan["modality"] != "CT":
            return {"_target_": "Compose", "transforms": [transform("AsShownd"), scale]}
        if is_scaled:
            return scale
        ends = np.array([each.foreground for each in self.marked])
        low, high = np.percentile(ends[:, 0], 10), np.percentile(ends[:, 1], 90)
        margin = max(50, (high - low) / 4)  # what the object borders on must show too
        signed = self._has_air() and not self.plan["crop_size"]  # a crop may be all tissue
        return transform("CTWindowd", window=[round(low - margin), round(high + margin)], signed=signed)

    def axcodes(self) -> str:
        """Axial, unless the scans are single or thick slices in another plane."""
        shape, spacing = (np.median([getattr(each, name) for each in self.facts], 0) for name in ("shape", "spacing"))
        if shape.min() == 1:
            return AXCODES[2 - int(shape[::-1].argmin())]
        return AXCODES[int(spacing.argmax())] if spacing.max() > 1.5 * np.median(spacing) else AXCODES[2]

    def spatial_dims(self) -> int:
        if self.plan["patch_size"] or self.plan["crop_size"]:
            return len(self.plan["patch_size"] or self.plan["crop_size"])
        return 2 if np.median(self._per_axis(lambda each: each.shape)[:, 2]) < 12 else 3

    def crop_size(self) -> list[int]:
        """The images' size if they are slices cut around one small object each, which then is what to outline."""
        shapes, centres = self._per_axis(lambda each: each.shape)[:, :2], self._boxes().mean(1)[:, :2]
        alike = self.plan["spatial_dims"] == 2 and (shapes == shapes[0]).all() and not self.facts[0].is_picture
        centred = alike and np.mean((np.abs(centres) < shapes[0] / 10).all(1)) > 0.9
        small = np.median(np.ptp(self._boxes(), axis=1)[:, :2]) < shapes[0].min() / 5
        return shapes[0].tolist() if centred and small and len(self.plan["labels"]) == 2 else []

    def fit_to_patch(self) -> bool:
        """Pictures have no scale. Where one object fills much of each, the network should see it whole."""
        filled = (np.ptp(self._boxes(), axis=1) / [each.shape[self._order()] for each in self.marked])[:, :2].max(1)
        single = np.mean([each.is_one_object for each in self.marked]) > 0.8
        return bool(self.facts[0].is_picture and single and np.median(filled) > 0.4)

    def one_object(self) -> bool:
        """In such pictures, if the raters all but never mark a second object, neither should a sample."""
        return bool(self.plan["fit_to_patch"] and np.mean([each.is_one_object for each in self.marked]) > 0.98)

    def spacing(self) -> list | dict[str, list]:
        """The usual voxel sizes, within which nothing is resampled; coarser if most objects would not fit a patch."""
        if self.plan["fit_to_patch"]:
            return []
        dims = self.plan["spatial_dims"]
        spacings = self._per_axis(lambda each: each.spacing)[:, :dims]
        middle = np.median(spacings, 0)
        low = np.maximum(spacings.min(0), middle / 1.6) * 0.98
        high = np.minimum(spacings.max(0), middle * 1.6) * 1.02
        room = math.prod(self.plan["patch_size"] or [PATCH_VOXELS[self.kind, dims]])
        extents = (np.ptp(self._boxes(), axis=1) + 1)[:, :dims]
        if (scale := (np.median(extents.prod(1)) / room) ** (1 / dims)) > 1:
            low = high = np.maximum(middle, middle.min() * min(scale, 4))
        ranges = [[round(a, 4), round(b, 4)] for a, b in zip(low.tolist(), high.tolist(), strict=True)]
        return ranges if dims == 3 else {self._unit(): [*ranges, None]}

    def patch_size(self) -> list[int]:
        dims = self.plan["spatial_dims"]
        if self.plan["crop_size"]:
            reach = np.percentile(np.abs(self._boxes()[:, :, :2]).max((1, 2)), 95)
            return [min(16 * math.ceil((reach + 4) / 8), *self.plan["crop_size"])] * 2
        patch = 8 * np.ceil(np.percentile(self._shapes()[:, :dims], 75, axis=0) / 8)
        while patch.prod() > PATCH_VOXELS[self.kind, dims]:
            patch[np.where(patch > 8, patch * self._voxel()[:dims], 0).argmax()] -= 8
        return patch.astype(int).tolist()

    def strides(self) -> list[list[int]]:
        """Halve the axes that have voxels to spare, thick ones only once the others have caught up.

        Where the user has given the network's `channels`, there is one stride between each two of them.
        """
        size, voxel = np.array(self.plan["patch_size"]), self._voxel()[: len(self.plan["patch_size"])]
        strides: list[list[int]] = []
        channels = self.plan.get("channels")
        while len(strides) < len(channels) - 1 if channels else (size >= 4).any() and len(strides) < 6:
            stride = 1 + ((size >= 4) & (voxel < 2 * voxel[size >= 4].min(initial=np.inf)))
            size, voxel = -(-size // stride), voxel * stride
            strides.append(stride.tolist())
        return strides

    def presence(self) -> bool:
        return bool(self.plan["crop_size"])

    def flip_axes(self) -> list[int]:
        """Not an axis along which the classes keep their order, or one keeps its side: left and right, for one."""
        labels = self.plan["labels"][1:]
        sided = np.zeros(3, bool)
        for a, b in itertools.combinations([None, *labels], 2):
            gaps = [
                (each.centres[b] - (0 if a is None else each.centres[a])) / each.shape
                for each in self.marked
                if b in each.centres and (a is None or a in each.centres)
            ]
            if gaps:
                sided |= (np.abs(np.sign(gaps).mean(0)) > 0.7) & (np.abs(np.median(gaps, 0)) > 0.05)
        return [axis for axis in range(self.plan["spatial_dims"]) if not sided[self._order()[axis]]]

    def quarter_turns(self) -> bool:
        """Pictures and crops have no up; a body has."""
        return self.plan["flip_axes"] == [0, 1] and (self.facts[0].is_picture or bool(self.plan["crop_size"]))

    def batch_size(self) -> int:
        return int(np.clip(round(BATCH_VOXELS[self.kind] / math.prod(self.plan["patch_size"])), 2, 32))

    def steps_per_epoch(self) -> int:
        """As many patches as tile the training images once."""
        tiles = np.ceil(self._shapes() / [*self.plan["patch_size"], 1][:3] - 0.25).clip(1)
        patches = tiles[:, 2].sum() if self.plan["crop_size"] or self.plan["fit_to_patch"] else tiles.prod(1).sum()
        return int(np.clip(math.ceil(patches / (self.plan["batch_size"] * self.ranks)), 10, 500))

    def epochs(self, network: SamplingNetwork, prior_samples: int) -> int:
        """Twenty, or more on little data, as far as the device gets in `LONGEST_SECONDS`."""
        from torch.utils.flop_counter import FlopCounterMode  # it loads Triton, which only training should wait for

        patch, steps = self.plan["patch_size"], self.plan["steps_per_epoch"]
        image = torch.zeros(1, network.in_channels, *patch, device=next(network.parameters()).device)
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            conditions = network.eval().encode(image)
            encoding = counter.get_total_flops()
            network.predict_mean(conditions, patch)
        drawing = counter.get_total_flops() - encoding
        work = 3 * self.plan["batch_size"] * (2 * encoding + (1 + prior_samples) * drawing)
        speed = FLOPS["cuda"] if self.kind == "cuda" else FLOPS[fast_dtype(self.device)] * torch.get_num_threads()
        return max(1, round(min(max(20 * steps, 3000), LONGEST_SECONDS[self.kind] * speed / work) / steps))

    def _check_scans(self) -> None:
        """Refuse now, in every split, what the model would refuse later."""
        intensity = self.plan["intensity"]
        for each in self.survey.facts:
            path = each.case.images[0]
            check_modality(path, each.modality, self.plan["modality"], 'remove the case, or set modality to ""')
            if isinstance(intensity, dict) and intensity.get("signed") is True:
                with unwrapped(f"{path}: "):
                    check_hu(each.lowest)

    def _has_air(self) -> bool:
        return bool(np.mean([-3100 < each.lowest < -900 for each in self.facts]) > 0.8)

    def _unit(self) -> str:
        unsized = [each for each in self.survey.facts if not each.in_mm]
        if unsized and not all(np.allclose(each.spacing[self._order()[:2]], 1) for each in self.survey.facts):
            raise InputError(
                f"{unsized[0].case.images[0]}: {len(unsized)} image(s) like it state no pixel size, and the others do; "
                "remove them, or set spacing to [] to resample none"
            )
        return "pixels" if unsized else "mm"

    def _order(self) -> list[int]:
        return lps_axes(self.plan["axcodes"])

    def _per_axis(self, get: Callable[[Facts], np.ndarray]) -> np.ndarray:
        return np.array([get(each) for each in self.facts])[:, self._order()]

    def _boxes(self) -> np.ndarray:
        return np.array([each.box for each in self.marked])[:, :, self._order()]

    def _spacings(self) -> np.ndarray:
        spacings = self._per_axis(lambda each: each.spacing)
        for axis, allowed in enumerate(unit_and_sizes(self.plan["spacing"])[1]):
            if allowed is not None:
                spacings[:, axis] = spacings[:, axis].clip(np.min(allowed), np.max(allowed))
        return spacings

    def _voxel(self) -> np.ndarray:
        return np.median(self._spacings(), 0)

    def _shapes(self) -> np.ndarray:
        """Of the training images after resampling."""
        return (self._per_axis(lambda each: each.shape * each.spacing) / self._spacings()).round().clip(1)
