"""`python tests/fuzz.py KIND FOLDER COUNT`: read damaged copies of our own files, under a cap on time and memory.

Each must give what an independent reader finds in it, or an error of one line that names it.
"""

import contextlib
import gzip
import json
import resource
import signal
import sys
import warnings
from collections import Counter
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
from scanfiles import AXIAL, phantom, write_nifti, write_series

from monai_phiseg.data import load_dataset
from monai_phiseg.errors import InputError
from monai_phiseg.io import read_scan

SECONDS, MEGABYTES = 5, 200  # of processor time per file, and of memory beyond the imports'
ARRAY = phantom()
BINARY = [b"\0", b"\xff", b"\0" * 4, b"\xff" * 4, b"\xff\x7f", b"\xff\xff\xff\x7f", b"\0\0\xc0\x7f", b"9", b"-", b"e9"]
TEXT = [b"", b"\xff", b"\0", b"~x", b"null", b"[", b"[" * 9999, b"{}", b'"', b",", b"\n", b"1e999", b"\r", b"-", b"\\"]


def damage(whole, rng, header):
    """Cut short, or with one of the first `header` bytes changed, dropped or written over."""
    at, way = rng.integers(header), rng.integers(8)
    if way == 0:
        return whole[: rng.integers(len(whole))]
    if way == 1:
        return whole[:at] + whole[at + 1 :]
    filler = bytes([whole[at] ^ 1 << rng.integers(8)]) if way < 5 else BINARY[rng.integers(len(BINARY))]
    return whole[:at] + filler + whole[at + len(filler) :]


def nifti(folder, rng):
    whole = write_nifti(folder / "whole.nii", ARRAY).read_bytes()
    while True:
        copy, zipped = damage(whole, rng, 352), rng.random() < 0.3
        path = folder / ("a.nii.gz" if zipped else "a.nii")
        path.write_bytes(gzip.compress(copy) if zipped else copy)
        yield path, read_scan, check_nifti


def check_nifti(path, volume):
    if volume.shape == ARRAY.shape and (volume.array == ARRAY).all() and np.allclose(volume.affine, AXIAL):
        return
    image = nib.load(path)
    values = np.asarray(image.dataobj, np.float32).reshape(volume.shape)
    np.testing.assert_allclose(volume.array[np.isfinite(values)], values[np.isfinite(values)], rtol=1e-5)
    if not volume.oriented:  # only if the file says so
        with nib.openers.ImageOpener(path) as file:
            assert file.read(256)[252:] == bytes(4)
        return
    scale = {1: 1000, 3: 0.001}.get(int(image.header["xyzt_units"]) & 7, 1)
    np.testing.assert_allclose(volume.affine[:3], image.affine[:3] * scale, rtol=1e-5)


def dicom(folder, rng):
    series = [write_series(folder / name, ARRAY, enhanced=name == "enhanced") for name in ("classic", "enhanced")]
    while True:
        files = series[int(rng.random() < 0.3)]
        file = files[rng.choice([0, -1, len(files) // 2])]
        whole = file.read_bytes()
        file.write_bytes(damage(whole, rng, len(whole) - ARRAY.nbytes // len(files)))
        yield file.parent, read_scan, check_dicom
        file.write_bytes(whole)


def check_dicom(folder, volume):
    """No slice is lost, and each holds the values that its file now gives."""
    if volume.shape == ARRAY.shape and (volume.array == ARRAY).all() and np.allclose(volume.affine, AXIAL, atol=0.25):
        return
    assert len(volume.dicom_frames) == ARRAY.shape[2], "a slice is lost"
    for frame in volume.dicom_frames:
        header = pydicom.dcmread(frame.path, force=True)
        stored = header.pixel_array.reshape(-1, header.Rows, header.Columns)[frame.index].T
        found = {each.keyword: each.value for each in header.iterall()}
        if "PerFrameFunctionalGroupsSequence" in header:
            found |= {
                each.keyword: each.value for each in header.PerFrameFunctionalGroupsSequence[frame.index].iterall()
            }
        place = np.linalg.solve(volume.affine, [*np.array(found["ImagePositionPatient"], float) * [-1, -1, 1], 1])
        np.testing.assert_allclose(place[:2], 0, atol=0.5)
        if "resampled" not in volume.notes:
            values = stored * float(found.get("RescaleSlope") or 1) + float(found["RescaleIntercept"])
            np.testing.assert_allclose(volume.array[..., round(place[2])], values, rtol=1e-5)


def lists(folder, rng):
    entry = {"image": "a.nii", "label": ["b.nii", "c.nii"], "patient": "p", "point": [1, 2, 3]}
    wholes = {
        "datalist.json": json.dumps({"labels": {"1": "x"}, "training": [entry], "test": [entry]}).encode(),
        "cases.csv": b"image,label,patient,split,r,a,s\na.nii,b.nii,p,train,1,2,3\nd.nii,e.nii,q,test,1,2,3\n",
    }
    while True:
        for name, whole in wholes.items():
            at = rng.integers(len(whole))
            (folder / name).write_bytes(whole[:at] + TEXT[rng.integers(len(TEXT))] + whole[at + rng.integers(8) :])
            yield folder / name, load_dataset, check_list


def check_list(path, data):
    """Every case is whole, and its files can be looked for."""
    for case in data.cases:
        assert case.images and case.labels
        for file in (*case.images, *case.labels):
            with contextlib.suppress(OSError):
                file.stat()


def main(kind, folder, count):
    warnings.simplefilter("ignore")
    nib.imageglobals.logger.disabled = True
    before, outcomes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, Counter()
    copies = {"nifti": nifti, "dicom": dicom, "lists": lists}[kind](folder, np.random.default_rng(0))
    for number, (path, read, check) in zip(range(count), copies, strict=False):
        signal.setitimer(signal.ITIMER_PROF, SECONDS)  # its signal ends the process
        try:
            check(path, read(path))
            outcomes["read"] += 1
        except InputError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error), error
            outcomes["refused"] += 1
        except Exception as error:
            print(f"copy {number}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", file=sys.stderr)
            outcomes["wrong"] += 1
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < MEGABYTES * 1024, f"copy {number}"
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
