import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from common import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("bundles/*/docs/*.md")]


@pytest.mark.parametrize(
    ("page", "language", "output"),
    [
        ("drop-in", "python", "maps/image/image_uncertainty.nii.gz"),
        ("bundle", "sh", "my_model/models/model.ts"),
        ("bundle", "python", "model.onnx"),
        ("own-data", "sh", "results/image/report.html"),
    ],
)
def test_a_pages_code_runs(demo, tmp_path, page, language, output):
    code = "\n".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL))
    for name, target in (("demo", demo), ("bundles", ROOT / "bundles"), ("configs", ROOT / "configs")):
        (tmp_path / name).symlink_to(target)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / output).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", path.read_text(), re.M)
            ]
