from unittest import mock

import nibabel as nib
import numpy as np
import pytest
import scanfiles
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.data import CacheDataset, MetaTensor
from monai.transforms import Compose
from scipy import ndimage, stats

from monai_phiseg import transforms as T
from monai_phiseg.errors import InputError
from monai_phiseg.io import read_scan, read_volume, write_seg
from monai_phiseg.transforms.grid import Grid, grid_of, regrid, regrid_labels

AXCODES = st.sampled_from(["LPS", "RAS", "PIL", "SAR", "ILA", "ASL"])


def on(array, affine=scanfiles.AXIAL):
    return MetaTensor(torch.as_tensor(array), affine=torch.tensor(affine))


def ball(shape=(20, 24, 10), centre=(9, 12, 5), radius=4):
    return (np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - centre, axis=-1) <= radius).astype(np.uint8)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(axcodes=AXCODES, shape=st.tuples(*[st.integers(1, 14)] * 3), start=st.integers(-3, 2))
def test_regrid_equals_scipy(axcodes, shape, start):
    array, source = np.random.default_rng(0).normal(size=(7, 9, 5)), Grid(scanfiles.TILTED, (7, 9, 5))
    target = source.oriented(axcodes).resized(np.array(shape)).cropped((slice(start, 6),) * 3)
    matrix = np.linalg.solve(source.affine, target.affine)
    expected = ndimage.affine_transform(array, matrix, output_shape=target.shape, order=1, mode="nearest")
    np.testing.assert_allclose(regrid(torch.tensor(array)[None], source, target)[0], expected, atol=1e-3)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(axcodes=AXCODES, spacing=st.sampled_from([None, [0.3, 0.3, 0.3]]), crop=st.sampled_from([None, [64, 64]]))
def test_labels_come_back_where_they_were(axcodes, spacing, crop):
    label = on(ball()[None])
    kept = label.clone()
    point = nib.affines.apply_affine(scanfiles.AXIAL, (9, 12, 5))
    to_model = T.ToModelGridd(["image", "label"], axcodes, spacing, crop and (crop if spacing is None else [99, 99]))
    data = to_model({"image": label.float(), "label": label, "point": point})
    assert grid_of(data["label"]).axcodes == axcodes
    back = T.ToSourceGridd("label")(data)["label"]
    assert torch.equal(back.affine, label.affine)
    assert (back != kept).sum() <= (0 if spacing is None else 0.02 * label.sum())


@settings(max_examples=40, deadline=None, derandomize=True)
@given(axcodes=AXCODES, layout=st.permutations(range(4)), step=st.integers(1, 2))
def test_samples_in_any_layout_are_turned_in_place_as_nibabel_turns_them(axcodes, layout, step):
    labels = torch.randint(5, (3, 4, 5, 6 * step), dtype=torch.uint8)
    labels = labels.permute(layout).contiguous().permute(*np.argsort(layout))[..., ::step]
    source = Grid(scanfiles.AXIAL, (4, 5, 6))
    turn = nib.orientations.ornt_transform(nib.io_orientation(source.affine), nib.orientations.axcodes2ornt(axcodes))
    expected = np.stack([nib.apply_orientation(each, turn) for each in labels.numpy()])
    np.testing.assert_array_equal(regrid_labels(labels, source, source.oriented(axcodes), inplace=True), expected)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(axcodes=AXCODES, shape=st.tuples(*[st.integers(1, 16)] * 3), tile=st.sampled_from([20, 200, 1 << 18]))
def test_resampled_labels_take_the_class_with_the_largest_share(axcodes, shape, tile):
    rng = np.random.default_rng(shape)
    labels = np.zeros((3, 9, 8, 7), np.uint8)
    labels[:, 1:, :6, 2:] = np.kron(rng.choice([0, 2, 3, 7], (3, 4, 3, 5)), np.ones((1, 2, 2, 1)))
    source = Grid(scanfiles.AXIAL, labels.shape[1:])
    target = source.oriented(axcodes).resized(np.array(shape))
    with mock.patch("monai_phiseg.transforms.grid.TILE", tile):
        found = regrid_labels(torch.from_numpy(labels), source, target).numpy()
    places = source.index_of(nib.affines.apply_affine(target.affine, np.indices(shape).reshape(3, -1).T)).T
    for ours, each in zip(found, labels, strict=True):
        shares = [ndimage.map_coordinates(1.0 * (each == c), places, order=1, mode="nearest") for c in range(8)]
        np.testing.assert_allclose(np.choose(ours.ravel(), shares), np.max(shares, 0), atol=1e-3)


def test_spacing_within_the_range_is_left_alone():
    image = on(torch.randn(1, 20, 24, 10))
    moved = T.ToModelGridd("image", spacing=[[0.6, 1], [0.6, 1], None])({"image": image})["image"]
    assert moved.shape == (1, 20, 20, 10)


