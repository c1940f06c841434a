import itertools
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import pdist

from monai_phiseg import threads
from monai_phiseg.analysis import boundaries, intervals, measurements, statistics
from monai_phiseg.analysis.measurements import measure, slice_axis
from monai_phiseg.analysis.representatives import disagreement, distances, representative_samples
from monai_phiseg.analysis.runs import Runs
from monai_phiseg.analysis.scoring import calibration_sums, pool_calibration
from monai_phiseg.analysis.shapes import pool_shapes, shape_statistics
from monai_phiseg.data import Phantom
from monai_phiseg.metrics import compute_ged

SHEARED = np.array([[0.4, 0.1, 0, 0], [0, 0.7, 0.5, 0], [0, 0, 1.2, 0], [0, 0, 0, 1]])


def test_an_ellipsoid_on_a_sheared_grid_has_its_true_volume_and_diameter():
    places = (np.moveaxis(np.indices((110, 70, 30)), 0, -1) - (55, 35, 15)) @ SHEARED[:3, :3].T
    masks = np.linalg.norm(places / (15, 9, 12), axis=-1)[None] <= 1
    values = measure(masks, SHEARED, 2, 2)
    assert values["volume"].item() == pytest.approx(4 / 3 * np.pi * 15 * 9 * 12, rel=0.01)
    assert values["diameter"].item() == pytest.approx(30, rel=0.02)
    turned = SHEARED[:, [2, 0, 1, 3]]
    same = measure(masks.transpose(0, 3, 1, 2), turned, slice_axis(turned, (30, 110, 70)), 2)
    assert same["diameter"] == pytest.approx(values["diameter"])


def longest_of_all_pairs(mask):
    longest = 0
    for plane in np.moveaxis(mask, 2, 0):
        regions, count = ndimage.label(plane, np.ones((3, 3)))
        for region in range(1, count + 1):
            edges = np.argwhere(regions == region)[:, None] + [(0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5)]
            longest = max(longest, pdist(edges.reshape(-1, 2) @ SHEARED[:3, :2].T).max())
    return longest


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), at_once=st.sampled_from([1, 300, 1000]), order=st.permutations([1, 2, 3]))
def test_each_masks_classes_are_measured_on_their_own_and_by_all_pairs_within_each_region(seed, at_once, order):
    rng = np.random.default_rng(seed)
    filled = rng.random((5, 9, 8, 2)) < rng.choice([0, 0.02, 0.6], (5, 1, 1, 2))
    masks = rng.integers(1, 3, filled.shape) * filled
    stored = masks.transpose(0, *order).astype("f4", "C").transpose(np.argsort([0, *order]))
    with mock.patch.object(threads, "VOXELS_AT_ONCE", at_once), mock.patch.object(measurements, "SLAB", at_once):
        values = measure(stored, SHEARED, 2, 4)
    np.testing.assert_equal(values, measure(masks, SHEARED, 2, 4))
    for index, sample in np.ndindex(3, 5):
        mask = masks[sample] == index + 1
        assert values["volume"][index, sample] == pytest.approx(mask.sum() * 0.4 * 0.7 * 1.2)
        assert values["diameter"][index, sample] == pytest.approx(longest_of_all_pairs(mask), rel=1e-3)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), shape=st.lists(st.integers(1, 7), min_size=2, max_size=3))
def test_runs_make_up_the_regions_that_scipy_finds(seed, shape):
    rng = np.random.default_rng(seed)
    masks = rng.integers(1, 3, (3, *shape)) * (rng.random((3, *shape)) < rng.choice([0, 0.1, 0.3, 1]))
    expected = [
        (index, size)
        for mask, index in itertools.product(masks, (1, 2))
        for size in np.bincount(ndimage.label(mask == index, np.ones([3] * len(shape)))[0].ravel())[1:]
    ]
    runs = Runs(masks)
    count, region = runs.regions()
    found = [(*set(runs.classes[region == at]), (runs.stops - runs.starts)[region == at].sum()) for at in range(count)]
    assert sorted(found) == sorted(expected)


def overconfident(rng, count):
    """Cases whose samples spread half as far as their raters do."""
    spreads = rng.uniform(0.05, 0.6, count)
    return [intervals.Measured(np.exp(rng.normal(3, s / 2, 32)), np.exp(rng.normal(3, s, 3))) for s in spreads]


def test_calibration_repairs_overconfident_intervals_given_enough_samples():
    rng = np.random.default_rng(0)
    factor, fresh = intervals.calibrate(overconfident(rng, 400)), overconfident(rng, 1000)
    assert intervals.assess((case, None) for case in fresh)["coverage"] < 0.65
    calibrated = intervals.assess((case, factor) for case in fresh)
    assert calibrated["coverage"] == pytest.approx(0.9, abs=0.025)
    assert calibrated["width"] < calibrated["fixed_ratio_width"]
    two, least = (
        intervals.assess((case._replace(samples=case.samples[:count]), factor) for case in fresh)["coverage"]
        for count in (2, intervals.LEAST_SAMPLES)
    )
    assert two < 0.85 and least == pytest.approx(0.9, abs=0.025)


