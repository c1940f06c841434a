"""The three reports, as a browser shows them."""

import base64
import io
import itertools
import tracemalloc

import browser
import numpy as np
import pytest
from nibabel.orientations import apply_orientation, inv_ornt_aff
from PIL import Image, ImageColor
from playwright.sync_api import expect

from monai_phiseg.report import Example, case_report, comparison_report, evaluation_report
from monai_phiseg.report.colours import CLASS_COLOURS
from monai_phiseg.report.extent import occupancy
from monai_phiseg.report.plane import Plane

ODD = "</script><img src=x onerror=\"throw 1\"> & 'é' {{ 1 }}"
ORIENTATIONS = [
    np.column_stack([order, signs])
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]
BRIGHT = """() => {
  const canvas = document.querySelector("#view"), { width, height } = canvas;
  const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
  const box = [width, height, 0, 0];
  for (let i = 0; i < width * height; i++) {
    if (data[4 * i] < 128) continue;
    const x = i % width, y = Math.floor(i / width);
    box.splice(0, 4, Math.min(box[0], x), Math.min(box[1], y), Math.max(box[2], x), Math.max(box[3], y));
  }
  return box.map((value, i) => value - (i % 2 ? height : width) / 2);
}"""


@pytest.fixture(scope="module")
def page():
    with browser.open_page(1000, 560) as page:
        yield page


def measurements(values, name="nodule", classes=1):
    found = [value for value in values if value]
    measure = {
        "unit": "mm³",
        "samples": values,
        "median": float(np.median(found)) if found else None,
        "interval": [min(found), max(found)] if found else None,
        "calibrated": len(values) > 1,
    }
    empty = 1 - len(found) / len(values)
    entry = {"label": 1, "share_empty": empty, "volume": measure, "diameter": {**measure, "unit": "mm"}}
    return {
        "case": name,
        "model": {"name": name, "version": "0.1.0"},
        "seed": 0,
        "num_samples": len(values),
        "settings": {name: name},
        "versions": {},
        "notes": [name],
        "disagreement": 0.31,
        "share_empty": empty,
        "representative_samples": list(range(len(values)))[:3],
        "classes": {name + "'" * i: entry for i in range(classes)},
    }


def nodule(background=-800, name="nodule"):
    """A ball at the patient's left and front, on a RAS grid."""
    spacing = (1.0, 1.5, 2.0)
    x, y, z = np.ogrid[:100, :80, :12]
    radius = np.sqrt((x - 20) ** 2 + (1.5 * (y - 60)) ** 2 + (2 * (z - 4)) ** 2)
    samples = np.stack([radius < size for size in (5, 6.5, 8, 0)]).astype(np.uint8)
    return {
        "image": np.where(radius < 6.5, 150, background).astype(np.int16)[None],
        "affine": np.diag([*spacing, 1]),
        "samples": samples,
        "mask": samples[1],
        "uncertainty": 2 * samples.std(axis=0),
        "measurements": measurements([500.0, 1100.0, 2100.0, 0], name),
        "modality": "CT",
    }


def blank(image, classes=1, **options):
    """A case in which nothing is found."""
    empty = np.zeros(image.shape[1:], np.uint8)
    return {
        "image": image,
        "affine": np.eye(4),
        "samples": empty[None],
        "mask": empty,
        "uncertainty": np.zeros(empty.shape, np.float32),
        "measurements": measurements([0], classes=classes),
        **options,
    }


def show(page, case):
    page.set_content(case_report(**case))
    page.wait_for_selector("#view[data-slice]")


def picture(page):
    return page.evaluate("document.querySelector('#view').toDataURL()")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).dispatch_event("click")


def test_opens_on_the_finding_and_scrolls(page):
    show(page, nodule())
    label, first = page.locator("#slice-label"), picture(page)
    expect(label).to_have_text("Slice 5 / 12")
    page.mouse.move(300, 300)
    page.mouse.wheel(0, -100)
    expect(label).to_have_text("Slice 6 / 12")
    assert picture(page) != first
    page.keyboard.press("ArrowDown")
    expect(label).to_have_text("Slice 5 / 12")
    page.locator("#slider").fill("11")
    expect(label).to_have_text("Slice 12 / 12")
    page.keyboard.press("ArrowLeft")
    expect(label).to_have_text("Slice 11 / 12")


