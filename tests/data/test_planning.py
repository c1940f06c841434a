import os
from pathlib import Path

import numpy as np
import pytest
import scanfiles
import torch
from monai.bundle import ConfigParser
from monai.data import Dataset
from PIL import Image

from monai_phiseg.data import CaseStore, PatchLoader, Phantom, load_dataset
from monai_phiseg.data.phantoms import COARSE, FINE
from monai_phiseg.data.plan import Planner
from monai_phiseg.data.splits import complete_split
from monai_phiseg.data.survey import survey
from monai_phiseg.errors import InputError
from monai_phiseg.transforms import BatchAugment


def plan_for(folder, mask, spacing=(1, 1, 1), air=0, **settings):
    affine = np.diag([-spacing[0], -spacing[1], spacing[2], 1.0])
    for seed in range(3):
        (folder / str(seed)).mkdir()
        noise = np.random.default_rng(seed).integers(0, 20, mask.shape)
        scanfiles.write_nifti(folder / f"{seed}/image.nii", (np.where(mask, 60, air) + noise).astype("i2"), affine)
        scanfiles.write_nifti(folder / f"{seed}/mask.nii", mask, affine)
    return plan_of(folder, **settings)


def plan_of(folder, **settings):
    data = load_dataset(folder)
    complete_split(data, 0)
    return Planner(survey(data), dict.fromkeys(Planner.STEPS) | settings, torch.device("cpu")).derive()


def test_left_and_right_classes_are_never_mirrored(tmp_path):
    mask = np.zeros((40, 32, 24), np.uint8)
    mask[4:12, 12:20, 8:16], mask[28:36, 12:20, 8:16] = 3, 8
    plan = plan_for(tmp_path, mask, air=-1000)
    assert (plan["labels"], plan["flip_axes"], plan["quarter_turns"]) == ([0, 3, 8], [1, 2], False)
    assert (plan["spatial_dims"], plan["patch_size"], plan["modality"]) == (3, [40, 32, 24], "CT")
    low, high = plan["intensity"]["window"]
    assert -100 < low < 60 and 80 < high < 200


@pytest.mark.parametrize("odd", range(8))
def test_one_mr_among_cts_is_refused_in_whichever_split(tmp_path, odd):
    for number in range(8):
        image = scanfiles.phantom(seed=number) // 4 + 100
        image[0] = 0 if number == odd else -1000
        scanfiles.write_series(tmp_path / f"{number}/series", image, Modality="MR" if number == odd else "CT")
        scanfiles.write_nifti(tmp_path / f"{number}/mask.nii", np.uint8(image > np.median(image)))
    with pytest.raises(InputError, match=f"{odd}/series: it is MR, and the model is for CT"):
        plan_of(tmp_path)
    assert plan_of(tmp_path, modality="")["intensity"]["transforms"][-1]["_target_"].endswith("RobustNormalized")


@pytest.mark.parametrize("odd", range(0, 8, 3))
def test_a_ct_that_has_lost_its_offset_is_refused_in_training_and_after(tmp_path, odd):
    def write(number, offset):
        image = np.pad(scanfiles.phantom(seed=number).clip(-100, 100), 1, constant_values=-1000)
        scanfiles.write_nifti(tmp_path / f"{number}/mask.nii", np.uint8(image > 0))
        scanfiles.write_nifti(tmp_path / f"{number}/image.nii", image + offset)
        return {"image": torch.from_numpy(image + offset)[None]}

    scans = [write(number, 0) for number in range(8)]
    window = ConfigParser({"it": plan_of(tmp_path)["intensity"]}).get_parsed_content("it")
    assert window(scans[odd])["image"].min() == -1
    with pytest.raises(InputError, match="no CT in HU"):
        window(write(odd, 1024))
    with pytest.raises(InputError, match=f"{odd}/image.nii: .*no CT in HU"):
        plan_of(tmp_path)


def test_thick_slices_are_pooled_last_in_whichever_plane_they_lie(tmp_path):
    mask = np.zeros((16, 64, 64), np.uint8)
    mask[6:10, 20:44, 20:44] = 1
    plan = plan_for(tmp_path, mask, spacing=(4, 1, 1))
    assert (plan["axcodes"], plan["patch_size"]) == ("PIL", [64, 64, 16])
    assert plan["strides"][:3] == [[2, 2, 1], [2, 2, 1], [2, 2, 2]]
    assert plan["intensity"]["transforms"][-1]["_target_"].endswith("RobustNormalized")


def test_crops_around_one_small_object_get_a_centred_2d_model(tmp_path):
    mask = np.zeros((96, 96, 3), np.uint8)
    mask[42:54, 42:54] = 1
    plan = plan_for(tmp_path, mask)
    assert (plan["spatial_dims"], plan["crop_size"], plan["presence"], plan["patch_size"]) == (
        2,
        [96, 96],
        True,
        [32, 32],
    )


