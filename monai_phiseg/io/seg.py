"""Write a mask as a DICOM Segmentation, on highdicom."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydicom.uid import generate_uid

from monai_phiseg import __version__
from monai_phiseg.io.atomic import atomic_path
from monai_phiseg.io.guards import quiet, refusal
from monai_phiseg.io.seg_sources import link_frames, source_image
from monai_phiseg.io.volume import LPS_TO_RAS, Volume

if TYPE_CHECKING:
    from highdicom.seg import SegmentDescription

_PRODUCT = "monai-phiseg"


def write_seg(
    path: str | os.PathLike[str], mask: np.ndarray, like: Volume, class_names: Sequence[str], model_name: str
) -> None:
    """Write a class-index mask [X, Y, Z] on the grid of `like` as a binary DICOM SEG, atomically.

    Class k becomes segment k, labelled `class_names[k]`; class 0 is the background. Each frame lies on a source
    image and refers to it. Where the series was resampled, a source image takes the nearest slice of the mask.
    """
    import highdicom as hd

    if not like.dicom_frames:
        raise refusal(like.path, "a DICOM SEG needs DICOM source images", "write NIfTI for this input")
    if mask.shape != like.shape:
        raise ValueError(f"A mask of shape {mask.shape} does not lie on a grid of shape {like.shape}.")
    if len(class_names) < 2 or mask.min() < 0 or mask.max() >= len(class_names):
        raise ValueError("`class_names` must name the background and every class of the mask.")

    slices, occupied = _source_slices(like), np.asarray(mask.any(axis=(0, 1)))
    # Only the images with something on them are encoded. A SEG needs a frame, so an empty mask keeps the first.
    used = [k for k, z in enumerate(slices) if occupied[z]] or [0]
    with quiet():
        frames = [like.dicom_frames[k] for k in used]
        sources = [source_image(like, frame) for frame in frames]
        pixels = np.stack([mask[:, :, slices[k]].T for k in used]).astype(np.min_scalar_type(len(class_names) - 1))
        seg = hd.seg.Segmentation(
            source_images=sources,
            pixel_array=pixels,
            segmentation_type=hd.seg.SegmentationTypeValues.BINARY,
            segment_descriptions=_segments(class_names, model_name),
            series_instance_uid=generate_uid(None),
            series_number=900,
            sop_instance_uid=generate_uid(None),
            instance_number=1,
            manufacturer=_PRODUCT,
            manufacturer_model_name=_text(model_name),
            software_versions=__version__,
            device_serial_number="1",
            content_label="PHISEG",
            series_description=_text(f"Segmentation by {model_name}"),
            specific_character_set="ISO_IR 192",
        )
        link_frames(seg, like, {source.SOPInstanceUID: frame for source, frame in zip(sources, frames, strict=True)})
        with atomic_path(path) as temporary:
            seg.save_as(temporary, enforce_file_format=True)


def _source_slices(like: Volume) -> np.ndarray:
    """For each source frame, the nearest slice of the grid."""
    if like.dicom_frames[0].position is None:
        return np.zeros(1, int)
    positions = np.array([frame.position for frame in like.dicom_frames])
    to_slice = np.linalg.inv(LPS_TO_RAS @ like.affine)[2]
    return np.rint(positions @ to_slice[:3] + to_slice[3]).astype(int).clip(0, like.shape[2] - 1)


def _segments(class_names: Sequence[str], model_name: str) -> list[SegmentDescription]:
    import highdicom as hd

    tissue = hd.sr.CodedConcept("85756007", "SCT", "Tissue")
    family = hd.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")
    algorithm = hd.AlgorithmIdentificationSequence(_text(model_name), family, __version__)
    return [
        hd.seg.SegmentDescription(number, _text(name), tissue, tissue, "AUTOMATIC", algorithm)
        for number, name in enumerate(class_names[1:], start=1)
    ]


def _text(value: str) -> str:
    """`value` as a DICOM long string: at most 64 bytes, with no backslash or control character."""
    printable = "".join(c if c.isprintable() and c != "\\" else " " for c in value)
    return printable.encode()[:64].decode(errors="ignore").strip() or "unnamed"
