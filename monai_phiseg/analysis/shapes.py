"""Whether masks look like outlines. GED hardly sees specks and frayed edges."""

import numpy as np
from torch import Tensor

from monai_phiseg.analysis.runs import Runs
from monai_phiseg.threads import in_batches
from monai_phiseg.transforms.grid import in_memory_order


def shape_statistics(masks: Tensor) -> dict[str, float]:
    """Sums over [N, ...] label maps that are padded by background wherever they do not touch the image's edge.

    `found` counts the masks that are not empty, `components` their connected regions (diagonal neighbours join), and
    `perimeter` their voxel faces between different classes. `area_spread` is the sizes' standard deviation.
    """
    sizes, components, faces = zip(*in_batches(_count, in_memory_order(masks).numpy()), strict=True)
    areas = np.concatenate(sizes)
    return {
        "masks": len(masks),
        "found": int(np.count_nonzero(areas)),
        "components": sum(components),
        "perimeter": sum(faces),
        "area_spread": float(areas.std(ddof=1)) if len(masks) > 1 else np.nan,
    }


def _count(masks: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Each mask's size, and the regions and faces of all."""
    masks = np.ascontiguousarray(masks)
    areas = np.array([np.count_nonzero(mask) for mask in masks])
    faces = sum(int(np.count_nonzero(np.diff(masks, axis=axis))) for axis in range(1, masks.ndim))
    return areas, Runs(masks > 0).regions()[0], faces


def pool_shapes(images: list[dict[str, float]]) -> dict[str, float]:
    """Means over images. Each image's masks count as one, however many there are; empty masks have no shape."""
    found = sum(image["found"] / image["masks"] for image in images)
    spreads = [image["area_spread"] for image in images if image["masks"] > 1]
    return {
        "empty": 1 - found / len(images),
        **{
            name: sum(image[name] / image["masks"] for image in images) / found if found else np.nan
            for name in ("components", "perimeter")
        },
        "area_spread": float(np.mean(spreads)) if spreads else np.nan,
    }