@pytest.mark.parametrize(("point", "words"), [(None, "--at"), ([-14.0, -34.0, 115.0], "outside the scan.*LPS")])
def test_a_missing_or_distant_point_is_explained(point, words):
    with pytest.raises(InputError, match=words):
        T.ToModelGridd("image", crop_size=[20, 24], needs_point=True)({"image": on(ball()[None]), "point": point})


def test_ct_windows():
    values = torch.tensor([[-2000.0, -160, 40, 240, 3000]])
    assert T.CTWindow("soft_tissue")(values).tolist() == [[-1, -1, 0, 1, 1]]
    assert T.CTWindowd("a", (40, 440))({"a": values})["a"].tolist() == [[-1, -1, -1, 0, 1]]
    for wrong in ("lungs", (400, 40)):
        with pytest.raises(InputError, match="soft_tissue"):
            T.CTWindow(wrong)


def test_mr_normalisation_ignores_scale_outliers_and_padding():
    image = torch.rand(1, 30, 30, 30) + 1
    clean = T.RobustNormalize()(image)
    assert (clean.mean().item(), clean.std().item()) == pytest.approx((0, 1), abs=0.01)
    spoilt = torch.nn.functional.pad(image * 700, (0, 90))
    spoilt[0, 0, 0, :20] = 1e9
    torch.testing.assert_close(
        T.RobustNormalized("a")({"a": spoilt})["a"][:, 1:, :, :30], clean[:, 1:], atol=0.02, rtol=0
    )


@pytest.mark.parametrize("transform", [T.RobustNormalize(), T.ScaleSlices()])
def test_constant_images_stay_finite_and_two_values_stay_apart(transform):
    assert transform(torch.full((1, 4, 4, 2), 7.0)).isfinite().all()
    assert len(transform(torch.tensor(ball()[None])).unique()) == 2


def test_scaled_slices_are_left_as_they_are():
    raw = torch.randn(1, 8, 8, 3) * 400
    crops = (T.ScaleSlices()(raw) + 1) * 127.5
    assert crops.amin((1, 2)).tolist() == [[0] * 3] and crops.amax((1, 2)).tolist() == [[255] * 3]
    torch.testing.assert_close(T.ScaleSlices()(crops), crops / 127.5 - 1)


def test_raters_load_from_any_axis_order_type_and_dicom_seg(tmp_path):
    mask = ball() * 2 + ball(radius=2) * 5  # the values 0, 2 and 7
    scanfiles.write_series(tmp_path / "ct", scanfiles.phantom(mask.shape))
    image = nib.Nifti1Image(
        mask.astype(np.float32), scanfiles.AXIAL + 1e-5 * (scanfiles.AXIAL != 0) * [0, 0, 0, 1] * [[1], [1], [1], [0]]
    )
    image.to_filename(tmp_path / "float.nii")
    image.as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(tmp_path / "turned.nii")
    write_seg(tmp_path / "seg.dcm", mask, read_scan(tmp_path / "ct"), list("01234567"), "test")
    data = {
        "image": read_volume(tmp_path / "ct", 1),
        "label": [tmp_path / n for n in ("float.nii", "turned.nii", "seg.dcm")],
    }
    raters = T.LoadRatersd("label", labels=[0, 2, 7])(data)["label"]
    assert raters.dtype == torch.uint8
    np.testing.assert_array_equal(raters, [ball() + ball(radius=2)] * 3)


@pytest.mark.parametrize(
    ("array", "shift", "words"),
    [(ball(), 10, "grid"), (ball()[1:], 0, "grid"), (ball() * 3, 0, "value 3"), (ball() / 2, 0, "whole number")],
)
def test_a_wrong_rater_is_refused_by_name(tmp_path, array, shift, words):
    affine = scanfiles.AXIAL.copy()
    affine[0, 3] += shift
    nib.Nifti1Image(array, affine).to_filename(tmp_path / "second.nii")
    with pytest.raises(InputError, match=f"second.nii.*{words}"):
        T.LoadRaters()([tmp_path / "second.nii"], on(ball()[None]))


def test_a_rater_is_picked_anew_through_a_cache():
    transform = Compose([T.RandRaterd("label")]).set_random_state(0)
    dataset = CacheDataset([{"label": torch.arange(4).view(4, 1, 1)}], transform, progress=False)
    assert {dataset[0]["label"].item() for _ in range(40)} == {0, 1, 2, 3}
    assert T.RandRater()(torch.zeros(3, 2, 2)).shape == (1, 2, 2)


@pytest.mark.parametrize("patch", [(16, 16), (16, 24), (16, 12, 6)])
def test_augmentation_moves_image_and_raters_alike(patch):
    augment = T.BatchAugment(patch, range(len(patch)), quarter_turns=True, warp_share=1, gamma=0, gain=0, noise=0)
    blobs = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=augment.window_size), 3)
    label = torch.tensor(blobs > np.median(blobs)).expand(16, 1, *blobs.shape)
    image, raters = augment(label.float(), label.to(torch.uint8), 2)
    assert image.shape == (16, 1, *patch)
    assert ((image > 0.5) == raters).float().mean() > 0.999