def test_the_users_settings_win_and_shape_the_rest(tmp_path):
    plan = plan_for(tmp_path, np.pad(np.ones((20, 20, 20), np.uint8), 6), patch_size=[16, 16], batch_size=5)
    assert (plan["spatial_dims"], plan["batch_size"], plan["strides"]) == (2, 5, [[2, 2]] * 3)


def store_of(folder, arrays, memory_gb, dims=2, loads=None):
    """Each array is a case's raters. Its image is its first rater."""

    def load(data):
        (loads if loads is not None else []).append(data["image"][0].name)
        raters = torch.from_numpy(np.load(data["image"][0]))
        return {"image": raters[:1].float(), "label": raters}

    paths = [folder / f"{number}.npy" for number in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        if not path.exists():
            np.save(path, array.astype(np.uint8))
    return CaseStore(Dataset([{"image": [p], "label": []} for p in paths], load), dims, memory_gb, folder / "cache", "")


@pytest.mark.parametrize("patch", [(8, 8), (8, 8, 4)])
def test_streamed_batches_equal_resident_ones(tmp_path, patch):
    rng, batches = np.random.default_rng(0), []
    arrays = [rng.integers(0, 2, shape) for shape in ((1, 5, 30, 3), (3, 20, 9, 6))]
    for memory_gb in (1, 0):
        store = store_of(tmp_path, arrays, memory_gb, len(patch))
        assert all(isinstance(case, Path) != bool(memory_gb) for case in store.cases)
        loader = PatchLoader(store, BatchAugment(patch), "cpu", 16, 1)
        loader.rng = np.random.default_rng(1)
        batches.append(next(iter(loader)))
    torch.testing.assert_close(*batches)
    image, raters, weights = batches[0]
    assert torch.equal(image[:, 0], raters[:, 0].half())
    assert {tuple(row) for row in (weights * 3).round().tolist()} == {(3, 0, 0), (1, 1, 1)}


def test_the_cache_is_reused_and_notices_a_changed_file(tmp_path):
    arrays, loads = [np.ones((1, 4, 4, 1))] * 2, []
    store_of(tmp_path, arrays, 0)
    np.save(tmp_path / "1.npy", np.zeros((1, 4, 4, 1), np.uint8))
    os.utime(tmp_path / "1.npy", (5, 5))
    store = store_of(tmp_path, arrays, 0, loads=loads)
    assert loads == ["1.npy"] and not store[1].raters.any()


def test_foreground_sampling_finds_a_speck_and_decoys_are_emptied(tmp_path):
    array, augment = np.zeros((1, 200, 200, 1)), BatchAugment((48, 48), warp_share=0)
    array[0, 98:102, 98:102] = 1
    store = store_of(tmp_path, [array], 1)
    assert next(iter(PatchLoader(store, augment, "cpu", 20, 1, foreground_share=1)))[1].flatten(1).any(1).all()
    image, raters, _ = next(iter(PatchLoader(store, augment, "cpu", 20, 1, centred=True, decoy_share=0.5)))
    assert raters.flatten(1).any(1).tolist() == [False] * 10 + [True] * 10 and image[:10].any()


def test_simulated_raters_have_their_stated_distribution():
    rng = np.random.default_rng(0)
    phantom = Phantom.random((160, 160), rng)
    radius = np.linalg.norm(phantom.offsets, axis=-1)
    along_one_ray = (np.abs(phantom.offsets[..., 0]) < 0.02) & (phantom.offsets[..., 1] > 0)
    reach = np.log([radius[along_one_ray & (phantom.rater(rng) > 0)].max() for _ in range(150)])
    assert (reach.mean(), reach.std()) == pytest.approx((0, np.hypot(COARSE[0], FINE[0])), abs=0.02)
    assert set(np.unique(Phantom.random((24, 24, 16), rng).rater(rng))) == {0, 1, 2}


@pytest.mark.parametrize("objects", [1, 2])
def test_pictures_of_one_object_are_seen_whole(tmp_path, objects):
    mask = np.pad(np.full((200, 200), 255, np.uint8), 50)
    mask[140 : 120 + 20 * objects] = 0
    for seed in range(3):
        (tmp_path / str(seed)).mkdir()
        Image.fromarray(mask // 2 + seed).save(tmp_path / f"{seed}/image.png")
        Image.fromarray(mask).save(tmp_path / f"{seed}/mask.png")
    plan = plan_of(tmp_path)
    assert (plan["patch_size"], plan["quarter_turns"]) == ([128, 128], True)
    assert plan["fit_to_patch"] == plan["one_object"] == (objects == 1)
