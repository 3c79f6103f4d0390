from functools import partial

import numpy as np
import pytest
from scipy.stats import binom

import threshold_tasks as tt
from tests.simulations.guarantees import OTHERS, POPULATIONS, PRECISION, bonferroni, ours, simulate, unguaranteed
from threshold_tasks.config import Data, load_objective
from threshold_tasks.core.estimators import Guaranteed
from threshold_tasks.core.variance import Units
from threshold_tasks.data.rewards import compile_objective

GUARANTEED = {**PRECISION, "confidence": 0.95}
SAMPLES = 200
# A method that holds 95% of the time does worse than this in one run of a hundred.
LEAST = binom.ppf(0.01, SAMPLES, 0.95) / SAMPLES


@pytest.mark.parametrize("name", ["square root", "piled up near 1", "0.895 throughout"])
def test_a_precision_floor_holds_on_fresh_data_only_with_confidence(name):
    assert simulate(ours, POPULATIONS[name], 500, samples=SAMPLES)[0] >= LEAST
    assert simulate(unguaranteed, POPULATIONS[name], 500, samples=50)[0] < 0.7


@pytest.mark.parametrize("objective", OTHERS, ids=str)
def test_other_constraints_hold_alone_and_together(objective):
    held, acts = simulate(
        partial(ours, objective=objective), POPULATIONS["overlapping betas"], 1000, objective, SAMPLES
    )
    assert held >= LEAST and acts > 0.2


@pytest.mark.parametrize(("rows", "times"), [(500, 2), (5000, 1)])
def test_it_acts_more_often_than_a_bonferroni_grid(rows, times):
    found, grid = (simulate(method, POPULATIONS["square root"], rows, samples=100)[1] for method in (ours, bonferroni))
    assert found > times * grid > 0


def test_twenty_nine_right_rows_are_the_fewest_that_promise_nine_in_ten():
    # 0.9 ** 29 = 0.047, and 0.9 ** 28 = 0.052.
    assert [tt.tune(range(rows), [1] * rows, GUARANTEED).status for rows in (28, 29)] == ["infeasible", "ok"]


def test_a_recall_floor_is_one_exact_binomial_test():
    objective = {"maximize": "precision", "at_least": {"recall": 0.8}, "confidence": 0.95}
    fewest = next(hits for hits in range(101) if binom.sf(hits - 1, 100, 0.8) <= 0.05)
    assert tt.tune(range(200), [0, 1] * 100, objective).metrics["recall"] == fewest / 100


def test_too_few_rows_say_how_many_would_do():
    result = tt.tune(range(20), [1] * 20, GUARANTEED)
    assert (result.status, result.threshold, result.closest.threshold) == ("infeasible", np.inf, 0)
    # The advice aims at a tenth of the risk, for a margin: 0.9 ** 51 < 0.005.
    assert 51 <= int(result.message.partition("About ")[2].split()[0]) <= 60


def test_a_capacity_that_too_few_rows_can_promise_is_infeasible_not_never():
    objective = {"rewards": {"right": 1, "wrong": -1}, "at_most": {"act_rate": 0.05}, "confidence": 0.95}
    result = tt.tune(range(60), [1] * 60, objective)
    assert result.status == "infeasible" and "rows would" in result.message


def test_a_model_below_the_floor_is_not_told_to_label_more():
    assert "would not help" in tt.tune(range(100), [1, 0] * 50, GUARANTEED).message


def test_a_bound_that_always_holds_costs_nothing():
    idle = {**GUARANTEED, "at_most": {"act_rate": 1}}
    assert tt.tune(range(29), [1] * 29, idle).threshold == 0


def test_sets_tuned_side_by_side_get_the_cuts_that_they_get_alone():
    objective = compile_objective(load_objective(GUARANTEED), Data(label="right"))
    right = np.random.default_rng(0).binomial(10, np.linspace(1, 0.7, 60), (20, 60))
    sums = np.stack([10.0 - right, right], axis=-1)
    together = Guaranteed(0.95).optimum(sums, objective, {"precision": Units()}).cuts[:, 0].tolist()
    alone = [Guaranteed(0.95).optimum(one, objective, {"precision": Units()}).cuts[0] for one in sums]
    assert together == alone and len(set(together)) > 5


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ({"maximize": "f1", "confidence": 0.9}, "add at_least or at_most"),
        ({**GUARANTEED, "at_least": {"f1": 0.5}}, "cannot guarantee f1"),
        ({**GUARANTEED, "at_least": {"precision": 1}}, "a perfect precision"),
        ({**GUARANTEED, "at_most": {"fpr": 0}}, "a perfect fpr"),
    ],
)
def test_what_cannot_be_guaranteed_is_refused_by_name(objective, message):
    with pytest.raises(tt.UserError, match=message):
        tt.tune([0.1, 0.9], [0, 1], objective)
