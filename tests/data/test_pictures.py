"""Pictures and their masks, as drawing programs and converters save them."""

import json
import re

import numpy as np
import pytest
import scanfiles
import torch
from common import QUICK
from PIL import Image, ImageDraw, ImageOps

from monai_phiseg import api
from monai_phiseg.data import load_dataset
from monai_phiseg.errors import InputError
from monai_phiseg.io import read_scan
from monai_phiseg.io.volume import LPS_TO_RAS
from monai_phiseg.transforms.grid import Grid
from monai_phiseg.transforms.raters import read_mask

GRID = Grid(LPS_TO_RAS, (64, 64, 1))


def blob(seed, *values):
    """Nested ellipses with these values."""
    rng, mask = np.random.default_rng(seed), Image.new("L", (64, 64))
    box = np.array([4, 4, 50, 50]) + rng.integers(0, 8, 4)
    for depth, value in enumerate(values or [255]):
        ImageDraw.Draw(mask).ellipse((box + depth * np.array([5, 5, -5, -5])).tolist(), fill=value)
    return mask


def check(folder, masks, **settings):
    """Each case has one mask, or several by their names."""
    for number, drawn in enumerate(masks):
        (case := folder / str(number)).mkdir(exist_ok=True)
        Image.fromarray(np.random.default_rng(number).integers(0, 255, (64, 64), dtype="u1")).save(case / "image.png")
        for name, mask in drawn.items() if isinstance(drawn, dict) else [("mask", drawn)]:
            mask.save(case / f"{name}.png")
    return api.check(folder, **settings)


def with_palette(picture, order):
    """The same to look at, with its grey levels at the palette's positions in this order."""
    positions = np.zeros(256, "u1")
    positions[order] = range(len(order))
    result = Image.fromarray(positions[np.asarray(picture)])
    result.putpalette(np.repeat(order, 3).tolist())
    return result


@pytest.mark.parametrize("quality", [60, 75, 95])
@pytest.mark.parametrize("seed", range(5))
def test_white_on_black_survives_jpeg(tmp_path, seed, quality):
    blob(seed).convert("RGB" if seed % 2 else "L").save(tmp_path / "mask.JPG", quality=quality)
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.JPG", GRID)[..., 0].T, blob(seed))


@pytest.mark.parametrize("values", [[1], [128], [40, 255], [255, 200]])
def test_other_label_values_do_not(tmp_path, values):
    blob(0, *values).save(tmp_path / "mask.jpg", quality=95)
    with pytest.raises(InputError, match="JPEG has blurred"):
        read_mask(tmp_path / "mask.jpg", GRID)


@pytest.mark.parametrize("values", [[255], [85, 170, 255]])
@pytest.mark.parametrize("kernel", ["BILINEAR", "BICUBIC", "LANCZOS"])
def test_smoothed_edges_are_no_classes(tmp_path, kernel, values):
    masks = [blob(seed, *values) for seed in range(6)]
    assert check(tmp_path, masks).labels == [0, *values]
    smoothed = [mask.resize((128, 128), Image.Resampling.NEAREST) for mask in masks]
    with pytest.raises(InputError, match=r"^\S+mask.png: \d+ label values occur only along edges.*$"):
        check(tmp_path, [mask.resize((64, 64), Image.Resampling[kernel]) for mask in smoothed])


@pytest.mark.parametrize(("values", "declared"), [([1, 2, 3], None), ([85, 170, 255], [0, 85, 170, 255])])
def test_thin_classes_stay_if_they_are_numbered_or_declared(tmp_path, values, declared):
    lines = np.zeros((64, 64), "u1")
    lines[10:40:10] = np.array(values)[:, None]
    assert check(tmp_path, [Image.fromarray(lines)] * 3, labels=declared).labels == [0, *values]


@pytest.mark.parametrize("labels", [[255, 0], [255, 0, 128], [1, 2]])
def test_a_background_that_is_not_0_must_be_named_and_then_changes_nothing(tmp_path, labels):
    usual = [{f"rater{r}": blob(9 * r + seed, *range(1, len(labels))) for r in range(2)} for seed in range(4)]
    other = [{name: Image.fromarray(np.uint8(labels)[mask]) for name, mask in case.items()} for case in usual]
    with pytest.raises(InputError, match=re.escape(f"`labels: {labels}`")):
        check(tmp_path, other)
    models, agreements = [], []
    for name, masks, values in (("other", other, labels), ("usual", usual, None)):
        agreements.append(check(tmp_path, masks, labels=values).describe().splitlines()[-1])
        models.append(api.train(tmp_path, tmp_path / f".{name}", labels=values, **QUICK))
    assert agreements[0] == agreements[1]
    torch.testing.assert_close(*(api.load_model(model).network.state_dict() for model in models), atol=0, rtol=0)


def test_an_object_may_fill_the_frame_if_that_is_said_or_rare(tmp_path):
    masks = [ImageOps.invert(blob(seed)) for seed in range(4)]
    assert check(tmp_path, masks, labels=[0, 255]).labels == check(tmp_path, [blob(0), *masks[1:]]).labels == [0, 255]