def test_few_cases_stay_uncalibrated_and_empty_samples_are_left_out():
    assert intervals.calibrate(overconfident(np.random.default_rng(0), 8)) is None
    assert intervals.interval(np.zeros(4), 2.0) is None
    assert intervals.median(np.array([0, 0, 0, 4.0, 6])) == 5
    assert intervals.interval(np.array([0, 0, 4.0, 6]), None) == pytest.approx([4.1, 5.9])


def test_representatives_are_closer_to_all_samples_than_random_ones():
    rng = np.random.default_rng(0)
    phantom = Phantom.random((32, 32), rng)
    samples = torch.tensor(np.stack([phantom.rater(rng) for _ in range(60)]))
    chosen = representative_samples(samples, 5, 3)
    scores = [
        compute_ged(samples[None, each], samples[None], 3) for each in (chosen, *rng.permutation(60).reshape(12, 5))
    ]
    assert len(set(chosen)) == 5
    assert scores[0] < min(scores[1:])


@pytest.mark.parametrize(("voters", "expected"), [([1, 1, 1, 1], 0.75), ([1, 1, 0, 0], 2.5 / 3), ([0, 0, 0, 0], 1)])
def test_disagreement_is_counted_from_the_voters(voters, expected):
    samples = torch.tensor([[1, 1, 0], [1, 0, 0], [0, 0, 0], [0, 0, 0]], dtype=torch.uint8)
    assert disagreement(distances(samples, 2), np.array(voters, bool)) == pytest.approx(expected)


@pytest.mark.parametrize("at_once", [1, 200, 1000])
def test_shapes_count_specks_and_edges(monkeypatch, at_once):
    monkeypatch.setattr("monai_phiseg.threads.VOXELS_AT_ONCE", at_once)
    masks = np.zeros((3, 9, 9), np.uint8)
    masks[:2, 1:4, 1:4], masks[1, 6, 6] = 1, 1
    pooled = pool_shapes([shape_statistics(torch.from_numpy(masks))])
    assert pooled == pytest.approx(
        {"empty": 1 / 3, "components": 1.5, "perimeter": 14, "area_spread": np.std([9, 10, 0], ddof=1)}
    )


def test_calibration_error_is_zero_for_the_truth_and_sees_a_bias():
    truth = torch.rand(40, 40, 10) * 0.8
    raters = torch.rand(8, 40, 40, 10) < truth
    errors = [
        pool_calibration(calibration_sums(torch.stack([1 - p, p]), raters))["error"] for p in (truth, truth + 0.1)
    ]
    assert errors == pytest.approx([0, 0.1], abs=0.01)


def test_boundary_correlation_tells_whole_shifts_from_pixel_noise():
    rng, radius = np.random.default_rng(0), np.linalg.norm(np.moveaxis(np.indices((64, 64)), 0, -1) - 32, axis=-1)
    shifted, noisy = (radius < 20 + rng.normal(0, 2, shape) for shape in ((30, 1, 1), (30, 64, 64)))
    far = [boundaries.correlation(boundaries.deviation_sums(masks, radius < 20))[-1] for masks in (shifted, noisy)]
    assert far == pytest.approx([1, 0], abs=0.1)


def correlated_slices(rng):
    """No true difference, for 20 patients of 2 to 30 slices that share an offset."""
    patients = np.repeat(np.arange(20), rng.integers(2, 31, 20))
    return rng.normal(size=20)[patients] + rng.normal(size=len(patients)), patients


def test_the_test_by_patient_keeps_its_false_positive_rate_and_the_slicewise_one_does_not():
    rng = np.random.default_rng(0)
    trials = [correlated_slices(rng) for _ in range(300)]
    assert np.mean([statistics.patient_p_value(*trial, resamples=199) <= 0.05 for trial in trials]) < 0.08
    assert np.mean([statistics.t_test_p_value(values) <= 0.05 for values, _ in trials]) > 0.35
    assert statistics.patient_p_value(trials[0][0] + 1.5, trials[0][1]) < 0.01


def test_repeating_a_patients_slices_does_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=50)
    once = statistics.patient_interval(values, np.arange(50))
    assert once[1] - once[0] == pytest.approx(2 * 1.96 * values.std() / 50**0.5, rel=0.05)
    assert statistics.patient_interval(values.repeat(9), np.arange(50).repeat(9)) == pytest.approx(once)
    assert statistics.patient_interval(values, ["one"] * 50) is None


def test_holm():
    for order in itertools.permutations(range(4)):
        corrected = statistics.holm(np.array([0.01, 0.04, 0.03, np.nan])[list(order)])
        np.testing.assert_allclose(corrected, np.array([0.03, 0.06, 0.06, np.nan])[list(order)])