def test_each_control_changes_the_canvas(page):
    show(page, nodule())
    seen = {picture(page)}
    for name in ("Sample 3", "Samples", "Consensus", "Uncertainty", "Whole slice", "Bone"):
        press(page, name)
        assert picture(page) not in seen, name
        seen.add(picture(page))


def test_the_probe_reads_the_value_and_the_position(page):
    show(page, nodule())
    page.locator("#view").hover()
    expect(page.locator("#probe")).to_have_text("150 HU · R 20.0, A 90.0, S 8.0")


def test_the_patients_left_is_on_the_right_in_true_aspect(page):
    show(page, nodule())
    for name in ("Samples", "Consensus", "Whole slice", "Soft tissue"):
        press(page, name)
    left, top, right, bottom = page.evaluate(BRIGHT)
    assert left > 0 > bottom
    assert (right - left) / (bottom - top) == pytest.approx(1, abs=0.1)
    assert [page.inner_text(f".side.{edge}") for edge in ("left", "right", "top", "bottom")] == list("RLAP")


def test_every_axis_order_gives_the_same_viewer():
    case = nodule()

    def viewer(case):
        return case_report(**case, point=(20, 90, 8)).partition('<script id="scan"')[2]

    expected = viewer(case)
    for i, ornt in enumerate(ORIENTATIONS):
        turned = {**case, "affine": case["affine"] @ inv_ornt_aff(ornt, case["mask"].shape)}
        for key in ("mask", "uncertainty"):
            turned[key] = apply_orientation(case[key], ornt).copy(order="CF"[i % 2])
        for key in ("image", "samples"):
            turned[key] = np.stack([apply_orientation(volume, ornt) for volume in case[key]])
        assert viewer(turned) == expected, ornt


@pytest.mark.parametrize(
    ("spacing", "shape", "name", "sides"),
    [
        ((1, 1, 1.2), (9, 9, 9), "Axial", "RLAP"),
        ((1, 5, 1), (9, 9, 9), "Coronal", "RLSI"),
        ((1, 1, 1), (1, 9, 9), "Sagittal", "APSI"),
    ],
)
def test_a_thick_or_single_slice_keeps_its_plane(spacing, shape, name, sides):
    plane = Plane.of(np.diag([*spacing, 1.0]), shape, True)
    assert (plane.name, "".join(plane.sides.values())) == (name, sides)


def test_occupancy_in_any_layout():
    volume = np.random.default_rng(0).random((7, 8, 9)) > 0.99
    for ornt in ORIENTATIONS:
        view = apply_orientation(volume, ornt)
        for axis, occupied in enumerate(occupancy(view)):
            assert occupied.tolist() == [part.any() for part in np.moveaxis(view, axis, 0)]


@pytest.mark.parametrize(("background", "name"), [(-800, "Lung"), (70, "Soft tissue"), (30, "Brain"), (600, "Bone")])
def test_the_window_suits_the_tissue(page, background, name):
    show(page, nodule(background))
    assert page.inner_text("[data-window][aria-pressed=true]") == name


def test_a_picture_is_shown_in_colour_as_stored(page):
    image = np.zeros((3, 40, 30, 1), np.uint8)
    image[0, 30:, :10] = image[1, :10, 20:] = 255
    show(page, blank(image, oriented=False, affine=np.diag([-1.0, -1, 1, 1])))
    left, _, _, bottom = page.evaluate(BRIGHT)
    assert left > 0 > bottom
    assert page.locator(".side").count() == 0


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_nothing_found_in_a_constant_image(page, value):
    show(page, blank(np.full((1, 16, 16, 3), value), classes=10, point=(3, 3, 2)))
    assert page.inner_text("#slice-label") == "Slice 3 / 3"
    assert page.inner_text("aside").count("No sample finds it") == 10


def test_ten_classes_of_one_sample_each_get_their_colour(page):
    mask = np.zeros((110, 40, 1), np.uint8)
    mask[:, 10:30] = np.arange(110)[:, None, None] // 10
    case = blank(np.random.default_rng(0).random((2, *mask.shape)), modality="MR")
    show(page, {**case, "mask": mask, "samples": mask[None], "measurements": measurements([200.0], classes=10)})
    drawn = Image.open(io.BytesIO(base64.b64decode(picture(page).partition(",")[2]))).convert("RGB")
    assert set(map(ImageColor.getrgb, CLASS_COLOURS)) <= {colour for _, colour in drawn.getcolors(2**20)}
    assert page.inner_text("aside").count("Uncalibrated") == 20


