"""Decode DICOM frames into real-world values."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, dcmread
from pydicom.pixels import apply_modality_lut, get_decoder, pixel_array
from pydicom.uid import (
    UID,
    EnhancedCTImageStorage,
    JPEGExtended12Bit,
    MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
)

from monai_phiseg.io.dicom_frames import Frame
from monai_phiseg.io.guards import blame, damaged, native_errors, refusal

_INT16 = np.iinfo(np.int16)


def read_frames(frames: Sequence[Frame]) -> np.ndarray:
    """[frame, row, column], each rescaled by its own header: int16 where that is exact, and float32 otherwise.

    Padding becomes the darkest valid value.
    """
    _check_rescale(frames)
    array: np.ndarray = np.empty((len(frames), *frames[0].shape), np.int16)
    paddings, extremes = {}, []
    for k, frame, stored in _stored_frames(frames):
        with blame(frame.path):
            padding = _padding(frame.header, stored)
            slope, intercept = frame.slope or 1.0, frame.intercept or 0.0
            if frame.header.get("ModalityLUTSequence"):
                stored, slope, intercept = apply_modality_lut(stored, frame.header), 1.0, 0.0
        valid = stored
        if padding is not None:
            paddings[k], valid = np.packbits(padding), stored[~padding]
        ends = [float(end) * slope + intercept for end in (valid.min(), valid.max())] if valid.size else []
        extremes += ends
        whole = slope.is_integer() and intercept.is_integer()
        if array.dtype == np.int16 and not (whole and all(_INT16.min <= v <= _INT16.max for v in (*ends, slope))):
            array = array.astype(np.float32)
        if array.dtype == np.int16:  # the results fit, so any wrapping on the way cancels
            array[k] = stored
            if slope != 1:
                array[k] *= int(slope)
            array[k] += np.int64(intercept).astype(np.int16)
        else:
            array[k] = stored * slope + intercept
    darkest = (max if frames[0].negative else min)(extremes, default=0)
    for k, bits in paddings.items():
        padding = np.unpackbits(bits, count=array[k].size).view(bool).reshape(array[k].shape)
        array[k][padding] = darkest
    return array


def _check_rescale(frames: Sequence[Frame]) -> None:
    """Refuse a frame that has lost its rescale: it would be off by a thousand HU."""
    is_required = frames[0].header.get("SOPClassUID") == EnhancedCTImageStorage
    for name, neutral in (("slope", 1), ("intercept", 0)):
        values = [getattr(frame, name) for frame in frames]
        if None in values and (is_required or set(values) - {None, neutral}):
            cause = f"its Rescale{name.title()} is missing, and the series needs one"
            raise refusal(frames[values.index(None)].path, cause, "copy or export it again")


def _stored_frames(frames: Sequence[Frame]) -> Iterator[tuple[int, Frame, np.ndarray]]:
    """Each frame's place in `frames`, the frame and its stored values. A file is decoded once."""
    places = defaultdict(list)
    for k, frame in enumerate(frames):
        places[frame.path].append(k)
    for path, indices in places.items():
        first = frames[indices[0]]
        with blame(path):
            count = int(first.header.get("NumberOfFrames") or 1)
            stored = _decode(path, first.header).reshape(count, *first.shape)
        for k in indices:
            yield k, frames[k], stored[frames[k].index]


def _decode(path: Path, header: Dataset) -> np.ndarray:
    syntax = header.file_meta.TransferSyntaxUID
    deferred = header.get_item("PixelData", keep_deferred=True)
    try:
        # Pillow is pydicom's only plugin for JPEG that is not under the GPL, and it has no lossless or 12-bit mode.
        if _pydicom_decodes(syntax) and not (syntax == JPEGExtended12Bit and header.BitsStored > 8):
            with native_errors() if syntax.is_compressed else nullcontext():
                return pixel_array(header, raw=True)
        return _decode_with_itk(path, syntax)
    finally:
        header["PixelData"] = deferred  # the header outlives the read, and must not keep the pixels


def _pydicom_decodes(syntax: UID) -> bool:
    try:
        return get_decoder(syntax).is_available
    except NotImplementedError:
        return False


def _decode_with_itk(path: Path, syntax: UID) -> np.ndarray:
    """The stored values, by way of a copy that holds nothing for ITK to rescale or invert."""
    import SimpleITK as sitk

    if "JPEG" not in syntax.name:
        raise refusal(path, "its pixel data has an unsupported compression", "export the series uncompressed")
    source = dcmread(path, force=True)
    bare = Dataset(source.group_dataset(0x0028)[:0x00280104])
    bare["PixelData"] = source["PixelData"]
    bare.PhotometricInterpretation = "MONOCHROME2"
    bare.SOPClassUID, bare.SOPInstanceUID = MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "1.2"
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = syntax
    with tempfile.TemporaryDirectory() as folder, native_errors() as printed:
        bare.save_as(Path(folder, "pixels.dcm"), enforce_file_format=True)
        stored = sitk.GetArrayFromImage(sitk.ReadImage(str(Path(folder, "pixels.dcm")), imageIO="GDCMImageIO"))
    if b"Corrupt" in printed or b"Premature" in printed:
        raise damaged(path)
    return stored


def _padding(header: Dataset, stored: np.ndarray) -> np.ndarray | None:
    """Where `stored` is padding, or None if nowhere."""
    limits = [header.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if not isinstance(limits[0], int):
        return None
    # Scanners write the value as signed or unsigned whatever the pixels are; the cast reads it as the pixels' type.
    ends = np.array([limit for limit in limits if isinstance(limit, int)]).astype(f"{stored.dtype.kind}2")
    padding = (stored >= ends.min()) & (stored <= ends.max())
    return padding if padding.any() else None
