import ast
import gc
import shutil
import zipfile
from graphlib import TopologicalSorter

import pytest
import scanfiles
from common import ROOT, python

from monai_phiseg import cli

LAYERS = [
    {"allocator", "errors", "distributed", "threads", "bundles", "configs"},
    {"networks", "losses", "metrics", "transforms", "io"},
    {"inferers", "analysis", "data"},
    {"engines", "report", "explore"},
    {"api"},
    {"cli"},
]


def imports():
    """Which parts of the package each part imports."""
    found = {part: set() for layer in LAYERS for part in layer}
    for path in (ROOT / "monai_phiseg").rglob("*.py"):
        part = path.relative_to(ROOT / "monai_phiseg").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())) if not part.startswith("__") else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("monai_phiseg"):
                names = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                found[part] |= set(names) - {part, "__version__"}
    return found


def test_imports_run_one_way():
    height = {part: index for index, layer in enumerate(LAYERS) for part in layer}
    graph = imports()
    assert not [(part, used) for part in graph for used in graph[part] if height[used] > height[part]]
    assert len(list(TopologicalSorter(graph).static_order())) == len(height)


def test_help_and_the_top_level_import_nothing_heavy():
    result = python("-c", "import sys, monai_phiseg.cli; print({'torch', 'numpy', 'monai'} & set(sys.modules))")
    assert result.stdout.strip() == "set()"


def test_a_command_keeps_only_its_imports_from_the_garbage_collector():
    script = (
        "import gc; from monai_phiseg import cli; cli.main(['bundles']); print(gc.isenabled(), gc.get_freeze_count())"
    )
    enabled, frozen = python("-c", script).stdout.split()[-2:]
    assert enabled == "True" and int(frozen) > 100_000
    before = gc.get_freeze_count()
    assert cli.main(["bundles"]) == 0 and gc.get_freeze_count() <= before


def test_the_commands_load_no_compiler_that_monai_does_not():
    added = "before = set(sys.modules); import monai_phiseg.api; print(*set(sys.modules) - before)"
    names = set(python("-c", f"import sys, monai; {added}").stdout.split())
    assert "monai_phiseg.losses" in names and not names & {"torch._dynamo", "triton"}


@pytest.mark.parametrize("arguments", [[], ["train"], ["train", "data", "-o", "out", "--epoch", "1"]])
def test_a_usage_error_is_one_line(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_the_wheel_holds_every_file_and_predicts_away_from_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    folders = {"monai_phiseg": "monai_phiseg", "bundles": "monai_phiseg/bundles", "configs": "monai_phiseg/configs"}
    for folder in folders:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    expected = {
        f"{place}/{path.relative_to(source / folder)}"
        for folder, place in folders.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    built = python("-c", "from setuptools import build_meta; build_meta.build_wheel('dist')", cwd=source)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert expected <= set(wheel.namelist())
        wheel.extractall(site)
    scanfiles.write_nifti(tmp_path / "ct.nii", scanfiles.phantom())
    arguments = ["predict", tmp_path / "ct.nii", "--model", "lung_nodule_ct", "--at=19,39,108", "-o", tmp_path / "out"]
    assert python("-m", "monai_phiseg", *arguments, cwd=site).returncode == 0
    assert python("-m", "monai_phiseg", "bundles", cwd=site).stdout.strip() == str(site / "monai_phiseg/bundles")
