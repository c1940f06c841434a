import nibabel as nib
import numpy as np
import pytest
import scanfiles
import torch
from common import small
from hypothesis import given, settings
from hypothesis import strategies as st
from monai import transforms as M
from monai.data import decollate_batch, list_data_collate

from monai_phiseg import Sampler, SamplingInferer
from monai_phiseg.inferers import blending, sampling
from monai_phiseg.networks import SamplingNetwork
from monai_phiseg.transforms import SummariseSamplesd


class Pointwise(SamplingNetwork):
    """Its logit is the image plus its noise, so that windows must give exactly what the whole image gives."""

    def __init__(self, dims):
        super().__init__(dims, 1, 2)
        self.unused = torch.nn.Parameter(torch.zeros(1))
        self.latent_widths, self.latent_strides = [1, 1], [[2] * dims, [4] * dims]

    def encode_image(self, image):
        return [image.float()]

    def draw(self, conditions, noise, size):
        logit = conditions[0][:, None]
        for level, stride in zip(noise, (2, 4), strict=True):
            for axis, length in enumerate(size):
                level = level.repeat_interleave(stride, 3 + axis).narrow(3 + axis, 0, length)
            logit = logit + level
        return torch.cat([torch.zeros_like(logit), logit], dim=2)


def exact(network, *arguments, **options):
    inferer = SamplingInferer(*arguments, **options)
    inferer.sampler = Sampler(network, torch.float32)
    return inferer


@settings(max_examples=20, deadline=None, derandomize=True)
@given(dims=st.integers(2, 3), steps=st.tuples(*[st.integers(0, 4)] * 3), budget=st.sampled_from([1, 9000, 1 << 27]))
def test_windows_give_exactly_the_whole_images_samples(dims, steps, budget):
    network, image = Pointwise(dims), torch.randn(1, *(8 + 4 * step for step in steps))
    whole = exact(network, None, 5, seed=3).draw(image, network, moments=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blending, "BLENDED_LOGITS", budget)
        windowed = exact(network, [8] * dims, 5, seed=3).draw(image, network, moments=True)
    torch.testing.assert_close(windowed.moments, whole.moments, atol=1e-4, rtol=1e-4)
    assert (windowed.labels != whole.labels).float().mean() < 1e-4


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize(("count", "room_for_all"), [(40, True), (3, False)])
def test_samples_that_are_blended_one_by_one_share_their_encoded_windows(dims, count, room_for_all, monkeypatch):
    network, image, calls = Pointwise(dims), torch.randn(1, 16, 16, 16), []
    monkeypatch.setattr(Pointwise, "encode_image", lambda _, x: calls.append(len(x)) or [x.clone()])
    together = exact(network, [8] * dims, count, seed=1).draw(image, network).labels
    windows = 3**dims * (16 if dims == 2 else 1)
    calls.clear()
    monkeypatch.setattr(blending, "BLENDED_LOGITS", 1)
    assert torch.equal(exact(network, [8] * dims, count, seed=1).draw(image, network).labels, together)
    assert sum(calls) == windows if room_for_all else windows < sum(calls) < count * windows


@settings(max_examples=20, deadline=None, derandomize=True)
@given(dims=st.integers(2, 3), shape=st.tuples(*[st.integers(1, 23)] * 3))
def test_padding_does_not_shift_the_result(dims, shape):
    network, image = Pointwise(dims), torch.randn(2, 1, *shape).sign()
    labels = SamplingInferer([8, 12, 8][:dims], 2, temperature=0.0)(image, network)
    assert torch.equal(labels, (image > 0).expand(2, 2, *shape).to(torch.uint8))


@pytest.mark.parametrize("classes", [2, 3, 10, 256])
def test_the_likeliest_class_is_the_first_of_the_highest(classes):
    logits = torch.randint(classes, (2, 3, classes, 40, 5)).float()
    np.testing.assert_array_equal(sampling.likeliest(logits), logits.numpy().argmax(2))


def test_moments_are_the_means_over_samples():
    network, image = small(classes=3), torch.randn(1, 1, 16, 16)
    softmax = network.sample(image, 6, torch.Generator().manual_seed(2))[0].softmax(1)
    labels, moments = exact(network, None, 6, seed=2).draw(image[0], network, moments=True)
    torch.testing.assert_close(
        moments, torch.cat([softmax.mean(0), (softmax + 1e-8).log().mean(0)]), atol=1e-3, rtol=1e-3
    )
    assert (labels == softmax.argmax(1)).float().mean() > 0.999


def test_a_2d_network_does_not_flicker_between_slices():
    network, image = small(), torch.randn(1, 1, 24, 20, 1).expand(-1, -1, -1, -1, 5)
    labels = exact(network, [16, 16], 4)(image, network)
    assert (labels == labels[..., :1]).all()
    assert (labels[:, 0] != labels[:, 1]).any()


def test_centre_only_leaves_the_rest_background():
    labels = SamplingInferer([8, 8], 1, temperature=0.0, centre_only=True)(torch.ones(1, 1, 16, 12, 2), Pointwise(2))
    assert labels.sum() == labels[0, 0, 4:12, 2:10].sum() == 128


def test_the_maps_pass_through_invertd_and_saveimaged(tmp_path):
    array = np.full((20, 24, 6), -9, np.float32)
    array[3:9, 12:20, 1:4] = 9
    nib.Nifti1Image(array, scanfiles.AXIAL).to_filename(tmp_path / "scan.nii")
    before = M.Compose([M.LoadImaged("image", ensure_channel_first=True), M.Orientationd("image", "SAR", labels=None)])
    keys = ["pred", "samples", "probability", "uncertainty"]
    save = [M.SaveImaged(key, output_dir=tmp_path, output_postfix=key, separate_folder=False) for key in keys]
    after = M.Compose([SummariseSamplesd(), M.Invertd(keys, before, "image"), *save])
    batch = list_data_collate([before({"image": tmp_path / "scan.nii"})])
    batch["pred"] = SamplingInferer([8, 8, 8], 3, temperature=0.1)(batch["image"], Pointwise(3))
    after(decollate_batch(batch)[0])
    saved = {key: nib.load(tmp_path / f"scan_{key}.nii.gz") for key in keys}
    assert all(np.allclose(each.affine, scanfiles.AXIAL) for each in saved.values())
    np.testing.assert_array_equal(saved["pred"].get_fdata(), array > 0)
    np.testing.assert_array_equal(saved["samples"].get_fdata()[..., 2], array > 0)


def test_one_object_keeps_the_largest_shape():
    image = -torch.ones(2, 1, 8, 8)
    image[0, 0, :3, :3] = image[0, 0, 6:, 6:] = 1
    labels = SamplingInferer(None, 1, temperature=0.0, one_object=True)(image, Pointwise(2))
    assert labels.sum() == labels[0, 0, :3, :3].sum() == 9
