from pathlib import Path

import pytest
import torch

from monai_phiseg import api
from monai_phiseg.data import write_phantoms

ROOT = Path(__file__).parents[1]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that need the demo share a worker, so that it is trained once."""
    for item in items:
        if "demo" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("demo"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data is not beside the repository")
    return folder


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """A few small phantoms' datalist."""
    return write_phantoms(tmp_path_factory.mktemp("phantoms"), counts=(6, 3, 3), shape=(24, 24), raters=3)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's folder, with the one model that the tests train properly."""
    return api.demo(tmp_path_factory.mktemp("demo"))
