import itertools
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ignite.engine import Engine

from monai_phiseg.analysis import representative_samples
from monai_phiseg.engines import MeanGED, MeanHungarianIoU, MeanSNCC
from monai_phiseg.errors import InputError
from monai_phiseg.metrics import (
    SNCCMetric,
    compute_ged,
    compute_hungarian_iou,
    compute_mean_dice,
    compute_sncc,
    functional,
)
from monai_phiseg.transforms import SummariseSamples

SETS = {
    "seed": st.integers(0, 999),
    "samples": st.integers(1, 4),
    "raters": st.sampled_from([1, 2, 4]),
    "classes": st.integers(2, 4),
}


def masks(rng, count, classes):
    """Two images' masks, of which some are empty and some lack a class."""
    highest = rng.integers(1, classes + 1, (2, count, 1, 1))
    return rng.integers(0, highest, (2, count, 5, 4))


def iou(a, b, classes):
    pairs = [(a == index, b == index) for index in range(1, classes)]
    return np.mean([(x & y).sum() / (x | y).sum() if (x | y).any() else 1 for x, y in pairs])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(**SETS, unbiased=st.booleans())
def test_ged_equals_loops(seed, samples, raters, classes, unbiased):
    rng = np.random.default_rng(seed)
    ours, theirs = masks(rng, samples, classes), masks(rng, raters, classes)

    def mean(pairs):
        return np.mean([1 - iou(a, b, classes) for a, b in pairs] or [0])

    def within(group):
        return mean(itertools.permutations(group, 2) if unbiased else itertools.product(group, group))

    expected = [2 * mean(itertools.product(s, y)) - within(s) - within(y) for s, y in zip(ours, theirs, strict=True)]
    assert compute_ged(torch.tensor(ours), torch.tensor(theirs), classes, unbiased).tolist() == pytest.approx(
        expected, abs=1e-5
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(**SETS | {"samples": st.sampled_from([1, 2, 4])})
def test_matched_iou_is_the_best_permutation(seed, samples, raters, classes):
    rng = np.random.default_rng(seed)
    ours, theirs = masks(rng, samples, classes), masks(rng, raters, classes)
    expected = [
        max(
            np.mean([iou(s[i % samples], y[j % raters], classes) for i, j in enumerate(order)])
            for order in itertools.permutations(range(4))
        )
        for s, y in zip(ours, theirs, strict=True)
    ]
    assert compute_hungarian_iou(torch.tensor(ours), torch.tensor(theirs), classes).tolist() == pytest.approx(expected)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(**SETS)
def test_sncc_equals_loops(seed, samples, raters, classes):
    rng = np.random.default_rng(seed)
    softmax, theirs = (
        torch.tensor(rng.normal(0, 3, (2, samples, classes, 5, 4))).softmax(2),
        masks(rng, raters, classes),
    )

    def error_map(target, group):
        return np.mean([-(target * np.log(sample + 1e-8)).sum(0) for sample in group], axis=0).ravel()

    expected = [
        np.mean(
            [
                np.corrcoef(error_map(s.mean(0), s), error_map(np.moveaxis(np.eye(classes)[y], -1, 0), s))[0, 1]
                for y in ys
            ]
        )
        for s, ys in zip(softmax.numpy(), theirs, strict=True)
    ]
    assert compute_sncc(softmax, torch.tensor(theirs)).tolist() == pytest.approx(expected, abs=1e-4)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(**SETS, chunk=st.sampled_from([1, 700, 5000, 1 << 24]))
def test_masks_that_mostly_agree_score_alike_in_parts_of_any_size(seed, samples, raters, classes, chunk):
    rng = np.random.default_rng(seed)
    shared = rng.integers(classes, size=(2, 1, 5, 30))
    both = np.concatenate([masks(rng, samples + raters, classes), shared.repeat(samples + raters, 1)], axis=3)
    softmax, theirs = torch.tensor(rng.normal(0, 3, (2, samples, classes, 5, 34))).softmax(2), both[:, samples:]
    whole = compute_sncc(softmax, torch.tensor(theirs))
    with mock.patch.object(functional, "_CHUNK", chunk):
        torch.testing.assert_close(compute_sncc(softmax, torch.tensor(theirs)), whole)
        ours = torch.tensor(np.asfortranarray(both[:, :samples], "f4"))
        found = functional.pairwise_iou(ours, torch.tensor(theirs), num_classes=classes)
        dice = compute_mean_dice(torch.tensor(both[:, 0]), torch.tensor(theirs), classes)
    np.testing.assert_allclose(found, [[[iou(a, b, classes) for a in each] for b in each] for each in both], atol=1e-6)
    members = both[..., None] == np.arange(1, classes)
    ours, others = members[:, :1], members[:, samples:]
    expected = 2 * (ours & others).sum((2, 3)) / (ours.sum((2, 3)) + others.sum((2, 3)))
    np.testing.assert_allclose(dice, expected.mean((1, 2)), atol=1e-6)


def test_constant_maps_are_skipped_and_counted():
    softmax, raters, metric = torch.randn(2, 3, 2, 6, 6).softmax(2), torch.randint(2, (2, 2, 6, 6)), SNCCMetric()
    softmax[0] = 0.5
    metric(softmax, raters)
    assert metric.skipped == 1
    assert metric.aggregate() == pytest.approx(float(compute_sncc(softmax[1:], raters[1:])))


def test_dice_counts_two_empty_masks_as_one():
    prediction, raters = (
        torch.tensor([[0, 0, 0], [1, 1, 0]]),
        torch.tensor([[[0, 0, 0], [1, 0, 0]], [[1, 0, 0], [1, 1, 0]]]),
    )
    assert compute_mean_dice(prediction, raters).tolist() == pytest.approx([1 / 2, (2 / 3 + 1) / 2])


def test_all_empty_masks_and_autocast_are_exact():
    assert compute_ged(torch.zeros(1, 3, 4, 4), torch.zeros(1, 2, 4, 4)).item() == 0
    ours, theirs = torch.randint(2, (2, 1, 3, 70, 70))
    with torch.autocast("cpu", torch.bfloat16):
        inside = compute_ged(ours, theirs)
    assert inside == compute_ged(ours, theirs)


def test_handlers_average_over_uneven_batches():
    softmax, raters = torch.randn(5, 4, 3, 6, 6).softmax(2), torch.randint(3, (5, 2, 6, 6))
    labels, engine = softmax.argmax(2), Engine(lambda _, rows: rows)
    MeanGED(3, output_transform=lambda rows: (labels[rows], raters[rows])).attach(engine, "ged")
    MeanHungarianIoU(3, lambda rows: (list(labels[rows]), list(raters[rows]))).attach(engine, "iou")
    MeanSNCC(lambda rows: (softmax[rows], raters[rows])).attach(engine, "sncc")
    expected = compute_ged(labels, raters, 3), compute_hungarian_iou(labels, raters, 3), compute_sncc(softmax, raters)
    assert list(engine.run([[0], [1, 2, 3, 4]]).metrics.values()) == pytest.approx([float(e.mean()) for e in expected])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: compute_ged(torch.randn(1, 2, 2, 4, 4), m), "argmax"),
        (lambda m: compute_ged(m * 2, m), "num_classes"),
        (lambda m: compute_ged(m / 2, m), "holds 0.5"),
        (lambda m: compute_sncc(torch.randn(1, 2, 2, 4, 4), m), "softmax"),
        (lambda m: compute_mean_dice(255 * m[:, 0], 255 * m), "holds 255"),
        (lambda m: representative_samples(2 * m[0], 1), "num_classes"),
        (lambda m: SummariseSamples()(2 * m[0]), "num_classes"),
    ],
)
def test_wrong_arguments_name_the_fix(call, words):
    with pytest.raises(InputError, match=words):
        call(torch.ones(1, 2, 4, 4, dtype=torch.long))
