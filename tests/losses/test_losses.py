import itertools

import pytest
import torch
from common import small
from monai.losses import DiceCELoss
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

from monai_phiseg import PHiSegLoss
from monai_phiseg.errors import InputError
from monai_phiseg.losses import energy_score, gaussian_kl
from monai_phiseg.networks.blocks import with_background


def batch(classes=3):
    return torch.randn(2, 1, 16, 16), torch.randint(classes, (2, 1, 16, 16))


def test_kl_is_torchs():
    mean_q, mean_p, std_q, std_p = *torch.randn(2, 200), *torch.randn(2, 200).exp()
    expected = kl_divergence(Normal(mean_q, std_q), Normal(mean_p, std_p))
    torch.testing.assert_close(gaussian_kl(mean_q, std_q, mean_p, std_p), expected)


@pytest.mark.parametrize(
    ("weights", "alphas", "deep"), [("paper", (1, 2, 4), True), ("code", (1, 4, 16), True), ("exact", (1, 1, 1), False)]
)
def test_the_bound_is_the_papers_formula_with_upsampled_logits(weights, alphas, deep):
    network, (image, label), passes = small(classes=3, latent_levels=3), batch(), []
    run = network.training_pass
    network.training_pass = lambda *arguments: passes.append(run(*arguments)) or passes[-1]
    loss = PHiSegLoss(weights, deep, per="image")
    value = loss.compute(network, image, label)

    posterior, prior, logits = passes[0]
    assert all(torch.equal(a, b) for a, b in zip(prior.draws, posterior.draws, strict=True))
    expected = sum(
        F.cross_entropy(F.interpolate(with_background(level)[:, 0], size=16), label[:, 0], reduction="sum")
        for level in (logits if deep else logits[:1])
    )
    for level, alpha in enumerate(alphas):
        kl = kl_divergence(*(Normal(each.mean[level], each.std[level]) for each in (posterior, prior))).sum()
        assert float(loss.terms[f"kl_{level}"]) == pytest.approx(kl.item() / 2, rel=1e-4)
        expected = expected + alpha * kl
    assert value.item() == pytest.approx(expected.item() / 2, rel=1e-4)


def test_the_energy_score_equals_loops():
    samples, raters = torch.rand(1, 3, 2, 30), (torch.rand(1, 4, 2, 30) > 0.5).float()
    raters[0, 1] = 0

    def distance(a, b):
        return sum(1 - (x @ y + 0.5) / (x @ x + y @ y - x @ y + 0.5) for x, y in zip(a, b, strict=True)) / 2

    near = sum(distance(s, y) for s in samples[0] for y in raters[0, :3]) / 9
    apart = sum(distance(a, b) for a, b in itertools.permutations(samples[0], 2)) / 6
    score = energy_score(samples, raters, torch.tensor([[1, 1, 1, 0]]) / 3)
    assert float(score) == pytest.approx(float(2 * near - apart), abs=1e-5)


def test_the_energy_score_is_lowest_at_the_raters_distribution():
    def discs(count, middle, spread):
        return (torch.arange(60) < middle + spread * torch.randn(3000, count, 1, 1)).float()

    raters, weights = discs(2, 30, 6), torch.full((3000, 2), 0.5)
    laws = [(30, 6), (30, 1), (30, 14), (36, 6)]
    scores = [energy_score(discs(3, *law), raters, weights).mean() for law in laws]
    assert scores[0] < min(scores[1:])


@pytest.mark.parametrize("options", [{}, {"energy_weight": 1}, {"extra": DiceCELoss(softmax=True, to_onehot_y=True)}])
def test_the_swap_gives_the_explicit_routes_loss_gradients_and_statistics(options):
    (image, label), results = batch(), []
    for swap in (True, False):
        torch.manual_seed(1)
        network, loss = small(classes=3).train(), PHiSegLoss(**options)
        value = loss(network(image), label) if swap else loss.compute(network, image, label)
        value.backward()
        results.append([value, *(p.grad for p in network.parameters()), *network.buffers()])
    torch.testing.assert_close(*results)


def test_one_hot_labels_equal_indices():
    network, (image, label), values = small(classes=3).train(), batch(), []
    for form in (label, label.float(), F.one_hot(label[:, 0]).movedim(-1, 1)):
        torch.manual_seed(1)
        values.append(PHiSegLoss()(network(image), form).item())
    assert values[1:] == pytest.approx(values[:2], rel=0.01)


def test_two_forwards_before_their_losses_do_not_mix():
    network, (image, label) = small(classes=3).train(), batch()
    first = network(image)
    network(torch.randn(5, 1, 8, 8))
    assert PHiSegLoss()(first, label).isfinite()


def test_a_loss_outside_autocast_uses_the_forwards_precision():
    network, (image, label) = small(classes=3).train(), batch()
    with torch.autocast("cpu", torch.bfloat16):
        pred = network(image)
    PHiSegLoss()(pred, label).backward()
    assert all(p.grad is not None for p in network.parameters())


@pytest.mark.parametrize("presence", [False, True])
@pytest.mark.parametrize("fill", [0, 1])
def test_constant_images_and_empty_or_full_masks_are_ordinary(presence, fill):
    network = small(presence=presence).train()
    loss = PHiSegLoss(per="foreground", energy_weight=1)
    loss(network(torch.zeros(1, 1, 16, 16)), torch.full((1, 1, 16, 16), fill)).backward()
    assert all(p.grad.isfinite().all() for p in network.parameters())


def test_a_padding_rater_is_never_used():
    network, (image, label), values = small(classes=3), batch(), []
    for padding in (0, 2):
        torch.manual_seed(1)
        raters = torch.cat([label, torch.full_like(label, padding)], dim=1)
        values.append(PHiSegLoss(energy_weight=1).compute(network, image, raters, torch.tensor([[1.0, 0], [1, 0]])))
    assert values[0] == values[1]


def test_validation_gets_cross_entropy():
    network, (image, label) = small(classes=3), batch()
    with torch.no_grad():
        assert PHiSegLoss()(network(image), label) == F.cross_entropy(network(image), label[:, 0])


def test_another_loss_is_refused_with_the_fix():
    network, (image, label) = small(classes=3).train(), batch()
    with pytest.raises(InputError, match=r"PHiSegLoss\(extra="):
        DiceCELoss(softmax=True, to_onehot_y=True)(network(image), label).backward()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda pred, label: (pred, label + 1), "holds 3"),
        (lambda pred, label: (pred, label / 2), "holds 0.5"),
        (lambda pred, label: (pred, label[:, 0]), "1 channel"),
        (lambda pred, label: (pred, label.repeat(1, 3, 1, 1)), "RandRaterd"),
        (lambda pred, label: (pred.softmax(1), label), "unchanged"),
    ],
)
def test_wrong_arguments_name_the_fix(change, words):
    image, label = batch()
    with pytest.raises(InputError, match=words):
        PHiSegLoss()(*change(small(classes=3).train()(image), label))


def test_the_explicit_route_refuses_masks_of_0_and_255_at_any_step():
    network, loss, (image, label) = small(classes=3).train(), PHiSegLoss(), batch()
    loss.compute(network, image, label)
    with pytest.raises(InputError, match="holds 255"):
        loss.compute(network, image, 255 * (label > 0))
