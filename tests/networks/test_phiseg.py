import copy

import pytest
import torch
from common import small
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.data import MetaTensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from monai_phiseg import DeterministicUNet, PHiSeg, PHiSegLoss, ProbabilisticUNet, Sampler
from monai_phiseg.errors import InputError
from monai_phiseg.networks.base import presence_score, presence_unit
from monai_phiseg.networks.blocks import PixelShuffle, SmoothLogits, conv, pool

KINDS = {
    "compact": {},
    "lean": {"architecture": "lean"},
    "paper": {"architecture": "paper"},
    "presence": {"presence": True},
    "probabilistic": {"kind": ProbabilisticUNet},
}


def seed(number=1):
    return torch.Generator().manual_seed(number)


@pytest.mark.parametrize(("architecture", "millions"), [("paper", 17.8), ("compact", 4.4), ("lean", 2.7)])
def test_parameter_counts(architecture, millions):
    assert sum(p.numel() for p in PHiSeg(2, 1, 2, architecture).parameters()) / 1e6 == pytest.approx(millions, abs=0.05)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    size=st.lists(st.integers(1, 21), min_size=2, max_size=3),
    architecture=st.sampled_from(["lean", "compact", "paper"]),
    levels=st.integers(1, 4),
    channels=st.integers(1, 3),
    classes=st.integers(2, 4),
    thick=st.booleans(),
)
def test_any_size_trains_and_samples_with_a_batch_of_one(size, architecture, levels, channels, classes, thick):
    strides = [(2, 2, 1)[-len(size) :], 2, 2] if thick else None
    network = PHiSeg(len(size), channels, classes, architecture, levels, channels=(4, 4, 8, 8), strides=strides)
    image = torch.randn(1, channels, *size)
    PHiSegLoss(energy_weight=1)(network(image), torch.randint(classes, (1, 1, *size))).backward()
    assert all(p.grad.isfinite().all() for p in network.parameters())
    assert network.eval().sample(image, 3).shape == (1, 3, classes, *size)


@pytest.mark.parametrize("kind", [ProbabilisticUNet, DeterministicUNet])
@pytest.mark.parametrize("size", [(13, 18), (9, 12, 5)])
def test_baselines_are_drop_ins(kind, size):
    network, image = kind(len(size), 1, 3, channels=(4, 8, 8)), torch.randn(2, 1, *size)
    PHiSegLoss()(network(image), torch.randint(3, (2, 1, *size))).backward()
    assert all(p.grad is not None for p in network.parameters())
    samples = network.eval().sample(image, 2)
    assert samples.shape == (2, 2, 3, *size)
    assert torch.equal(samples[:, 0], samples[:, 1]) == (kind is DeterministicUNet)


@pytest.mark.parametrize("name", ["lean", "compact", "paper", "presence"])
def test_with_the_draws_fixed_the_image_cannot_change_the_output(name):
    network, (first, second) = small(**KINDS[name]), torch.randn(2, 1, 1, 16, 16)
    noise = network.draw_noise(first, 4)
    latents = network.prior(network.encode(first), noise)
    network.prior.forward = lambda *_: latents
    assert torch.equal(network.sample(second, noise=noise), network.sample(first, noise=noise))


@pytest.mark.parametrize("architecture", ["lean", "compact", "paper"])
def test_a_draw_depends_on_the_coarser_one_and_not_the_finer(architecture):
    network, image = small(architecture=architecture, latent_levels=3), torch.randn(1, 1, 16, 16)
    noise = network.draw_noise(image, 1)
    before = network.prior(network.encode(image), noise)
    after = network.prior(network.encode(image), [noise[0], noise[1] + 1, noise[2]])
    assert not torch.allclose(before.mean[0], after.mean[0])
    assert torch.equal(before.draws[2], after.draws[2])


