"""The shortcuts that only large sets take give what the plain ways give."""

import math
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from scipy.stats import binomtest

import threshold_tasks as tt
from tests.support import REWARDS, RULES
from threshold_tasks.core import variance
from threshold_tasks.core.moments import with_moments
from threshold_tasks.core.rows import Rows
from threshold_tasks.core.tally import rank_edges_between, tally

ROWS = 300_000
SMOOTHED = {**REWARDS, "estimator": "smoothed"}
HEDGED = {
    "actions": [
        {"name": "answer", "rewards": {"right": 1, "wrong": -3}},
        {"name": "hedge", "rewards": {"right": 0.5, "wrong": -0.4}},
        {"name": "ignore", "rewards": 0},
    ]
}


@pytest.fixture
def random():
    return np.random.default_rng(3)


@pytest.fixture
def scores(random):
    return random.random(ROWS)


@pytest.fixture
def right(random, scores):
    return random.random(ROWS) < scores


@pytest.mark.parametrize("edges", [2, 500])
def test_a_tally_with_moments_has_the_sums_their_squares_and_the_counts(random, scores, right, edges):
    weights, amounts, edges = random.random(ROWS), random.random(ROWS), np.linspace(0.9, 0.1, edges)
    found = tally(with_moments(Rows(scores, right.view(np.uint8), 2, weights, amounts[None])), edges).sums
    columns = [weights * ~right, weights * right, amounts]
    interval = np.digitize(scores, edges)
    expected = [np.bincount(interval, column) for column in (*columns, *np.square(columns), None)]
    assert found == pytest.approx(np.transpose(expected))


def test_what_is_known_of_the_scores_does_not_outlive_them(scores, right):
    rows = Rows(scores, right.view(np.uint8), 2)
    assert rows.unweighted().sketch is rows.sketch
    halved = rows.map(lambda part: replace(part, score=part.score / 2))
    assert np.array_equal(halved.sketch, rows.sketch / 2) and halved.extent.high == scores.max() / 2


def test_a_narrow_range_has_an_edge_at_each_of_its_scores(scores, right):
    edges = rank_edges_between(Rows(scores, right.view(np.uint8), 2), 0.9999, math.inf, 128)
    assert np.array_equal(edges, np.sort(scores[scores >= 0.9999])[::-1])


@pytest.mark.parametrize("digits", [2, 12])
def test_order_and_rescaling_change_no_smoothed_decision(random, scores, right, digits):
    scores, order = scores.round(digits), random.permutation(ROWS)
    threshold = tt.tune(scores, right, SMOOTHED).threshold
    assert threshold == pytest.approx(2 / 3, abs=0.011)  # Where a chance p earns p - 2 (1 - p) = 0.
    moved = np.exp(5 * scores[order])
    assert np.array_equal(moved >= tt.tune(moved, right[order], SMOOTHED).threshold, scores[order] >= threshold)
    assert tt.tune(scores, right, SMOOTHED, np.full(ROWS, 3.0)).threshold == threshold


@pytest.mark.parametrize("objective", [REWARDS, HEDGED], ids=["one threshold", "two"])
@pytest.mark.parametrize("kind", ["plain", "weighted", "float32", "tied"])
def test_a_segment_with_its_own_thresholds_has_the_optimum_of_its_rows(random, scores, objective, kind):
    segment, weights = random.integers(30, size=ROWS), random.exponential(size=ROWS) if kind == "weighted" else None
    right = random.random(ROWS) < np.where(segment == 0, 0, scores ** np.geomspace(0.1, 10, 30)[segment])
    scores = {"float32": scores.astype(np.float32), "tied": scores.round(3)}.get(kind, scores)
    result = tt.tune(scores, right, {**objective, "per_segment": True}, weights, segments=segment)
    assert len(result.policy.segments) > 20
    for name, thresholds in result.policy.segments.items():
        own = segment == int(name)
        alone = tt.tune(scores[own], right[own], objective, None if weights is None else weights[own])
        assert (thresholds, result.segments[name].rows) == (alone.thresholds, own.sum())


def test_weighing_a_label_leaves_the_interval_of_recall_at_wilsons(scores, right):
    result = tt.tune(scores, right, {"maximize": "precision", "at_least": {"recall": 0.8}}, np.where(right, 1, 5))
    wilson = binomtest(int((scores[right] >= result.threshold).sum()), int(right.sum())).proportion_ci(method="wilson")
    interval = result.constraints[0].interval
    assert interval.high - interval.low == pytest.approx(wilson.high - wilson.low, rel=0.01)


@pytest.mark.parametrize("spread", [0.5, 1.0, 3.0], ids=["mild", "wide", "a few rows weigh most"])
@pytest.mark.parametrize("rule", [rule for rule in RULES.values() if len(rule) > 1], ids=str)
def test_an_interval_from_the_sums_at_the_threshold_is_that_from_every_cut(random, scores, right, rule, spread):
    weights = random.lognormal(0, spread, ROWS)
    quick = tt.tune(scores, right, rule, weights).constraints[0].interval
    with mock.patch.object(variance, "_LARGE", math.inf):
        full = tt.tune(scores, right, rule, weights).constraints[0].interval
    assert (quick.low, quick.high) == pytest.approx((full.low, full.high), abs=0.01 * (full.high - full.low))


def test_the_band_of_a_threshold_is_as_wide_as_a_bayesian_bootstrap_of_the_rows_makes_it():
    ratios = []
    for random in map(np.random.default_rng, range(8)):
        scores = np.linspace(1, 0, ROWS)
        right = random.random(ROWS) < scores
        near = slice(ROWS // 3 - 15_000, ROWS // 3 + 15_000)
        gains = random.exponential(size=(200, 30_000)) * np.where(right[near], 1, -2)
        low, high = np.quantile(scores[near][gains.cumsum(axis=1).argmax(axis=1)], [0.25, 0.75])
        band = tt.tune(scores, right, REWARDS, credibility=0.5).uncertainty.thresholds["act"]
        ratios.append((band.high - band.low) / (high - low))
    assert min(ratios) > 0 and np.median(ratios) == pytest.approx(1, abs=0.3)
