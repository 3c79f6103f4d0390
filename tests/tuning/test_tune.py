"""Published answers, faults reported of other tools, and what each kind of objective means."""

import json
import math
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import threshold_tasks as tt
from tests.support import CONFIGS, REWARDS, RULES, write_config


def test_all_published_thresholds_are_reproduced(shared, here):
    answers = json.loads((shared / "answers.json").read_text())
    assert len(answers) == 17
    for answer in answers:
        frame = pd.read_csv(shared / answer["file"], dtype=str)
        for column, value in answer.get("where", {}).items():
            frame = frame[frame[column] == value]
        frame.to_csv("part.csv", index=False)
        ((metric, cost),) = answer["objective"].items()
        maximize = "-{fp}*fp - {fn}*fn".format(**cost) if metric == "cost" else metric
        data = {key: answer[key] for key in ("score", "label", "positive")}
        assert (
            tt.tune_config({"data": data, "objective": {"maximize": maximize}}, "part.csv").threshold
            == answer["threshold"]
        )


def floor(precision):
    return {"maximize": "act_rate", "at_least": {"precision": precision}}


@pytest.mark.parametrize(
    ("scores", "labels", "objective", "options", "threshold"),
    [
        pytest.param([0.9, 0.6, 0.6, 0.6], [1, 1, 0, 0], REWARDS, {}, 0.9, id="equal scores stay together"),
        pytest.param([0.9, 0.7, 0.5, 0.3], [1, 0, 1, 0], {"rewards": {"right": 1, "wrong": -1}}, {}, 0.9, id="tie"),
        pytest.param([0.8, 0.5, 0.2], [1, 1, 0], REWARDS, {}, 0.5, id="the threshold itself is acted on"),
        pytest.param([0.9, 0.8, 0.3], ["fraud", "fraud", "ok"], REWARDS, {"positive": "fraud"}, 0.8, id="positive"),
        pytest.param([0.5] * 4, [1, 1, 1, 0], REWARDS, {}, 0.5, id="constant scores"),
        pytest.param([0.9, 0.7, 0.5, 0.2], [1, 1, 1, 0], REWARDS, {"weights": [1, 1, 0, 1]}, 0.7, id="zero weight"),
        pytest.param([0.9, 0.8, 0.7, 0.6, 0.5], [1, 0, 1, 1, 0], floor(0.75), {}, 0.6, id="precision is not monotone"),
        pytest.param([0, 0.5001, 0.5002, 1], [0, 0, 1, 1], REWARDS, {}, 0.5002, id="no grid"),
        pytest.param(range(21, 0, -1), [1] * 16 + [0, 0, 0, 1, 0], floor(0.85), {}, 2, id="17 of 20 meets 0.85"),
        pytest.param([5, 4, 3, 2, 1], None, RULES["act_rate"], {}, 3, id="the act-rate rule needs no labels"),
        pytest.param([3, 2, 1], [1, 1, -1], REWARDS, {}, 2, id="1 and -1"),
    ],
)
def test_small_cases(scores, labels, objective, options, threshold):
    result = tt.tune(scores, labels, objective, **options)
    assert (result.status, result.threshold, result.policy.decide(threshold)) == ("ok", threshold, "act")
    assert result.policy.decide(math.nextafter(threshold, -1)) == "ignore"


def test_float32_scores_are_acted_on_as_they_are_or_widened():
    scores = np.array([0.9, 0.7, 0.2], np.float32)
    policy = tt.tune(scores, [1, 1, 0], REWARDS).policy
    assert list(policy.decide(scores)) == list(policy.decide(scores.astype(float))) == ["act", "act", "ignore"]
    # A CSV file gives the float32 score 0.69999999 as 0.7. Tuned on that file, the policy still acts on it.
    assert list(tt.tune([0.9, 0.7, 0.2], [1, 1, 0], REWARDS).policy.decide(scores)) == ["act", "act", "ignore"]


@pytest.mark.parametrize(
    ("labels", "objective", "status", "threshold", "exit_status", "advice"),
    [
        ([0, 0, 1], REWARDS, "never", "Infinity", 1, "Check the rewards"),
        ([0, 1, 0], floor(0.9), "infeasible", "Infinity", 1, "The closest is 0.6, with precision 0.5"),
        ([0, 0, 0], {"rewards": {"right": 1, "wrong": 0}}, "always", "-Infinity", 0, "make a wrong action worth less"),
    ],
)
def test_a_result_with_no_threshold_says_what_to_do(cli, labels, objective, status, threshold, exit_status, advice):
    pd.DataFrame({"score": [0.9, 0.6, 0.3], "label": labels}).to_csv("set.csv", index=False)
    config = write_config(data={"path": "set.csv", "label": "label"}, objective=objective)
    ran = cli("tune", config, "--json")
    assert (ran.status, ran.json["status"], ran.json["thresholds"]) == (exit_status, status, {"act": threshold})
    assert advice in cli("tune", config).text