@pytest.mark.parametrize("name", KINDS)
def test_the_same_seed_gives_the_same_samples_whatever_the_chunk_size(name):
    network, image = small(**KINDS[name]), torch.randn(2, 1, 19, 16)
    whole = network.sample(image, 7, seed())
    for chunk in (1, 3):
        torch.testing.assert_close(network.sample(image, 7, seed(), chunk_size=chunk), whole, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(network.sample(image, 7, seed(2)), whole)


@pytest.mark.parametrize("name", KINDS)
def test_temperature_zero_is_the_mean_prediction(name):
    network, image = small(**KINDS[name]), torch.randn(2, 1, 16, 16)
    torch.testing.assert_close(network.sample(image, 2, temperature=0)[:, 1], network(image), atol=1e-4, rtol=1e-4)


def test_temperature_scales_each_level_from_the_finest():
    network, image = small(), torch.randn(1, 1, 16, 16)
    fine, coarse = network.draw_noise(image, 2)
    assert fine.shape[-1] > coarse.shape[-1]
    scaled = network.sample(image, noise=[fine, coarse], temperature=(0.5, 0))
    torch.testing.assert_close(scaled, network.sample(image, noise=[fine / 2, coarse * 0]))


def test_the_image_is_encoded_once_and_no_state_is_kept():
    network, calls = small(), []
    before = copy.deepcopy(network.state_dict()), set(vars(network))
    network.prior.encoder[0].register_forward_hook(lambda *_: calls.append(1))
    network.sample(torch.randn(1, 1, 16, 16), 9, chunk_size=2)
    assert len(calls) == 1
    torch.testing.assert_close(network.state_dict(), before[0])
    assert set(vars(network)) == before[1]


def test_presence_empties_samples_at_the_gaussian_rate():
    network, image = small(presence=True), torch.randn(1, 1, 16, 16)
    with torch.no_grad():
        latents = network.prior(network.encode(image), network.draw_noise(image, 1))
        mean, std = latents.mean[-1][0, 0, -1], latents.std[-1][0, 0, -1]
        expected = torch.distributions.Normal(mean.sum(), std.norm()).cdf(torch.tensor(0.0))
        empty = (network.sample(image, 2000)[0, :, 1] == -20).flatten(1).all(1).float().mean()
    assert float(empty) == pytest.approx(float(expected), abs=0.04)


def test_scaling_presence_scales_its_score_and_nothing_else():
    network, image = small(presence=True), torch.randn(3, 1, 16, 16)
    noise = network.draw_noise(image, 2)
    before = network.prior(network.encode(image), noise)
    network.scale_presence(0.6)
    after = network.prior(network.encode(image), noise)
    torch.testing.assert_close(presence_score(after), 0.6 * presence_score(before))
    assert torch.equal(after.draws[0], before.draws[0])


def test_a_shift_of_one_unit_moves_the_presence_score_by_one():
    network, image = small(presence=True), torch.randn(1, 1, 16, 16)
    before = presence_score(network.mean_prior(image))
    network.scale_presence(1, -presence_unit(network.mean_prior(image)).item())
    torch.testing.assert_close(presence_score(network.mean_prior(image)), before - 1)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_bfloat16_weight_gradients_are_right_at_the_smallest_sizes(depth):
    layer, x = conv(3, 32, 32), torch.randn(2, 32, depth, 2, 2)
    expected = torch.nn.functional.conv3d(x, layer.weight, layer.bias, padding=1)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = layer(x)
    gradients = [torch.autograd.grad(each.float().square().sum(), layer.weight)[0] for each in (rounded, expected)]
    torch.testing.assert_close(*gradients, atol=0.03 * gradients[1].abs().max().item(), rtol=0)


@pytest.mark.parametrize("kind", [PHiSeg, ProbabilisticUNet, DeterministicUNet])
def test_every_network_scripts_in_3d(kind):
    network, image = kind(3, 1, 2, channels=(4, 8, 8)).eval(), torch.randn(1, 1, 8, 9, 6)
    torch.testing.assert_close(torch.jit.script(network)(image), network(image))


def test_pixel_shuffle_is_torchs():
    x = torch.randn(2, 32, 3, 5)
    assert torch.equal(PixelShuffle([4, 4])(x), torch.nn.functional.pixel_shuffle(x, 4))


def test_the_mean_prediction_keeps_a_metatensors_affine():
    image = MetaTensor(torch.randn(1, 1, 16, 16), affine=torch.diag(torch.tensor([2.0, 3, 4, 1])))
    assert torch.equal(small()(image).affine, image.affine)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: PHiSeg(2, 1, 1), "background"),
        (lambda: PHiSeg(2, 1, 2, "papre"), "compact, paper"),
        (lambda: PHiSeg(2, 1, 2, latent_levels=8), "1 to 7"),
        (lambda: small().sample(torch.zeros(1, 16, 16)), "batch axis"),
        (lambda: small().sample(torch.zeros(1, 1, 16, 16), 0), "1 or more"),
        (lambda: small().sample(torch.zeros(1, 1, 16, 16), temperature=[1, 1, 1]), "2 levels"),
        (lambda: small().sample(torch.zeros(1, 1, 16, 16), noise=[torch.zeros(1, 2, 4, 1, 1)] * 2), "shapes"),
    ],
)
def test_bad_arguments_name_the_fix(call, words):
    with pytest.raises(InputError, match=words):
        call()


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("name", KINDS)
def test_the_sampler_agrees_with_plain_float32(name, dims):
    network, image = small(dims, 3, **KINDS[name]), torch.randn(3, 1, *[18] * dims)
    plain = network.sample(image, 5, seed())
    torch.testing.assert_close(Sampler(network, torch.float32)(image, 5, seed()), plain, atol=1e-3, rtol=1e-3)
    rounded = Sampler(network, torch.bfloat16)(image, 5, seed())
    assert rounded.dtype == torch.float32
    assert (rounded - plain).abs().mean() < 0.03 * plain.abs().mean()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
