"""Credible bands, the chance of being best, held-out values and calibration."""

import math

import numpy as np
import pytest
from scipy import stats

import threshold_tasks as tt
from tests.support import CONFIGS, REWARDS, RULES


def simulated(rows, seed=0):
    """Scores that are the true chance of being right."""
    random = np.random.default_rng(seed)
    scores = random.random(rows)
    return scores, random.random(rows) < scores


@pytest.mark.parametrize("utility", ["-10*fn - fp", lambda tp, fp, tn, fn: -10 * fn - fp], ids=["formula", "callable"])
def test_the_example_of_finras_guide(utility):
    """The guide publishes a threshold of 0.6115 and a utility of -0.2845, both from Monte Carlo."""
    random = np.random.RandomState(0)
    scores = np.concatenate([random.beta(5, 1, 600), random.beta(2, 3, 3000)])
    result = tt.tune(scores, np.arange(3600) < 600, {"maximize": utility}, credibility=0.5)
    assert result.threshold == pytest.approx(0.6144, abs=5e-5)
    assert result.uncertainty.expected_value == pytest.approx(-0.2850, abs=5e-5 if isinstance(utility, str) else 2e-3)


def test_the_band_is_that_of_the_dirichlet_posterior_and_widens_with_credibility():
    scores, labels = simulated(200)
    widths = []
    for credibility in (0.5, 0.9):
        result = tt.tune(scores, labels, {"maximize": "accuracy"}, credibility=credibility)
        # Two of the Dirichlet's four cells, each with a prior of 1, add up to a beta variable.
        hits = result.value * 200
        band = result.uncertainty.band
        assert [band.low, band.high] == pytest.approx(stats.beta(hits + 2, 202 - hits).interval(credibility), abs=0.006)
        assert result.uncertainty.expected_value == pytest.approx((hits + 2) / 204)
        widths.append(band.high - band.low)
    assert widths[1] > 2 * widths[0]


def test_a_callable_written_for_single_numbers_works():
    scores, labels = simulated(60)
    by_call = tt.tune(scores, labels, {"maximize": lambda tp, fp, tn, fn: math.sqrt(tp) - max(fp, 0.1)})
    assert by_call.threshold == tt.tune(scores, labels, {"maximize": "sqrt(tp) - max(fp, 0.1)"}).threshold


def test_equal_weights_give_about_the_band_of_no_weights():
    scores, labels = simulated(2000)
    plain, weighted = (
        tt.tune(scores, labels, REWARDS, w, credibility=0.9).uncertainty.band for w in (None, [2.5] * 2000)
    )
    assert weighted.high - weighted.low == pytest.approx(plain.high - plain.low, rel=0.25)


def test_the_probability_of_being_best_is_the_posterior_one():
    # Acting on the lower score pays if its share of right rows, Beta(7, 3), is above 2/3.
    result = tt.tune([2] * 40 + [1] * 10, [1] * 47 + [0] * 3, REWARDS, credibility=0.5)
    best = dict(zip(result.curve["threshold"], result.curve["probability_best"], strict=True))
    assert best[1] == pytest.approx(stats.beta(7, 3).sf(2 / 3), abs=0.04)
    assert sum(best.values()) == pytest.approx(1)


def test_the_interval_covers_the_true_threshold_and_the_held_out_value_is_not_flattered():
    results = [tt.tune(*simulated(150, seed), REWARDS, credibility=0.9) for seed in range(60)]
    intervals = [result.uncertainty.thresholds["act"] for result in results]
    assert np.mean([interval.low <= 2 / 3 <= interval.high for interval in intervals]) > 0.7
    # A threshold t earns the integral of 3s - 2 from t to 1.
    truth = np.mean([-0.5 - 1.5 * r.threshold**2 + 2 * r.threshold for r in results])
    assert np.mean([r.uncertainty.held_out_value for r in results]) == pytest.approx(truth, abs=0.012)
    assert np.mean([r.value for r in results]) > truth + 0.02


def test_a_constrained_metric_comes_with_its_interval():
    (found,) = tt.tune(range(20, 0, -1), [1] * 16 + [0, 0, 0, 1], RULES["precision"]).constraints
    assert [found.interval.low, found.interval.high] == pytest.approx(
        stats.binomtest(17, 20).proportion_ci(method="wilson")
    )


@pytest.mark.parametrize(("rescale", "direction"), [(lambda s: s**3, "higher"), (lambda s: -np.log(s), "lower")])
def test_the_policy_recovers_the_true_chance_of_being_right(rescale, direction):
    scores, labels = simulated(30_000)
    policy = tt.tune(rescale(scores), labels, REWARDS, direction=direction, credibility=0.5).policy
    truth = np.linspace(1e-9, 1, 50)
    found = policy.probability(rescale(truth))
    assert found == pytest.approx(truth, abs=0.05)
    assert (np.diff(found) >= 0).all()
    assert 0 < found[0] < found[-1] == policy.probability(rescale(1.0)) < 1


def test_calibrate_counts_each_interval_and_plots_it(cli, here):
    ran = cli("calibrate", CONFIGS / "rewards.yaml", "--intervals", 4, "--plot", "plot.svg", "--json")
    rows = np.loadtxt(CONFIGS / "data" / "support.csv", str, delimiter=",", skiprows=1, usecols=(2, 4))
    scores, right = rows[:, 0].astype(float), rows[:, 1] == "yes"
    assert len(ran.json["intervals"]) == 4
    for index, part in enumerate(ran.json["intervals"]):
        inside = right[(scores >= part["start"]) & ((scores < part["end"]) | (index == 0))]
        assert (part["rows"], part["right"]) == (len(inside), pytest.approx(inside.mean()))
        assert (part["low"], part["high"]) == pytest.approx(
            stats.beta(inside.sum() + 1, (~inside).sum() + 1).interval(0.95)
        )
    assert "<polyline" in (here / "plot.svg").read_text()