def test_direction_lower_mirrors_the_infinite_thresholds():
    assert tt.tune([1, 2], [0, 0], REWARDS, direction="lower").threshold == -math.inf
    assert tt.tune([1, 2], [0, 0], {"maximize": "act_rate"}, direction="lower").threshold == math.inf


def test_a_threshold_survives_json_bit_for_bit():
    policy = tt.tune([1 / 3, 0.1 + 0.2, 1e-300], [1, 1, 0], REWARDS).policy
    assert tt.Policy.from_json(policy.to_json()).thresholds == {"act": 0.1 + 0.2}


def test_each_grade_earns_its_own_reward():
    rewards = {"high": 0.07, "moderate": 0.02, "none": -0.15, "ignored": 0}
    result = tt.tune([5, 4, 3, 2, 1], ["high", "moderate", "none", "high", "high"], {"rewards": rewards})
    assert (result.threshold, result.metrics["precision"]) == (4, 1)
    assert result.value == pytest.approx((0.07 + 0.02) / 5)


def test_the_score_may_be_a_formula_and_the_policy_applies_it():
    frame = pd.DataFrame({"top": [0.9, 0.5, 0.75], "runner up": [0.875, 0.25, 0.125], "label": [0, 1, 1]})
    config = {"data": {"score": "top - `runner up`", "label": "label"}, "objective": REWARDS}
    result = tt.tune_config(config, frame)
    assert (result.threshold, list(result.policy.decide(frame))) == (0.25, ["ignore", "act", "act"])


def test_an_action_that_always_beats_ignoring_leaves_the_one_above_it_a_threshold():
    actions = [
        {"name": "answer", "rewards": {"right": 1, "wrong": -3}},
        {"name": "hedge", "rewards": {"right": 0.5, "wrong": 0}},
        {"name": "ignore", "rewards": 0},
    ]
    result = tt.tune([3, 2, 1], [1, 0, 1], {"actions": actions})
    assert (result.status, result.thresholds, result.value) == ("always", {"answer": 3, "hedge": -math.inf}, 1.5 / 3)


@pytest.mark.parametrize(
    ("until", "lasts"),
    [
        ({"until_rows": 5}, True),
        ({"until_rows": 4}, False),
        ({"until": date.today() + timedelta(2)}, True),
        ({"until": date.today() - timedelta(1)}, False),
    ],
)
def test_a_boost_lapses_by_itself(until, lasts):
    objective = {"rewards": {"right": 1, "wrong": -20, "ignored": 0}, "boost": {"amount": 5, **until}}
    result = tt.tune([4, 3, 2, 1], [0, 1, 1, 1], objective)
    if lasts:
        assert (result.threshold, result.value) == (1, (-15 + 3 * 6) / 4)
        assert (result.boost.status, result.boost.thresholds) == ("never", {"act": math.inf})
    else:
        assert (result.status, result.boost) == ("never", None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0.5, math.nan], [1, 0]), "blank in 1 row .first: row 2"),
        (([0.5, math.inf], [1, 0]), "not a finite number"),
        (([0.5, 0.4], [1]), "one label for each"),
        (([[0.5, 0.5]], [1]), "shape"),
        (([0.5, 0.4], ["fraud", "ok"]), "'fraud', 'ok'"),
        (([0.5, 0.4], [1, 2]), "unknown label"),
        (([0.5, 0.4], [1, 0.5]), "unknown label"),
        (([0.5, 0.4], None), "needs labels"),
        (([], []), "no rows"),
    ],
)
def test_arrays_that_cannot_be_interpreted_are_refused(arguments, cause):
    with pytest.raises(tt.UserError, match=cause):
        tt.tune(*arguments, REWARDS)


@pytest.mark.parametrize("formula", ["__import__('os').getcwd()", "tp.real", "tp if fp else fn", "[tp]", "tp # fp"])
def test_a_formula_is_arithmetic_only(formula):
    with pytest.raises(tt.UserError, match="not arithmetic"):
        tt.tune([1], [1], {"maximize": formula})


@pytest.mark.parametrize("score", [math.nan, [0.5, math.nan], pd.DataFrame({"score": [0.5, None]})], ids=str)
def test_a_policy_refuses_nan(score):
    with pytest.raises(tt.UserError, match="NaN"):
        tt.tune([2, 1], [1, 0], REWARDS).policy.decide(score)


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_runs_and_passes_against_itself(cli, path):
    config = tt.load_config(path)
    if config.objective is None and not config.cold_start:
        assert cli("calibrate", path).status == 0
        return
    ran = cli("run", path, "--dry-run", "--out", "out", "--json")
    assert (ran.status, ran.json["status"]) == (0, "always" if config.cold_start else "ok")
    if not config.cold_start:
        again = cli("compare", path, config.data.path, config.data.path, "--json").json
        assert (again["verdict"], again["thresholds"]) == ("pass", ran.json["thresholds"])
