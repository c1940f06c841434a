import json
from contextlib import nullcontext

import numpy as np
import pytest
import scanfiles
from PIL import Image

from monai_phiseg import api
from monai_phiseg.data import find_inputs, load_dataset
from monai_phiseg.data.tables import read_points
from monai_phiseg.errors import InputError
from monai_phiseg.io import read_scan, write_seg

MASK = np.zeros((9, 7, 6), np.uint8)
MASK[2:6, 2:5, 1:4] = 1


def write(root, *names):
    """Distinct images where the name says image, and masks elsewhere."""
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        scanfiles.write_nifti(root / name, scanfiles.phantom(seed=seed) if "image" in name.lower() else MASK)


def listing(data):
    return [([p.name for p in c.images], [p.name for p in c.labels], c.patient, c.split) for c in data.cases]


EXPECTED = [(["a.nii"], ["a1.nii", "a2.nii"], "007", "training"), (["b.nii"], ["b1.nii"], "Zoë", "test")]


@pytest.mark.parametrize(
    "text",
    [
        "image,mask_ann,Bob's mask,patient,split\nd/a.nii,d/a1.nii,d/a2.nii,007,train\nd/b.nii,d/b1.nii,,Zoë,test\n",
        "image,mask,rater,patient,split\nd/a.nii,d/a1.nii,x,007,train\nd/b.nii,d/b1.nii,x,Zoë,test\nd/a.nii,d/a2.nii,y,,\n",
        "\ufeffMy study;;\r\n\r\nPatient ID;Image path;Rater 1;Rater 2;Split\r\n"
        "007; d\\a.nii ;d\\a1.nii;d\\a2.nii;Training\r\n"
        ";;;;\r\nZoë;d\\b.nii;d\\b1.nii;;TEST",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    data = load_dataset(tmp_path / "cases.csv")
    assert listing(data) == EXPECTED
    assert data.cases[0].images == (tmp_path / "d" / "a.nii",)


@pytest.mark.parametrize(
    ("fields", "patient"),
    [
        *(({name: "p1"}, "p1") for name in ("PID", "MRN", "pat_id", "Subject code", "patient_uid", "Patients")),
        ({"mrn": "123", "patient": "p1"}, "p1"),
        ({"patient_age": "61", "patient sex": "F", "object": "x"}, "a"),
    ],
)
def test_the_patient_goes_by_many_names(tmp_path, fields, patient):
    case = {"image": "a.nii", "label": "b.nii", **fields}
    (tmp_path / "a.json").write_text(json.dumps([case]))
    (tmp_path / "a.csv").write_text(f"{','.join(case)}\n{','.join(case.values())}")
    assert [load_dataset(tmp_path / name).cases[0].patient for name in ("a.json", "a.csv")] == [patient] * 2


def test_a_patient_is_the_same_in_capitals(tmp_path):
    (tmp_path / "a.csv").write_text("image,label,patient\na.nii,x.nii,p1\nb.nii,y.nii,P2\nc.nii,z.nii,P1\n")
    assert [case.patient for case in load_dataset(tmp_path / "a.csv").cases] == ["p1", "P2", "p1"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_datalists(tmp_path, encoding):
    content = {
        "labels": {"0": "background", "4": "liver"},
        "modality": {"0": "CT"},
        "training": [{"image": "a.nii", "label": ["a1.nii", "a2.nii"], "patient_id": "007", "fold": 1}],
        "test": [{"image": ["b.nii"], "label": "b1.nii", "patient": "Zoë"}],
    }
    (tmp_path / "list.json").write_text(json.dumps(content, ensure_ascii=False), encoding)
    data = load_dataset(tmp_path / "list.json")
    assert (listing(data), data.class_names[4], data.modality) == (EXPECTED, "liver", "CT")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.json", '{"training": [{"image": "a.nii", "lable": "b.nii"}]}', "case 1.*'lable'"),
        ("a.json", '{"trainng": [{"image": "a.nii", "label": "b.nii"}]}', "'trainng' is no split"),
        ("a.json", '{"training": [,]}', "line 1"),
        ("a.json", '{"training": []}', "no case"),
        ("a.json", '[{"image": "a.nii", "label": "b.nii", "pateint_id": 1}]', "looks like the patient"),
        ("a.csv", "image,label,Patinet\na.nii,b.nii,p\n", "'Patinet' looks like the patient"),
        ("a.csv", "patient,image,label\np1,a.nii,x.nii\n,b.nii,y.nii\n", "b.nii, have no patient"),
        ("a.csv", "a.nii,b.nii\n", "header"),
        ("a.csv", "image,label\na.nii,\n", "line 2"),
        ("a.csv", "image,label,split\na.nii,b.nii,holdout\n", "holdout"),
        ("a.csv", "image,label,patient\na.nii,b.nii,p\na.nii,c.nii,q\n", "line 3.*another patient"),
    ],
)
def test_a_bad_list_names_its_place(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{words}"):
        load_dataset(tmp_path / name)


def test_nnunet_and_decathlon_folders(tmp_path):
    write(tmp_path, "imagesTr/c_1_0000.nii", "imagesTr/c_1_0001.nii", "labelsTr/c_1.nii", "labelsTr/._c_1.nii")
    write(tmp_path, "imagesTr/c_10.nii", "labelsTr/c_10_ann.nii", "labelsTr/c_10_bob.nii", "imagesTs/unlabelled.nii")
    (tmp_path / "dataset.json").write_text('{"labels": {"background": 0, "tumour": 1}, "channel_names": {"0": "T1"}}')
    data = load_dataset(tmp_path)
    assert sorted(listing(data)) == [
        (["c_10.nii"], ["c_10_ann.nii", "c_10_bob.nii"], "c_10", ""),
        (["c_1_0000.nii", "c_1_0001.nii"], ["c_1.nii"], "c_1", ""),
    ]
    assert data.class_names[1] == "tumour"


@pytest.mark.parametrize("raters", [["_ann", "_bob"], ["-1"], [""]])
def test_cases_that_are_numbered_like_channels_stay_cases(tmp_path, raters):
    names = [f"case_{number:04}" for number in range(12)]
    write(tmp_path, *(f"images/{name}.nii" for name in names))
    write(tmp_path, *(f"labels/{name}{rater}.nii" for name in names for rater in raters))
    expected = [([f"{name}.nii"], [f"{name}{rater}.nii" for rater in raters], name, "") for name in names]
    assert listing(load_dataset(tmp_path)) == expected
    assert [case["name"] for case in find_inputs(tmp_path / "images", channels=3)] == names


def test_a_folder_per_case(tmp_path):
    write(tmp_path, "train/p1/a/image.nii", "train/p1/a/Ann_ImageJ.nii", "train/p1/b/t2.nii", "train/p1/b/masks/x.nii")
    scanfiles.write_series(tmp_path / "test/p2/ct", scanfiles.phantom())
    write_seg(tmp_path / "test/p2/ann.dcm", MASK, read_scan(tmp_path / "test/p2/ct"), ["background", "a"], "test")
    assert listing(load_dataset(tmp_path)) == [
        (["ct"], ["ann.dcm"], "p2", "test"),
        (["image.nii"], ["Ann_ImageJ.nii"], "p1", "training"),
        (["t2.nii"], ["x.nii"], "p1", "training"),
    ]


def test_an_unclear_or_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="no case"):
        load_dataset(tmp_path)
    write(tmp_path, "p1/one.nii", "p1/two.nii")
    with pytest.raises(InputError, match="which file is the image"):
        load_dataset(tmp_path)


def test_check_lists_every_problem_at_once(tmp_path):
    write(tmp_path, *(f"{case}/{name}.nii" for case in "abcdefg" for name in ("image", "mask")))
    (tmp_path / "a/image.nii").write_bytes(b"cut short")
    scanfiles.write_nifti(tmp_path / "b/mask.nii", MASK, scanfiles.TILTED)
    scanfiles.write_nifti(tmp_path / "c/mask.nii", MASK * 9)
    (tmp_path / "e/image.nii").write_bytes((tmp_path / "d/image.nii").read_bytes())
    rows = [f"{c}/image.nii,{c}/mask.nii,{'f' if c == 'g' else c},{'val' if c == 'g' else 'train'}" for c in "abcdefg"]
    (tmp_path / "cases.csv").write_text("\n".join(["image,label,patient,split", *rows]))
    with pytest.raises(InputError) as error:
        api.check(tmp_path / "cases.csv")
    found = str(error.value).splitlines()
    expected = [
        ("a/image", "damaged"),
        ("b/mask", "grid"),
        ("c/mask", "value 9"),
        ("g/image", "two splits"),
        ("e/image", "duplicate"),
    ]
    assert len(found) == 6
    assert all(file in line and cause in line for line, (file, cause) in zip(found, expected, strict=False))


@pytest.mark.parametrize(("apart", "is_refused"), [(5, True), (3, False)])
def test_a_file_per_organ_is_no_file_per_rater(tmp_path, apart, is_refused):
    for number in range(5):
        scanfiles.write_nifti(tmp_path / f"{number}/image.nii", scanfiles.phantom(seed=number))
        for name, mask in enumerate([MASK, np.roll(MASK, 4 if number < apart else 3, 0), 0 * MASK]):
            scanfiles.write_nifti(tmp_path / f"{number}/segmentations/{name}.nii", mask)
    with pytest.raises(InputError, match=r"in 5 cases .* not raters") if is_refused else nullcontext():
        assert "3 per case" in api.check(tmp_path).describe()


def test_check_describes_the_raters_agreement_and_spots_mixed_mask_values(tmp_path):
    for number in range(4):
        (folder := tmp_path / str(number)).mkdir()
        Image.fromarray(np.random.default_rng(number).integers(0, 9999, (8, 8), dtype="u2")).save(folder / "image.png")
        for name, width in (("a1", 2), ("a2", 4)):
            Image.fromarray(np.uint8(255) * (np.indices((8, 8))[0] < width)).save(folder / f"{name}.png")
    found = api.check(tmp_path)
    assert found.labels == [0, 255] and "IoU between raters 0.50" in found.describe()
    for name in ("a1", "a2"):
        Image.fromarray(np.eye(8, dtype="u1")).save(folder / f"{name}.png")
    with pytest.raises(InputError, match="value 1 is none"):
        api.check(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "case,r,a,s\nct.nii,-56.4,1000.5,3\n",
        'case,r,a,s\nct.nii,－５６．４,"1,000.5",3\nTotal,-56.4,1000.5,3\n',
        "Case;R (mm);A (mm);S (mm)\r\nct.nii;−56,4;1000,5;3\r\n",
        "s\ta\tr\tpath\n3\t1000.5\t-56.4\tct.nii",
    ],
)
def test_points_as_people_save_them(tmp_path, text):
    (tmp_path / "points.csv").write_bytes(text.encode())
    assert read_points(tmp_path / "points.csv") == [(tmp_path / "ct.nii", (-56.4, 1000.5, 3))]


