"""No patient whom a model has learnt from is scored as held out."""

import hashlib
import itertools
import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import scanfiles
import SimpleITK as sitk
from common import QUICK, rows
from PIL import Image
from scipy import ndimage

from monai_phiseg import api
from monai_phiseg.data import Case, DataSet, load_dataset
from monai_phiseg.data.splits import cases_to_score, complete_split, split_record
from monai_phiseg.data.survey import survey
from monai_phiseg.errors import InputError
from monai_phiseg.io import read_scan

MASK = np.pad(np.ones((4, 3, 3), np.uint8), [(2, 3), (2, 2), (1, 2)])


def write_case(folder, seed):
    """With no seed, a blank image."""
    folder.mkdir(parents=True)
    scanfiles.write_nifti(folder / "image.nii", 0 * MASK if seed is None else scanfiles.phantom(seed=seed))
    scanfiles.write_nifti(folder / "mask.nii", MASK)


def write_table(path, splits):
    lines = [f"p{number}/image.nii,p{number}/mask.nii,p{number},{split}" for number, split in enumerate(splits)]
    path.write_text("\n".join(["image,label,patient,split", *lines]))
    return path


def patients(cases):
    return {case.patient for case in cases}


@pytest.fixture
def cohort(tmp_path):
    for number in range(20):
        write_case(tmp_path / f"data/p{number}", number)
    return tmp_path / "data"


@pytest.mark.parametrize("with_blanks", [False, True])
def test_a_split_is_by_patient_and_survives_new_cases_and_names(tmp_path, with_blanks):
    for number in range(20):
        write_case(tmp_path / f"p{number}/a", number)
        write_case(tmp_path / f"p{number}/b", None if with_blanks else 100 + number)
    data, again = load_dataset(tmp_path), load_dataset(tmp_path)
    complete_split(data, 0)
    complete_split(again, 0)
    assert data.cases == again.cases
    training, validation, test = (patients(data.split(split)) for split in ("training", "validation", "test"))
    assert (len(training), len(validation), len(test), len(training | validation | test)) == (14, 3, 3, 20)

    record = split_record(survey(data))
    assert patients(cases_to_score(data, record, "test")) == test
    (tmp_path / min(training)).rename(tmp_path / "renamed")
    write_case(tmp_path / "renamed/c", 500)
    write_case(tmp_path / "new", 501)
    assert patients(cases_to_score(load_dataset(tmp_path), record, "test")) == test | {"new"}


def compressed(image):
    nib.load(image).to_filename(image.with_suffix(".nii.gz"))


def turned(image):
    nib.load(image).as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(image.with_name("img.nii"))


def detached(image):
    """Every case's header is then the same."""
    sitk.WriteImage(sitk.ReadImage(image), image.with_suffix(".mhd"))


def as_dicom(image):
    """Beside the mask, so that the image is the case's whole folder."""
    scan = read_scan(image)
    scanfiles.write_series(image.parent, scan.array, scan.affine)


@pytest.mark.parametrize("save", [compressed, turned, detached, as_dicom])
def test_patients_are_known_again_in_another_format_and_with_another_rater(cohort, save):
    def split_and_record():
        complete_split(data := load_dataset(cohort), 0)
        return patients(data.split("test")), split_record(survey(data))

    test, record = split_and_record()
    for image in cohort.glob("*/image.nii"):
        save(image)
        image.unlink()
        scanfiles.write_nifti(image.with_name("mask2.nii"), MASK)
    assert split_and_record() == (test, record)
    assert patients(cases_to_score(load_dataset(cohort), record, "test")) == test


def test_a_record_of_format_1_knows_its_patients_by_their_bytes(cohort):
    def stored(file):
        return hashlib.sha256(json.dumps([hashlib.sha256(file.read_bytes()).hexdigest()]).encode()).hexdigest()[:16]

    record = {
        "format_version": 1,
        "training": [stored(cohort / f"p{n}/image.nii") for n in range(18)],
        "validation": [],
    }
    assert patients(cases_to_score(load_dataset(cohort), record, "test")) == {"p18", "p19"}
    table = write_table(cohort / "cases.csv", ["train", "val", "test"])
    with pytest.raises(InputError, match="p2"):
        cases_to_score(load_dataset(table), record, "test")

    for number in range(3):
        detached(cohort / f"p{number}/image.nii")
    table.write_text(table.read_text().replace("image.nii", "image.mhd"))
    record["training"] = [stored(cohort / "p0/image.mhd")]
    assert patients(cases_to_score(load_dataset(table), record, "test")) == {"p2"}


def test_rows_with_no_split_are_trained_on_and_not_scored(cohort, tmp_path):
    table = write_table(cohort / "cases.csv", ["", "", "", "val", "test", "test"])
    model = api.train(table, tmp_path / "model", **QUICK)
    api.evaluate(table, model, tmp_path / "scores", num_samples=2)
    assert {row["patient"] for row in rows(tmp_path / "scores/cases.csv")} == {"p4", "p5"}


@pytest.mark.parametrize(
    ("other_fold", "split", "words"),
    [
        (["test", "train", "val", "test"], "test", "p0.*training"),
        (["train", "val", "test", "test"], "test", "p2.*validation"),
        (["train", "val", "train", "test"], "validation", "p1.*training"),
        (["test", "", "", ""], "test", "p0.*training"),
    ],
)
def test_another_folds_list_is_refused(cohort, other_fold, split, words):
    own = load_dataset(write_table(cohort / "own.csv", ["train", "train", "val", "test"]))
    other = load_dataset(write_table(cohort / "other.csv", other_fold))
    assert cases_to_score(own, split_record(survey(own)), split) == own.split(split)
    with pytest.raises(InputError, match=words):
        cases_to_score(other, split_record(survey(own)), split)


