"""The smoothed and fold_mean estimators, and thresholds by segment."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gmean

import threshold_tasks as tt
from tests.simulations.populations import SHARP, SMOOTH, loss_ratio, spread_ratio
from tests.simulations.sets import ANSWER, HEDGE, IGNORE, config, requests
from tests.support import CLINC, CONFIGS, EXAMPLES, REWARDS
from threshold_tasks.core.estimators.per_segment import held_out_gains
from threshold_tasks.core.moments import Moments
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.rows import Rows
from threshold_tasks.core.tally import exact_tally

SMOOTHED = {**REWARDS, "estimator": "smoothed"}
FOLD_MEAN = {**REWARDS, "estimator": "fold_mean"}
PER_SEGMENT = {**REWARDS, "per_segment": True}


def test_smoothing_loses_far_less_than_the_exact_optimum_on_smooth_populations():
    # Few samples, so the bound allows for their noise; benchmarks/smoothing.py has the full figures.
    assert gmean([loss_ratio(population, 300, samples=40) for population in SMOOTH.values()]) < 0.5


def test_smoothing_loses_little_more_than_the_exact_optimum_on_a_sharp_step():
    assert loss_ratio(SHARP["step, 0.15 to 0.9"], 300, samples=150) < 1.3


def test_smoothing_keeps_the_exact_threshold_when_the_labels_separate():
    scores = np.arange(200)
    assert (
        tt.tune(scores, scores >= 80, {"rewards": {"right": 1, "wrong": -50}, "estimator": "smoothed"}).threshold == 80
    )


def test_smoothing_depends_on_ranks_alone():
    frame = requests(3000)
    plain, bent = (tt.tune(scores, frame["right"], SMOOTHED) for scores in (frame["score"], np.exp(9 * frame["score"])))
    assert bent.metrics == plain.metrics
    assert plain.threshold != tt.tune(frame["score"], frame["right"], REWARDS).threshold


@pytest.mark.parametrize(
    ("objective", "data", "expected"),
    [
        ({"actions": [ANSWER, HEDGE, IGNORE]}, {}, [5 / 6, 1 / 2]),
        # This hedge pays only from 0.9, where answering is better already: answer against silence, from 3/4.
        ({"actions": [ANSWER, {**HEDGE, "rewards": {"right": 0.1, "wrong": -0.9}}, IGNORE]}, {}, [3 / 4, 3 / 4]),
        ({"rewards": {"high": 3, "fair": 1, "none": -2}}, {"label": "grade"}, [1 / 2]),  # 2p = 2(1 - p)
        ({"rewards": {"right": "amount", "wrong": -3}}, {}, [3 / 5]),  # The mean amount is 2: 2p = 3(1 - p)
        (REWARDS, {"weight": "amount"}, [2 / 3]),
        ({"maximize": "tp - 2 * fp - fn"}, {}, [1 / 2]),
    ],
)
@pytest.mark.parametrize("estimator", ["smoothed", "fold_mean"])
def test_estimators_find_where_the_actions_break_even(estimator, objective, data, expected):
    result = tt.tune_config(config({**objective, "estimator": estimator}, **data), requests(20_000))
    assert list(result.thresholds.values()) == pytest.approx(expected, abs=0.04)


def test_fold_mean_averages_the_best_thresholds_of_the_folds():
    result = tt.tune([0.9, 0.75, 0.1, 0.8, 0.25, 0.2], [1, 1, 0, 1, 1, 0], FOLD_MEAN, folds=list("aaabbb"))
    assert (result.threshold, result.value) == ((0.75 + 0.25) / 2, 3 / 6)


def test_folds_that_never_or_always_act_count_as_their_highest_and_lowest_score():
    assert tt.tune([0.75, 0.5, 0.9, 0.25], [0, 0, 1, 1], FOLD_MEAN, folds=list("aabb")).threshold == 0.5


def test_fold_mean_never_acts_if_no_fold_does():
    assert tt.tune([0.75, 0.5, 0.9, 0.25], [0, 0, 0, 1], FOLD_MEAN, folds=list("aabb")).status == "never"


@pytest.mark.parametrize("folds", [3, 30])
def test_folds_that_agree_on_a_score_act_on_that_score(folds):
    result = tt.tune([0.1, 0.05] * folds, [1, 0] * folds, FOLD_MEAN, folds=np.repeat(range(folds), 2))
    assert (result.threshold, result.metrics["act_rate"]) == (0.1, 0.5)


def test_a_segment_that_differs_gets_its_exact_threshold_and_the_policy_uses_it():
    frame = requests(3000)
    frame.loc[:19, ["segment", "by_segment"]] = ["small", True]
    result = tt.tune_config(config(PER_SEGMENT, "by_segment"), frame)
    b = frame[frame["segment"] == "b"]
    own = tt.tune(b["score"], b["by_segment"], REWARDS).threshold
    assert result.threshold == tt.tune(frame["score"], frame["by_segment"], REWARDS).threshold
    policy = tt.Policy.from_json(result.policy.to_json())
    assert policy.segments["b"] == {"act": own} and "small" not in policy.segments
    assert list(policy.decide([own] * 3, ["b", "small", "unseen"])) == ["act", "ignore", "ignore"]


def test_segments_that_are_alike_share_the_common_threshold():
    frame = requests(40_000)
    assert not tt.tune(frame["score"], frame["right"], PER_SEGMENT, segments=frame["id"] % 400).policy.segments


def test_the_segments_that_differ_are_found_among_a_thousand():
    frame = requests(200_000)
    segment = frame["id"] % 1000
    labels = frame["right"] | (segment < 10)
    found = set(map(int, tt.tune(frame["score"], labels, PER_SEGMENT, segments=segment).policy.segments))
    assert found >= set(range(10)) and len(found) < 15


def test_one_good_segment_acts_when_the_others_never_do():
    scores = np.tile(np.arange(50), 2)
    result = tt.tune(scores, np.arange(100) < 50, PER_SEGMENT, segments=np.repeat(["good", "bad"], 50))
    assert (result.status, result.threshold, result.value) == ("ok", np.inf, 0.5)


def test_segments_keep_their_thresholds_when_a_later_action_takes_all_the_rest():
    objective = {"actions": [ANSWER, {**HEDGE, "rewards": 0.1}, IGNORE], "per_segment": True}
    result = tt.tune_config(config(objective, "by_segment"), requests(6000))
    assert result.status == "always"
    # Answering beats 0.1 from a chance of 3.1 / 4, which segment b has from that score to the fourth.
    assert result.policy.segments["b"] == {"answer": pytest.approx(0.775**4, abs=0.1), "hedge": -np.inf}


@given(st.lists(st.tuples(st.integers(0, 4), *[st.integers(-3, 3)] * 2), min_size=1, max_size=8))
def test_held_out_gains_are_those_of_tuning_again_without_each_row(table):
    scores, rewards = np.array(table, float)[:, 0], np.array([(*row[1:], 0) for row in table], float)
    each = np.arange(len(table))
    choices = [sum(scores < cut for cut in cuts) for cuts in combinations_with_replacement(range(5, -1, -1), 2)]
    expected = 0
    for row in each:
        _, action = max((rewards[each, choice][each != row].sum(), choice[row]) for choice in choices)
        expected += rewards[row, action]
    objective = CompiledObjective(("a", "b", "c"), len(table), 0 * rewards, rewards)  # Each row is its own kind.
    moments = Moments.of(exact_tally(Rows(scores, each, len(table))).sums[None], objective)
    assert held_out_gains(moments, np.zeros(2, int), objective)[0, 0] == expected


def test_thresholds_by_segment_lose_nothing_on_held_out_public_rows(shared):
    frame = pd.read_csv(shared / "releases" / "clinc_v1.csv")
    common, own = (
        tt.tune_config({"data": {**CLINC, "segment": "predicted"}, "objective": objective}, frame, uncertainty=True)
        for objective in (REWARDS, PER_SEGMENT)
    )
    assert own.uncertainty.held_out_value >= common.uncertainty.held_out_value


@pytest.mark.parametrize("name", ["smoothed", "fold_mean", "guarantee"])
def test_each_example_passes_a_rescaled_model_and_blocks_a_worse_one(name, cli):
    for new, status in (("support_rescaled.csv", 0), ("support_worse.csv", 1)):
        assert cli("compare", CONFIGS / f"{name}.yaml", EXAMPLES / "support.csv", EXAMPLES / new).status == status


@pytest.mark.parametrize("objective", [{"maximize": "f1"}, {"maximize": "f1", "at_least": {"precision": 0.1}}], ids=str)
def test_smoothing_a_metric_that_is_not_linear_steadies_the_act_rate(objective):
    assert spread_ratio(SMOOTH["gamma"], objective, 3000, samples=60) < 0.6


@pytest.mark.parametrize("limits", [{"at_least": {"precision": 0.9}}, {"at_most": {"act_rate": 0.1}}], ids=str)
@pytest.mark.parametrize("wanted", [REWARDS, {"maximize": "f1"}, {"maximize": "recall"}], ids=str)
def test_a_smoothed_threshold_stops_at_a_constraint_that_binds(wanted, limits):
    frame = requests(2000)
    exact, smoothed = (
        tt.tune(frame["score"], frame["right"], {**wanted, **limits, "estimator": name})
        for name in ("exact", "smoothed")
    )
    [constraint] = smoothed.constraints
    assert constraint.value >= 0.9 if "at_least" in limits else constraint.value <= 0.1
    assert smoothed.value == pytest.approx(exact.value, abs=0.005)


def test_segments_get_their_own_thresholds_under_f1():
    frame = requests(6000)
    common, own = (
        tt.tune_config(config({"maximize": "f1", "per_segment": on}, "by_segment"), frame) for on in (False, True)
    )
    assert "b" in own.policy.segments and own.value > common.value + 0.01


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ({**FOLD_MEAN, "at_least": {"precision": 0.5}}, "fold_mean does not work with at_least"),
        ({**PER_SEGMENT, "at_least": {"precision": 0.5}, "confidence": 0.9}, "confidence needs every_class"),
        ({"maximize": "macro_f1"}, "macro_f1 needs per_class"),
        ({**REWARDS, "per_class": True}, "give data.predicted"),
        ({**REWARDS, "at_most": {"reveiw.rate": 0.1}}, "no action 'reveiw'"),
        ({**REWARDS, "at_most": {"cost": 0.1}}, "actions that have a cost"),
        (FOLD_MEAN, "needs data.fold"),
        (PER_SEGMENT, "needs data.segment"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(objective, message):
    with pytest.raises(tt.UserError, match=message):
        tt.load_config({"data": {"label": "right"}, "objective": objective})