@pytest.mark.parametrize("labels", [None, [0, 255], [255, 0]])
def test_one_raters_black_on_white_is_no_disagreement(tmp_path, labels):
    masks = [{"ann": blob(seed), "bob": ImageOps.invert(blob(seed + 9))} for seed in range(3)]
    with pytest.raises(InputError, match=r"bob.png: it is nearly the negative of \S+ann.png"):
        check(tmp_path, masks, labels=labels)


def test_a_cup_and_its_disc_are_no_raters_unless_numbered_or_listed(tmp_path):
    def cases(inner, outer):
        return [{inner: blob(seed, 0, 0, 255), outer: blob(seed)} for seed in range(4)]

    for name in ("named", "numbered"):
        (tmp_path / name).mkdir()
    assert "2 per case" in check(tmp_path / "numbered", cases("mask_1", "mask_2")).describe()
    with pytest.raises(InputError, match=r"cup.png: .* a part of disc.png"):
        check(tmp_path / "named", cases("cup", "disc"))
    listed = [{"image": f"{n}/image.png", "label": [f"{n}/cup.png", f"{n}/disc.png"]} for n in range(4)]
    (tmp_path / "named/datalist.json").write_text(json.dumps({"training": listed}))
    assert "2 per case" in api.check(tmp_path / "named").describe()


@pytest.mark.parametrize("colour", [0, 255])
@pytest.mark.parametrize("bands", ["LA", "RGBA"])
def test_a_mask_in_transparency_alone_is_neither_empty_nor_full(tmp_path, bands, colour):
    Image.merge(bands, [Image.new("L", (64, 64), colour)] * (len(bands) - 1) + [blob(0)]).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match="transparency"):
        read_mask(tmp_path / "mask.png", GRID)
    Image.merge(bands, [blob(0)] * len(bands)).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png", GRID)[..., 0].T, blob(0))


def test_a_sorted_palette_does_not_swap_a_mask_and_its_background(tmp_path):
    with_palette(blob(0), [0, 255]).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png", GRID)[..., 0].T, np.asarray(blob(0)) // 255)
    with_palette(blob(0), [255, 0]).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match="background is in doubt"):
        read_mask(tmp_path / "mask.png", GRID)


@pytest.mark.parametrize("seed", range(3))
def test_an_image_is_the_same_in_any_palette(tmp_path, seed):
    rng = np.random.default_rng(seed)
    grey = rng.integers(0, 256, (9, 7), dtype="u1")
    with_palette(grey, rng.permutation(256)).save(tmp_path / "image.png")
    np.testing.assert_array_equal(read_scan(tmp_path / "image.png", channels=1).array[0, ..., 0].T, grey)


def write_case(folder, seed, kind):
    """One image as a picture, or as a DICOM file with pixels of 0.2 mm."""
    image = np.random.default_rng(seed).integers(0, 255, (64, 64), dtype="u1")
    mask, affine = np.pad(np.ones((9, 9), "u1"), [(3, 52), (3, 52)]), LPS_TO_RAS @ np.diag([0.2, 0.2, 1, 1])
    folder.mkdir(parents=True)
    if kind == "picture":
        Image.fromarray(mask).save(folder / "mask.png")
        Image.fromarray(image).save(folder / "image.png")
        return folder / "image.png"
    scanfiles.write_nifti(folder / "mask.nii", mask.T[..., None], affine)
    scanfiles.write_series(folder / "image", image.T[..., None], affine, Modality="DX")
    return folder / "image"


@pytest.mark.parametrize(("kind", "other"), [("picture", "scan"), ("scan", "picture")])
def test_no_scale_is_guessed_between_a_picture_and_a_scan(tmp_path, kind, other):
    own, *_ = [write_case(tmp_path / f"data/{seed}", seed, kind) for seed in range(3)]
    model, twin = api.train(tmp_path / "data", tmp_path / "model", **QUICK), write_case(tmp_path / "twin", 0, other)
    with pytest.raises(InputError, match=r"twin.*(only pictures|no pixel size)"):
        api.predict(twin, model, tmp_path / "out")
    seen = api.load_model(model).prepare(own).data["image"]
    np.testing.assert_array_equal(api.load_model(model, spacing=[]).prepare(twin).data["image"], seen)

    write_case(tmp_path / "data/odd", 9, other)
    with pytest.raises(InputError, match="state no pixel size, and the others do"):
        api.train(tmp_path / "data", tmp_path / "mixed", **QUICK)


def test_a_picture_is_a_dicom_images_mask_but_no_other_scans(tmp_path):
    for seed in range(3):
        scanfiles.write_series(tmp_path / f"data/{seed}/image", np.asarray(blob(seed)).T[..., None], Modality="DX")
        blob(seed).save(tmp_path / f"data/{seed}/mask.png")
    segmenter = api.load_model(api.train(tmp_path / "data", tmp_path / "model", **QUICK))
    prepared, raters = segmenter.prepare_case(load_dataset(tmp_path / "data").cases[0])
    np.testing.assert_array_equal(raters, prepared.data["image"] > 0)
    with pytest.raises(InputError, match="its grid"):
        read_mask(tmp_path / "data/0/mask.png", prepared.grid, "nifti")