@pytest.mark.parametrize(
    ("row", "words"), [('a,"1,234",2,3', "thousands"), ("a,1,,3", "three numbers"), ("a,1,5,2,3", "more cells")]
)
def test_an_ambiguous_point_is_refused(tmp_path, row, words):
    (tmp_path / "points.csv").write_text(f"case,r,a,s\n{row}\n")
    with pytest.raises(InputError, match=f"line 2.*{words}"):
        read_points(tmp_path / "points.csv")


def test_inputs_get_distinct_names_and_their_channels(tmp_path):
    write(tmp_path, "a/image.nii", "b/image.nii", "two/x_0000.nii", "two/x_0001.nii")
    (tmp_path / "points.csv").write_text("case,r,a,s\na/image.nii,1,2,3\na/image.nii,4,5,6\nb/image.nii,1,2,3\n")
    names = [case["name"] for case in find_inputs(tmp_path / "points.csv")]
    assert names == ["a_image_at_1_2_3", "a_image_at_4_5_6", "b_image"]
    assert [(case["name"], len(case["image"])) for case in find_inputs(tmp_path / "two", channels=2)] == [("x", 2)]
    cells = [f"two/x_000{channel}.nii,{r},0,0" for r in (1, 2) for channel in (1, 0)]
    (tmp_path / "points.csv").write_text("\n".join(["case,r,a,s", *cells]))
    files = [tmp_path / "two/x_0000.nii", tmp_path / "two/x_0001.nii"]
    found = find_inputs(tmp_path / "points.csv", channels=2)
    assert [(case["name"], case["image"]) for case in found] == [("x_at_1_0_0", files), ("x_at_2_0_0", files)]


@pytest.mark.parametrize("end", ["", "\n"])
@pytest.mark.parametrize("first", ['p,"small', '"p,small'])
def test_an_open_quotation_mark_swallows_no_row(tmp_path, first, end):
    table = tmp_path / "cases.csv"
    table.write_text(f"image,label,patient,remark\na.nii,b.nii,{first}\nc.nii,d.nii,q,large{end}")
    with pytest.raises(InputError, match="quotation mark"):
        load_dataset(table)
    table.write_text(f'image,label,patient,remark\na.nii,b.nii,p,"two\nlines"\nc.nii,d.nii,q,"large\n"{end}')
    assert [case.patient for case in load_dataset(table).cases] == ["p", "q"]