def test_measurements_and_odd_names_are_text(page):
    show(page, nodule(name=ODD))
    assert page.inner_text("h1") == page.inner_text(".notes li") == page.inner_text("[data-class] h2") == ODD
    assert page.locator("img").count() == 0
    for text in ("For research only", "1,100 mm³", "500 – 2,100", "Calibrated", "25%"):
        assert text in page.inner_text("body")


def test_a_large_organ_stays_modest():
    shape = (512, 512, 300)
    section = np.zeros((512, 512, 1), np.uint8)
    section[100:400, 100:400] = 1
    mask = np.broadcast_to(section, shape)
    samples = np.broadcast_to(section, (32, *shape))
    tracemalloc.start()
    html = case_report(mask[None], np.eye(4), samples, mask, mask, measurements([1.0] * 32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "38 of 300 slices, spread evenly over the finding" in html
    assert peak < 100e6


def metrics(value):
    shapes = dict.fromkeys(("empty", "components", "perimeter", "area_spread"), value)
    measure = {**dict.fromkeys(("coverage", "width", "fixed_ratio_width"), value), "count": 9, "calibrated": False}
    scores = ("ged", "ged_unbiased", "sncc", "hungarian_iou", "dice")
    return {
        **dict.fromkeys((*scores, "evidence_bound"), value),
        "intervals": {key: [value, value] for key in scores},
        "settings": {"model": ODD, "split": "test", "num_samples": 100, "seed": 0, "unit": "slice"},
        "counts": {"patients": 130, "cases": 371, "units": 2202, "sncc_skipped": 3},
        "shapes": {"samples": shapes, "raters": shapes},
        "calibration": {"error": value, "bins": [{"predicted": p, "observed": value, "voxels": 5} for p in (0.1, 0.9)]},
        "measurements": {"volume": measure, "diameter": measure},
        "review": {"spearman": value},
        "levels": [{"level": 0, "kl": value, "ged_only_random": value}],
        "boundary_correlation": {"distance": [1, 2, 16], "samples": [0.9, value, -0.1], "raters": [value] * 3},
    }


@pytest.mark.parametrize(("value", "shown"), [(0.25, "0.250"), (None, "–"), (float("nan"), "–")])
def test_evaluation(page, value, shown):
    case = nodule()
    image, masks = case["image"][0, ..., 4], case["samples"][..., 4]
    examples = [
        Example("Best", ODD, 0.1, image, masks[:2], masks[1:], (1, 1.5)),
        Example("Worst", "blank", 0.9, 0 * image, 0 * masks[:1], 0 * masks[:1], (1, 1)),
    ]
    page.set_content(evaluation_report(metrics(value), examples))
    text = page.inner_text("body")
    assert page.locator(".stat b").all_inner_texts() == [shown] * 5
    assert text.count(ODD) == 2
    assert "For research only" in text
    assert "None" not in text
    assert page.evaluate("[...document.images].map((image) => image.naturalWidth)") == [192] * 9


def test_comparison(page):
    def row(metric, difference, p):
        ends = {"low": difference - 0.01, "high": difference + 0.01}
        return {
            "run": ODD,
            "metric": metric,
            "difference": difference,
            **ends,
            "p": p,
            "p_holm": p,
            "p_slicewise": None,
        }

    runs = {name: {"ged": 0.25, "sncc": 0.8, "hungarian_iou": 0.7, "dice": None} for name in ("base", ODD)}
    differences = [row("ged", -0.02, 1e-5), row("sncc", -0.02, 0.01), row("dice", 0.005, 0.4)]
    page.set_content(
        comparison_report({"reference": "base", "patients": 9, "units": 90, "runs": runs, "differences": differences})
    )
    plots = page.locator(".plot [role=img]")
    assert [plot.get_attribute("aria-label") for plot in plots.all()] == ["better", "worse", "no clear difference"]
    for text in (ODD, "−0.030 to −0.010", "<0.001", "For research only"):
        assert text in page.inner_text("body")