@pytest.mark.parametrize("name", KINDS)
def test_one_volume_avoids_torchs_slow_convolution(name):
    network, image = small(3, **KINDS[name]), torch.randn(1, 1, 18, 13, 9)
    with torch.profiler.profile() as record:
        logits = Sampler(network, torch.float32)(image, 1, seed())
    assert "aten::slow_conv3d" not in {event.key for event in record.key_averages()}
    torch.testing.assert_close(logits, network.sample(image, 1, seed()), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("activations", [1, 20_000, 200_000])
def test_the_samplers_chunks_do_not_change_its_result(activations):
    network, image = small(), torch.randn(5, 1, 16, 16)
    sampler = Sampler(network, torch.float32)
    sampler.activations = activations
    torch.testing.assert_close(sampler(image, 7, seed()), network.sample(image, 7, seed()), atol=1e-3, rtol=1e-3)


def test_a_compiled_sampler_gives_the_same_and_follows_new_weights():
    network, image = small(channels=(4, 8), presence=True), torch.randn(1, 1, 16, 16)
    sampler = Sampler(network, torch.float32, compile=True)
    for _ in range(2):
        torch.testing.assert_close(sampler(image, 3, seed()), network.sample(image, 3, seed()), atol=1e-3, rtol=1e-3)
        network.load_state_dict(small(channels=(4, 8), presence=True).state_dict())


@pytest.mark.parametrize("fused", [False, True])
def test_the_sampler_follows_training_and_leaves_the_network_alone(fused):
    network, image = small().train(), torch.randn(2, 1, 16, 16)
    sampler = Sampler(network, torch.float32)
    assert network.training
    PHiSegLoss()(network(image), image > 0).backward()
    torch.optim.AdamW(network.parameters(), 0.05, fused=fused).step()
    expected = network.eval().sample(image, 2, seed())
    torch.testing.assert_close(sampler(image, 2, seed()), expected, atol=1e-3, rtol=1e-3)


def train_the_prior_alone(network):
    network.sample(torch.randn(2, 1, 16, 16), 2).square().sum().backward()
    torch.optim.AdamW(network.prior.parameters(), 0.01, fused=True).step()


@pytest.mark.parametrize(
    "change",
    [
        train_the_prior_alone,
        lambda network: network.load_state_dict(small().state_dict(), assign=True),
        lambda network: network.train().sample(5 * torch.randn(4, 1, 16, 16), 2),
        lambda network: [weight.data.mul_(0.9) for weight in network.prior.parameters()],
        lambda network: vector_to_parameters(parameters_to_vector(small().parameters()), network.parameters()),
    ],
    ids=["frozen decoder", "assigned", "new statistics", "averaged", "from a vector"],
)
def test_the_sampler_follows_changes_that_torch_does_not_count(change):
    network, image = small(), torch.randn(2, 1, 16, 16)
    sampler = Sampler(network, torch.float32)
    before = sampler(image, 2, seed())
    change(network)
    expected = network.eval().sample(image, 2, seed())
    assert (expected - before).abs().max() > 0.01
    torch.testing.assert_close(sampler(image, 2, seed()), expected, atol=1e-3, rtol=1e-3)
    copy = sampler.fast
    sampler(image, 2)
    assert sampler.fast is copy


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 7), st.integers(1, 4)), min_size=2, max_size=3))
def test_logits_grow_as_torch_interpolates_them(axes):
    size, stride = zip(*axes, strict=True)
    x = torch.randn(2, 3, *size, requires_grad=True)
    ours = SmoothLogits(stride)(x)
    theirs = torch.nn.functional.interpolate(x, scale_factor=stride, mode=("bilinear", "trilinear")[len(size) - 2])
    weights = torch.randn_like(theirs)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, x, weights), torch.autograd.grad(theirs, x, weights))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 2), st.integers(1, 3), st.lists(st.tuples(*[st.integers(1, 7)] * 2), min_size=3, max_size=3))
def test_a_channels_last_volume_is_pooled_as_torch_pools_it(batch, channels, axes):
    size, stride = zip(*axes, strict=True)
    x = torch.randn(batch, *size, channels, requires_grad=True).movedim(-1, 1)
    ours = pool(x, list(stride))
    theirs = torch.nn.functional.avg_pool3d(x, list(map(min, axes)), ceil_mode=True)
    weights = torch.randn_like(theirs)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, x, weights), torch.autograd.grad(theirs, x, weights))
    assert ours.is_contiguous(memory_format=torch.channels_last_3d)