@pytest.mark.parametrize("seed", range(6))
def test_fine_tuning_holds_out_nobody_whom_the_first_model_learnt_from(cohort, seed):
    first = load_dataset(cohort)
    complete_split(first, 0)
    trained, validated = (patients(first.split(split)) for split in ("training", "validation"))
    for number in range(3 * seed):
        write_case(cohort / f"new{number}", 100 + number)
    second = load_dataset(cohort)
    complete_split(second, seed, split_record(survey(first)))
    assert patients(second.split("training")) >= trained and patients(second.split("validation")) >= validated
    assert second.cases == first.cases or seed


def test_a_fine_tuned_model_remembers_the_first_ones_patients(cohort, tmp_path):
    first = api.train(write_table(cohort / "first.csv", ["train"] * 6 + ["val"]), tmp_path / "first", **QUICK)
    few = write_table(cohort / "few.csv", [""] * 3)  # one of them has to validate, though all were trained on
    tuned = api.train(few, tmp_path / "tuned", start_from=first, **QUICK)
    record = json.loads((tuned / "docs/split.json").read_text())
    assert patients(cases_to_score(load_dataset(cohort), record, "test")) == {f"p{n}" for n in range(7, 20)}

    assert api.train(few, tuned, start_from=first, **QUICK) == tuned
    shutil.copyfile(tuned / "models/model.pt", first / "models/model.pt")
    with pytest.raises(InputError, match="other settings"):
        api.train(few, tuned, start_from=first, **QUICK)


def export_slices(folder, seed, split_of=lambda scan, z: "", depth=2):
    """Four scans as twelve pictures each. With a `depth` of 0, no slice has anything to do with the next."""
    rng, lines = np.random.default_rng(seed), []
    for scan in range(4):
        volume = ndimage.gaussian_filter(rng.normal(size=(12, 32, 32)), (depth, 2, 2))
        for z, plane in enumerate(np.uint8(255 * (volume - volume.min()) / np.ptp(volume))):
            paths = [folder / split_of(scan, z) / kind / f"scan{scan}_{z}.png" for kind in ("images", "masks")]
            for path, array in zip(paths, (plane, np.pad(np.ones((8, 8), "u1"), 12)), strict=True):
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(array).save(path)
            lines.append(f"{paths[0]},{paths[1]},p{scan}")
    return lines


@pytest.mark.parametrize("seed", range(3))
def test_slices_that_were_exported_as_pictures_are_not_split_one_by_one(tmp_path, seed):
    lines = export_slices(tmp_path / "loose", seed)
    export_slices(tmp_path / "shuffled", seed, lambda scan, z: "train" if z % 4 else "val")
    for name in ("loose", "shuffled"):
        with pytest.raises(InputError, match=r"scan\d_\d+.png .* neighbouring slices"):
            api.check(tmp_path / name, seed=seed)

    (tmp_path / "list.csv").write_text("\n".join(["image,label,patient", *lines]))
    export_slices(tmp_path / "by_scan", seed, lambda scan, z: "train" if scan % 2 else "val")
    export_slices(tmp_path / "unrelated", seed, depth=0)
    for name in ("list.csv", "by_scan", "unrelated"):
        assert len(api.check(tmp_path / name, seed=seed).facts) == 48


@pytest.mark.parametrize(
    "form", ["patient{:03}_frame0{}", "sub-A{}_ses-{}_T1w", "Heart_Subject {}-{}", "Pat_{}.{}", "patient{}_{}"]
)
@pytest.mark.parametrize("layout", ["{kind}s/{name}.nii", "{name}/{kind}.nii"])
def test_a_name_that_gives_the_patient_keeps_their_cases_together(tmp_path, form, layout):
    owners = {form.format(patient, visit): patient for patient in range(12) for visit in (1, 2)}
    for name, kind in itertools.product(owners, ("image", "mask")):
        scanfiles.write_nifti(tmp_path / layout.format(name=name, kind=kind), MASK)
    complete_split(data := load_dataset(tmp_path), seed=0)
    assert len({case.patient for case in data.cases}) == len({(owners[c.name], c.split) for c in data.cases}) == 12


@pytest.mark.parametrize("form", ["benign_{}", "spat1_{}", "patient{}", "sub{}", "patient1a{}"])
def test_other_names_are_each_their_own_patient(tmp_path, form):
    cases = [Case((tmp_path / f"{form.format(number)}.nii",), ()) for number in range(12)]
    assert len({case.patient for case in DataSet(tmp_path, cases).cases}) == 12


@pytest.mark.parametrize("key", ["PatientID", "StudyInstanceUID"])
def test_scans_whose_headers_name_one_patient_are_not_split_unless_a_list_says_so(tmp_path, key):
    def write(owners):
        for number, owner in enumerate(owners):
            folder = tmp_path / ("train" if number < 4 else "val") / str(number)
            scanfiles.write_series(folder / "image", scanfiles.phantom(seed=number), **{key: f"1.2.777.{owner}"})
            scanfiles.write_nifti(folder / "mask.nii", MASK)
            yield f"{folder}/image,{folder}/mask.nii,p{number},{folder.parent.name}"

    for owners in ([1, 1, 2, 2, 3, 3], [1] * 6):  # the last as an anonymiser leaves them
        assert len([*write(owners)]) == len(api.check(tmp_path).facts)
    lines = [*write([1, 1, 2, 3, 3, 4])]
    with pytest.raises(InputError, match=r"3/image .training. and .*4/image .validation.: their DICOM") as error:
        api.check(tmp_path)
    assert "1.2.777" not in str(error.value)
    (tmp_path / "list.csv").write_text("\n".join(["image,label,patient,split", *lines]))
    assert "2 validation" in api.check(tmp_path / "list.csv").describe()
