import pytest
import torch
from common import small
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from monai_phiseg import Sampler, SamplingInferer
from monai_phiseg.errors import InputError
from monai_phiseg.inferers.neighbours import fit_neighbours, terms
from monai_phiseg.networks.base import presence_score

WEIGHTS = [1.3, 1.2, -0.3]


def by_hand(scores, weights=WEIGHTS):
    best = [max(scores[max(0, z - 2) : z + 3]) for z in range(len(scores))]
    return [weights[0] * s + weights[1] * min(b - s, 0.5) + weights[2] for s, b in zip(scores, best, strict=True)]


def stacks(count):
    return [torch.randn(int(length)) for length in torch.randint(2, 12, (count,))]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(scores=st.lists(st.floats(-3, 3), min_size=1, max_size=9), before=st.integers(0, 4), after=st.integers(0, 4))
def test_where_a_stack_is_cut_beyond_its_object_does_not_matter(scores, before, after):
    whole = terms(torch.tensor([-4.0] * before + scores + [-4.0] * after)) @ torch.tensor(WEIGHTS)
    assert whole[before : before + len(scores)].tolist() == pytest.approx(by_hand(scores), abs=1e-5)


@pytest.mark.parametrize("weights", [WEIGHTS, [1.0, 0.0, 0.0]])
def test_the_fit_finds_the_weights_that_the_raters_follow(weights):
    scores = stacks(2000)
    chances = [torch.tensor(norm.cdf(by_hand(each.tolist(), weights))) for each in scores]
    shares = [(torch.rand(100, len(each)) < each).float().mean(0) for each in chances]
    assert fit_neighbours(scores, shares) == pytest.approx(weights, abs=0.06)


def test_raters_who_mark_every_slice_do_not_teach_it_to_mark_empty_ones():
    scores = stacks(50)
    weights = fit_neighbours(scores, [torch.ones_like(each) for each in scores])
    assert norm.cdf(by_hand([3.0, -3.0], weights)[1]) < 0.02


@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize("slices", [1, 7])
def test_each_slice_is_found_as_often_as_its_neighbours_say(slices, scripted):
    network, count = small(presence=True), 3000
    volume = torch.randn(1, 20, 20, slices) * torch.linspace(4, 0.5, slices)
    with torch.no_grad():
        seen = volume[:, 2:18, 2:18].movedim(3, 0)
        network.scale_presence(1 / presence_score(network.mean_prior(seen)).abs().max().item())
        scores = presence_score(network.mean_prior(seen)).tolist()
        network.get_parameter("decoder.stages.0.to_logits.0.bias").fill_(10)  # only presence can empty a sample
    network = torch.jit.script(network) if scripted else network
    inferer = SamplingInferer([16, 16], count, seed=0, centre_only=True, neighbours=WEIGHTS)
    inferer.sampler = Sampler(network, torch.float32)
    found = inferer(volume[None], network)[0].amax((1, 2)).float().mean(0)
    assert found.tolist() == pytest.approx(norm.cdf(by_hand(scores) if slices > 1 else scores), abs=0.025)
    assert abs(norm.cdf(by_hand(scores)) - norm.cdf(scores)).max() > 0.05


def test_a_model_with_neighbours_still_takes_whole_images_and_judges_their_slices_alone():
    network, volume = small(presence=True), torch.randn(1, 1, 24, 24, 4)
    given, without = (SamplingInferer([16, 16], seed=0, neighbours=each)(volume, network) for each in (WEIGHTS, None))
    assert torch.equal(given, without) and given.any()


@pytest.mark.parametrize("neighbours", [[1.0], True, "yes"])
def test_neighbours_that_are_not_three_weights_are_refused(neighbours):
    with pytest.raises(InputError, match="three weights"):
        SamplingInferer(centre_only=True, neighbours=neighbours)
