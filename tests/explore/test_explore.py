import re
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from browser import open_page
from common import small
from monai.transforms import Compose
from PIL import Image

from monai_phiseg import api
from monai_phiseg.engines import Segmenter
from monai_phiseg.errors import InputError
from monai_phiseg.explore import create_app, running
from monai_phiseg.explore.drawing import Drawer
from monai_phiseg.explore.measuring import measurements
from monai_phiseg.explore.patch import Patch
from monai_phiseg.inferers import SamplingInferer
from monai_phiseg.io import Volume
from monai_phiseg.networks import DeterministicUNet, PHiSeg, ProbabilisticUNet, Sampler
from monai_phiseg.transforms import ToModelGridd

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def app(demo, tmp_path_factory):
    segmenter = api.load_model(demo / "model")
    segmenter.class_names[1] = MARKUP
    image = tmp_path_factory.mktemp("scan") / f"{MARKUP}.nii.gz"
    return create_app(segmenter, shutil.copy(demo / "phantoms" / "test_000" / "image.nii.gz", image))


def segmenter_of(network):
    inferer, classes = SamplingInferer([16] * network.spatial_dims), range(network.out_channels)
    return Segmenter(network, Compose([ToModelGridd("image")]), inferer, Compose([]), classes, list(map(str, classes)))


def scan(shape=(40, 12, 20)):
    return Volume(torch.randn(1, *shape).numpy(), np.diag([0.5, 0.5, 3, 1]))


def test_sliders_change_the_outline_and_at_zero_it_stops_varying(app):
    with running(app) as url, open_page() as page:

        def outlines():
            page.wait_for_selector("main[aria-busy=false]")
            return page.evaluate("document.querySelector('#view').toDataURL()")

        def redrawn():
            with page.expect_response(re.compile("samples")):
                page.click("#redraw")
            return outlines()

        page.goto(url)
        first, measured = outlines(), page.inner_text("#measurements")
        sliders = page.locator("[data-level]")
        sliders.first.fill("2")
        assert outlines() != first
        assert page.inner_text("#measurements") != measured
        sliders.first.fill("1")
        assert outlines() == first
        assert redrawn() != first
        for slider in sliders.all():
            slider.fill("0")
        assert outlines() == redrawn() == redrawn()

        assert page.locator("[data-stage]").count() == sliders.count() > 1
        assert "For research only" in page.inner_text("header")
        assert MARKUP in page.inner_text("h1") and MARKUP in page.inner_text("#measurements")
        assert page.is_hidden("#problem")


@pytest.mark.parametrize(
    "query", ["slice=1", "slice=x", "draw=-1", "draw=0.5", "sample=8", "temperature=1", "temperature=nan&" * 4]
)
def test_bad_values_are_refused(app, query):
    assert app.test_client().get(f"/samples?{query}").status_code == 400


def test_only_local_host_names_are_served(app):
    client = app.test_client()
    assert client.get("/", headers={"Host": "127.0.0.1:8000"}).status_code == 200
    assert client.get("/", headers={"Host": "elsewhere.invalid"}).status_code == 400


def test_a_port_in_use_is_an_input_error(app):
    with running(app) as url, pytest.raises(InputError, match="in use"), running(app, urlsplit(url).port):
        pass


def test_a_point_outside_the_scan_is_refused():
    with pytest.raises(InputError, match="outside the scan"):
        create_app(segmenter_of(small()), scan(), (500, 0, 0))


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("kind", [PHiSeg, ProbabilisticUNet, DeterministicUNet])
def test_every_network_is_served(kind, dims):
    network = small(dims, 3, kind)
    client = create_app(segmenter_of(network), scan()).test_client()
    assert ("the slice shown" in client.get("/").text) == (dims == 2)
    answer = client.get("/samples?slice=3&sample=1").json
    assert len(answer["stages"]) == len(network.latent_widths)
    assert answer["stages"][0] == answer["samples"][1]


def test_samples_are_the_samplers_and_absent_ones_are_empty_at_every_level():
    network = small(presence=True)
    patch = Patch(segmenter_of(network), scan((40, 30, 3)), (10, 7, 3), 0)
    drawer, temperature = Drawer(network, patch), [0.5, 2.0]
    drawings = [drawer(1, 5, temperature, sample)[0] for sample in range(drawer.count)]
    logits = Sampler(network)(patch.image[None, ..., 1], drawer.count, torch.Generator().manual_seed(5), temperature)
    assert np.array_equal(drawings[0].samples[..., 0], logits[0].argmax(1))
    found = drawings[0].samples.any((1, 2, 3)).tolist()
    assert [drawing.stages.any() for drawing in drawings] == found
    assert set(found) == {True, False}


@pytest.mark.parametrize(("depth", "size", "unit"), [(1, 6.0, "mm²"), (2, 36.0, "mm³")])
def test_a_slice_has_an_area_and_a_patch_a_volume(depth, size, unit):
    samples = np.zeros((2, 16, 12, depth), np.uint8)
    samples[0, 2:8, 3:7] = 1
    measured = measurements(samples, Patch(segmenter_of(small()), scan(), "centre", 0), 2)[0][0]
    assert (measured["median"], measured["unit"]) == (pytest.approx(size), unit)


def test_scans_are_shown_radiologically_and_pictures_as_stored(tmp_path):
    pixels = np.zeros((12, 14), np.uint8)
    pixels[1, 2] = 200
    Image.fromarray(pixels).save(tmp_path / "picture.png")
    in_ras = Volume(pixels.T[None, ..., None].copy(), np.eye(4))
    for source, expected in [(tmp_path / "picture.png", pixels), (in_ras, pixels[::-1, ::-1])]:
        patch = Patch(segmenter_of(small()), source, None, 0)
        assert np.array_equal(patch.on_screen(patch.image[0, ..., 0].numpy()), expected)
        overlay = patch.viewer(patch.image[0, ..., 0].numpy() > 0)["outlines"][0][0]
        assert expected[overlay["y"], overlay["x"]] == 200