def test_unwarped_patches_are_the_eight_exact_symmetries():
    augment, square = T.BatchAugment((4, 4), [0, 1], quarter_turns=True, warp_share=0), torch.arange(16).view(4, 4)
    raters = augment(torch.zeros(99, 1, 4, 4), square.expand(99, 1, 4, 4), 16)[1]
    symmetries = {str(each.rot90(turns).tolist()) for each in (square, square.T) for turns in range(4)}
    assert {str(each[0].tolist()) for each in raters} == symmetries


@pytest.mark.parametrize("strength", [0, 0.3, 1])
def test_strength_is_the_share_of_images_that_are_changed(strength):
    augment = T.BatchAugment((8, 8), warp_share=1, gamma=0)
    image = torch.rand(1, 1, *augment.window_size).expand(1000, -1, -1, -1)
    margin = (augment.window_size[0] - 8) // 2
    out = augment(image, torch.zeros_like(image), 2, strength)[0]
    changed = (out - image[..., margin:-margin, margin:-margin]).abs().amax((1, 2, 3)) > 1e-4
    assert changed.float().mean() == pytest.approx(strength, abs=0.05)


def test_gain_and_noise_are_relative_to_the_range():
    step = torch.tensor([100.0, 300.0]).repeat_interleave(8).expand(2000, 1, 16, 16)
    out = T.BatchAugment((16, 16), warp_share=1, degrees=0, zoom=0, gamma=0, gain=0.1, noise=0.02)(step, step * 0, 2)[0]
    dark, bright = (half.flatten(1) for half in out.chunk(2, dim=3))
    assert (bright.mean(1) - dark.mean(1)).std() == pytest.approx(20, rel=0.1)
    assert dark.mean(1).std() == pytest.approx(5, rel=0.1)
    assert dark.std(1).mean() == pytest.approx(2, rel=0.1)


def test_only_the_named_axes_are_mirrored():
    augment, ramp = T.BatchAugment((4, 6, 2), [1], warp_share=0, gamma=0), torch.arange(48.0).view(4, 6, 2)
    images = augment(ramp.expand(20, 1, 4, 6, 2), torch.zeros(20, 1, 4, 6, 2), 2)[0].round().long()
    assert {str(each[0].tolist()) for each in images} == {str(each.long().tolist()) for each in (ramp, ramp.flip(1))}


def test_the_summary_equals_counting():
    samples = torch.randint(3, (7, 6, 5, 20), dtype=torch.uint8)
    samples[:, :2] = 0
    samples[..., :8] &= 2  # a slab without class 1
    consensus, probability, uncertainty = T.SummariseSamples(3)(samples)
    shares = np.stack([(samples.numpy() == index).mean(0) for index in range(3)])
    np.testing.assert_array_equal(consensus[0], shares.argmax(0))
    np.testing.assert_allclose(probability, shares[1:], atol=1e-6)
    np.testing.assert_allclose(uncertainty[0], stats.entropy(shares, base=3), atol=1e-6)


def test_a_faint_object_gets_the_outline_of_the_samples_that_find_it():
    samples = torch.zeros(10, 20, 24, 10, dtype=torch.uint8)
    assert not T.SummariseSamples(given_found=True)(samples).consensus.any()
    samples[:3] = torch.tensor(np.stack([ball(radius=radius) for radius in (2, 3, 4)]))
    assert not T.SummariseSamples()(samples).consensus.any()
    summary = T.SummariseSamples(given_found=True)(samples)
    np.testing.assert_array_equal(summary.consensus[0], ball(radius=3))
    assert summary.probability.max() == pytest.approx(0.3)


def test_only_the_shape_at_the_point_is_kept():
    near, far = ball(radius=2), ball(centre=(2, 2, 1), radius=2)
    data = {"image": on(near[None]), "point": nib.affines.apply_affine(scanfiles.AXIAL, (13, 12, 5))}
    kept = T.KeepAtPointd("pred")(data | {"pred": torch.tensor(np.stack([near + far, far]))})["pred"]
    np.testing.assert_array_equal(kept, [near, 0 * near])


def test_a_skipped_slice_does_not_cut_the_shape_in_two():
    whole, cut = ball(radius=3), ball(radius=3)
    cut[..., 5] = 0
    data = {"image": on(whole[None]), "point": nib.affines.apply_affine(scanfiles.AXIAL, (9, 12, 4))}
    (kept,) = T.KeepAtPointd("pred")(data | {"pred": torch.tensor(cut[None])})["pred"]
    np.testing.assert_array_equal(kept, whole[..., [0, 1, 2, 3, 4, 4, 6, 7, 8, 9]])


def test_a_large_image_is_shrunk_to_fit_without_aliasing():
    stripes = on((torch.arange(90.0) % 3 == 0).float().view(1, 90, 1, 1).expand(1, 90, 45, 2))
    fitted = T.ToModelGridd("image", largest=[30, 30])({"image": stripes})["image"]
    assert fitted.shape == (1, 30, 15, 2) and (fitted[:, 1:-1] - 1 / 3).abs().max() < 0.05
