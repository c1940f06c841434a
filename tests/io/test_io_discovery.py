"""From files and folders to the cases of a batch."""

import pytest
from scanfiles import phantom, write_nifti, write_series

from monai_phiseg.errors import InputError
from monai_phiseg.io import find_scans, read_scan, read_volume

ARRAY = phantom((4, 4, 3))


def names(*args, **options):
    return [scan.name for scan in find_scans(*args, **options)]


@pytest.fixture
def cohort(tmp_path):
    write_nifti(tmp_path / "p1" / "ct v1.2.nii.gz", ARRAY)
    write_series(tmp_path / "p2", ARRAY, prefix="a")
    write_series(tmp_path / "p2", ARRAY + 1, prefix="b", SeriesNumber=3, SeriesDescription="Contrast")
    write_series(tmp_path / "p3", ARRAY)
    write_series(tmp_path / "p3", ARRAY, prefix="seg", SOPClassUID="1.2.840.10008.5.1.4.1.1.66.4")
    return tmp_path


def test_each_file_and_series_is_a_case(cohort):
    scans = find_scans([cohort])
    assert [scan.name for scan in scans] == ["p1_ct_v1.2", "p2_series2", "p2_series3", "p3"]
    assert [int(read_volume(scan)[0, 0, 0]) - ARRAY[0, 0, 0] for scan in scans] == [0, 0, 1, 0]
    assert names([cohort, cohort / "p3", cohort]) == names([cohort])


def test_picking_a_series_keeps_its_name(cohort):
    assert names([cohort / "p2", cohort / "p3"], series="contrast") == ["p2_series3"]
    with pytest.raises(InputError, match=r"no series matches 7.*Contrast"):
        find_scans([cohort], series=7)


def test_slices_named_one_by_one_are_one_series(cohort):
    (scan,) = find_scans((cohort / "p3").iterdir())
    assert (scan.name, read_scan(scan).shape) == ("p3", ARRAY.shape)


def test_names_are_unique_safe_and_independent_of_order(tmp_path):
    files = ["a/x.nii", "b/x.nii", "b/x.nii.gz", "a_x.nii", "=<b>.nii", "nul.nii", "é" * 120 + ".nii"]
    paths = [write_nifti(tmp_path / file, ARRAY) for file in files]
    assert names(paths) == ["a_x_2", "b_x", "b_x_2", "a_x", "b", "scan_nul", "é" * 75]
    assert names(paths[::-1]) == names(paths)[::-1]


@pytest.mark.parametrize("size", [0, 200, 700, -5])
def test_damage_fails_only_its_own_case(cohort, size):
    for path in (cohort / "p2" / "a002.dcm", cohort / "p1" / "ct v1.2.nii.gz"):
        path.write_bytes(path.read_bytes()[: min(size, path.stat().st_size - 20)])
    (cohort / "p4").mkdir()
    (cohort / "p4" / "0.dcm").touch()
    scans = find_scans([cohort])
    assert len(scans) == 5
    for scan in scans:
        if scan.name in ("p2_series3", "p3"):
            assert read_scan(scan).shape == ARRAY.shape
        else:
            with pytest.raises(InputError, match="truncated"):
                read_scan(scan)


def test_inputs_without_an_image(tmp_path):
    (tmp_path / "notes.txt").write_text("text")
    for path, cause in [(tmp_path, "no image"), (tmp_path / "notes.txt", "no image"), (tmp_path / "x", "no such file")]:
        with pytest.raises(InputError, match=cause):
            find_scans([path])
    _, stray = find_scans([write_nifti(tmp_path / "a.nii", ARRAY), tmp_path / "notes.txt"])
    with pytest.raises(InputError, match=r"notes\.txt: no image"):
        read_scan(stray)


def test_link_loop(cohort):
    expected = names([cohort])
    (cohort / "p3" / "loop").symlink_to(cohort)
    assert names([cohort]) == expected
