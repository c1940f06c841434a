import json

import pytest
from common import ROOT, python


@pytest.mark.parametrize("kind", ["nifti", "dicom", "lists"])
def test_damaged_copies_are_right_or_refused_within_the_caps(kind, tmp_path):
    result = python(ROOT / "tests/fuzz.py", kind, tmp_path, 1000)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout).keys() == {"read", "refused"}, result.stderr
