"""Faults in one stage or one class, which hardly show in the total."""

import numpy as np
import pandas as pd
import pytest

import threshold_tasks as tt
from tests.simulations.many import PEOPLE
from tests.support import CONFIGS


def example(name):
    config = tt.load_config(CONFIGS / f"{name}.yaml")
    return config, pd.read_csv(config.data.path)


def failed(comparison):
    return {check.name: check.message for check in comparison.checks if check.status == "fail"}


def with_stages(edit):
    stages = [
        {"name": name, "score": f"{name}_score", "label": f"{name}_correct", "cost": f"tokens / {per}"}
        for name, per in (("small", 50000), ("large", 2000))
    ]
    actions = [{"rewards": {"right": 1, "wrong": -1}, **stage} for stage in edit(*stages)]
    return {"name": "a", "data": {"id": "id"}, "objective": {"actions": [*actions, {"name": "human", "rewards": 0}]}}


@pytest.mark.parametrize("ruin", [lambda scores: 0 * scores, np.random.default_rng(0).permutation])
def test_rows_still_pair_when_the_first_stage_is_ruined(ruin):
    config, rows = example("cascade")
    found = tt.compare(rows, rows.assign(small_score=ruin(rows["small_score"])), config)
    assert found.regression.paired and "regression" in failed(found)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda small, large: [small], "stages changed (large"),
        (lambda small, large: [{**small, "name": "junk", "cost": 0.25}, small, large], "junk"),
        (lambda small, large: [small, {**large, "label": None}], "stages changed (large)"),
        (lambda small, large: [small, {**large, "direction": "lower"}], "stages changed (large)"),
        (lambda small, large: [small, {**large, "cost": "tokens / 1000"}], "The cost of large changed"),
    ],
)
def test_an_edit_to_the_stages_needs_a_review(edit, message):
    _, rows = example("cascade")
    found = tt.compare(rows, rows, with_stages(edit), with_stages(lambda *both: both))
    assert message in failed(found)["baseline"] and f"to {found.value:.4g}" in failed(found)["baseline"]


def test_a_lower_price_passes():
    _, rows = example("cascade")
    cheaper = with_stages(lambda small, large: [small, {**large, "cost": "tokens / 4000"}])
    assert tt.compare(rows, rows, cheaper, with_stages(lambda *both: both)).verdict == "pass"


@pytest.mark.parametrize(
    ("name", "fault", "check", "named"),
    [
        ("cascade", lambda rows: {"large_score": 1.0 * rows["large_correct"]}, "plausible", "stage 'large'"),
        ("cascade", lambda rows: {"large_score": -rows["large_score"]}, "usable", "stage 'large'"),
        ("multi_label", lambda rows: {"score_legal": 1.0 * rows["label_legal"]}, "plausible", "class 'legal'"),
        ("multi_label", lambda rows: {"label_legal": 0}, "plausible", "class 'legal'"),
    ],
)
def test_a_fault_in_one_part_is_named(name, fault, check, named):
    config, rows = example(name)
    assert named in failed(tt.compare(rows, rows.assign(**fault(rows)), config))[check]


def test_a_class_that_goes_blocks_and_one_that_comes_is_named():
    config, rows = example("multi_label")
    fewer = rows.drop(columns=["score_legal", "label_legal"])
    assert "'legal'" in failed(tt.compare(rows, fewer, config))["data_loss"]
    assert any("New classes: 'legal'" in check.message for check in tt.compare(fewer, rows, config).checks)


@pytest.mark.parametrize(
    "objective",
    [
        {"maximize": "f1"},
        {"maximize": "macro_f1", "per_class": True},
        {"maximize": "recall", "at_least": {"precision": 0.9}},
    ],
)
def test_a_metric_that_gains_from_wrong_answers_does_not_hide_them(objective):
    config, rows = example("per_class")
    worse = rows.copy()
    unsure = (rows["confidence"] < 0.6) & (np.random.default_rng(0).random(len(rows)) < 0.6)
    worse.loc[unsure, [config.data.predicted, "confidence"]] = "junk", 0.01
    config = {"name": "a", "data": config.data, "objective": objective}
    assert "share of right answers fell" in failed(tt.compare(rows, worse, config))["regression"]
    assert not failed(tt.compare(rows, rows.assign(confidence=rows["confidence"] / 2), config))


def test_a_guarantee_that_proves_nothing_rejects_nothing_and_says_so():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"score": (scores := random.random(100)), "right": random.random(100) < scores})
    objective = {"actions": PEOPLE, "at_least": {"accept.precision": 0.95, "reject.npv": 0.95}, "confidence": 0.95}
    found = tt.compare(rows, rows, {"name": "a", "data": {"label": "right"}, "objective": objective})
    assert set(found.policy.decide([-5.0, 0.0, 5.0])) == {PEOPLE[1]["name"]}
    assert "'accept', 'reject'" in next(check.message for check in found.checks if check.name == "usable")
