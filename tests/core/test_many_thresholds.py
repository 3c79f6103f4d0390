"""Thresholds by class, cascades, and constraints on one action or every segment, against brute force."""

from fractions import Fraction
from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import threshold_tasks as tt
from tests.simulations import many
from tests.simulations.releases import flagged
from tests.simulations.sets import REWARDS

pytestmark = pytest.mark.filterwarnings("error")
SCORES = st.integers(0, 5)
BY_CLASS = st.lists(st.tuples(st.sampled_from("abc"), SCORES, st.booleans()), max_size=14).map(
    lambda rows: pd.DataFrame([("a", 3, True), *rows], columns=["kind", "score", "right"])
)
EXACT = {"per_class": True, "estimator": "exact"}


def every_policy(frame):
    """Whether each row is acted on, under every choice of a threshold for each class."""
    scores, kind = frame["score"].to_numpy(), pd.factorize(frame["kind"])[0]
    for thresholds in product(*([*set(scores[kind == code]), np.inf] for code in range(kind.max() + 1))):
        yield scores >= np.array(thresholds)[kind]


def f1(acted, right):
    return Fraction(2 * int((acted & right).sum()), int(acted.sum() + right.sum()))


def by_class(frame, objective):
    return tt.tune(frame["score"], frame["right"], objective, classes=frame["kind"])


@given(BY_CLASS)
def test_thresholds_by_class_are_the_best_for_rewards_and_for_micro_and_macro_f1(frame):
    right, kind = frame["right"].to_numpy(), frame["kind"].to_numpy()
    earns = np.where(right, 1, np.where(kind == "a", -5, -2))
    measures = [
        ({**REWARDS, "class_rewards": {"a": {"wrong": -5}}}, lambda acted: (earns * acted).mean()),
        ({"maximize": "f1"}, lambda acted: f1(acted, right)),
        (
            {"maximize": "macro_f1"},
            lambda acted: np.mean([f1(acted[kind == k], right[kind == k]) for k in set(kind[right])]),
        ),
    ]
    for objective, measure in measures:
        result = by_class(frame, {**objective, **EXACT})
        best = float(max(map(measure, every_policy(frame))))
        served = np.asarray(result.policy.decide(frame["score"], kind) == "act")
        assert (result.value, float(measure(served))) == pytest.approx((best, best)) and not result.approximate


@given(BY_CLASS, st.sampled_from(["exact", "smoothed"]))
def test_a_floor_holds_in_every_class_beside_one_budget_for_all(frame, estimator):
    right, kind = frame["right"].to_numpy(), frame["kind"].to_numpy()

    def holds(acted, budget):
        return acted.mean() <= budget and all(right[acted & (kind == k)].mean() >= 0.6 for k in set(kind[acted]))

    floor = {"maximize": "tp", "at_least": {"precision": 0.6}, "every_class": True, **EXACT, "estimator": estimator}
    for budget, limit in ((1, {}), (0.4, {"at_most": {"overall.act_rate": 0.4}})):
        result = by_class(frame, floor | limit)
        assert holds(np.asarray(result.policy.decide(frame["score"], kind) == "act"), budget)
        if estimator == "exact" and not limit:
            assert result.value == pytest.approx(max((a & right).mean() for a in every_policy(frame) if holds(a, 1)))


def test_a_shared_budget_comes_within_a_few_rows_of_the_best_and_says_that_it_is_not_exact():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"kind": random.choice(list("abc"), 120), "score": random.random(120).round(1)})
    frame["right"] = random.random(120) < frame["score"] ** frame["kind"].map({"a": 0.5, "b": 1, "c": 2})
    result = by_class(frame, {"maximize": "tp", "at_most": {"act_rate": 0.3}, **EXACT})
    best = max((acted & frame["right"]).mean() for acted in every_policy(frame) if acted.mean() <= 0.3)
    assert best - 3 / 120 <= result.value <= best and result.approximate


def test_a_rare_class_stays_near_the_common_threshold_and_an_unseen_one_gets_it():
    random = np.random.default_rng(0)
    scores, kind = random.random(2000), random.choice(list("abcd"), 2000).astype(object)
    right = random.random(2000) < scores
    scores[:2], right[:2], kind[:2] = 0.1, True, "rare"
    pooled, exact = (
        tt.tune(scores, right, {**REWARDS, **way}, classes=kind).policy for way in ({"per_class": True}, EXACT)
    )
    assert exact.classes["rare"] == {"act": 0.1} and pooled.classes["rare"]["act"] == pytest.approx(2 / 3, abs=0.1)
    assert [pooled.decide(score, "new") for score in (0.55, 0.8)] == ["ignore", "act"]


def test_pooling_keeps_the_amounts_and_the_rewards_of_each_class():
    random = np.random.default_rng(0)
    scores, kind = random.random(8000), random.choice(["cheap", "dear"], 8000)
    right, amount = random.random(8000) < scores, np.where(kind == "dear", 4.0, 1.0)
    by_row = tt.tune(
        scores,
        right,
        {"rewards": {"right": 1, "wrong": "-amount"}, "per_class": True},
        classes=kind,
        columns={"amount": amount},
    )
    named = tt.tune(
        scores,
        right,
        {"rewards": {"right": 1, "wrong": -1}, "per_class": True, "class_rewards": {"dear": {"wrong": -4}}},
        classes=kind,
    )
    for result in (by_row, named):  # Acting breaks even at a chance of c / (1 + c).
        assert [part.threshold for part in result.classes.values()] == pytest.approx([0.5, 0.8], abs=0.03)


def test_the_published_optima_and_verdicts_of_the_emotions(shared):
    v1, v2, v3 = (pd.read_parquet(shared / "emotions" / f"emotions_v{n}.parquet") for n in (1, 2, 3))
    for metric, best in (("f1", 0.565554), ("macro_f1", 0.490031)):
        result = tt.tune_config({"data": many.BY_PATTERN, "objective": {"maximize": metric, "estimator": "exact"}}, v1)
        assert (round(result.value, 6), result.rows) == (best, 10_853)
    config = {"data": many.BY_PATTERN, "objective": {"maximize": "f1"}}
    assert tt.compare(v1, v2, config).verdict == "pass"
    assert "In 'anger', f1 fell" in flagged(tt.compare(v1, v3, config))["class_regression"]


TWO_STAGES = st.lists(
    st.tuples(SCORES, st.booleans(), SCORES, st.booleans(), st.integers(0, 3)), min_size=1, max_size=25
)


def cascade_values(frame):
    """The value and the cost of every pair of thresholds. The second score is a distance."""
    for first, second in product([*set(frame["a_score"]), np.inf], [*set(frame["b_score"]), -np.inf]):
        by_a = frame["a_score"] >= first
        by_b = ~by_a & (frame["b_score"] <= second)
        cost = 0.1 + ~by_a * 0.3 * frame["b_cost"]
        yield (by_a * (2 * frame["a_correct"] - 1) + by_b * (2 * frame["b_correct"] - 1) - cost).mean(), cost.mean()


def two_stages(**limits):
    a, b, human = many.cascade("a", "b")["actions"]
    return {
        "objective": {
            "actions": [{**a, "cost": 0.1}, {**b, "cost": "0.3 * b_cost", "direction": "lower"}, human],
            **limits,
        }
    }


@given(TWO_STAGES)
def test_two_stages_are_exact(rows):
    frame = pd.DataFrame(rows, columns=["a_score", "a_correct", "b_score", "b_correct", "b_cost"])
    result = tt.tune_config(two_stages(), frame)
    assert result.value == pytest.approx(max(value for value, _ in cascade_values(frame))) and not result.approximate
    actions = result.policy.decide(frame)
    assert [(actions == name).mean() for name in result.stages] == pytest.approx(
        [s.share for s in result.stages.values()]
    )
    assert sum(stage.cost for stage in result.stages.values()) == pytest.approx(result.metrics["cost"])


def test_a_cascade_keeps_a_budget_and_comes_near_the_best_within_it():
    frame = (
        many.answers(np.random.default_rng(0), 400, "a", "b").round(1).assign(b_score=lambda x: -x["b_score"], b_cost=1)
    )
    result = tt.tune_config(two_stages(at_most={"cost": 0.2}), frame)
    best = max(value for value, cost in cascade_values(frame) if cost <= 0.2)
    assert result.metrics["cost"] <= 0.2 < tt.tune_config(two_stages(), frame).metrics["cost"]
    assert result.value == pytest.approx(best, abs=0.003) and result.approximate
    assert tt.tune_config(two_stages(at_most={"cost": 0.05}), frame).status == "infeasible"


@pytest.mark.parametrize(("name", "models", "best"), many.PUBLISHED)
def test_cascades_reach_the_published_figures(shared, name, models, best):
    frame = pd.read_csv(shared / "cascades" / f"{name}.csv")
    result = tt.tune_config({"objective": many.cascade(*models)}, frame, uncertainty=True)
    assert result.value >= best - 5e-6 and (result.approximate or result.value == pytest.approx(best, abs=1e-6))
    if (name, len(models)) == ("medmcqa", 5):
        assert result.shorter.value >= 0.51773


@given(
    st.lists(st.tuples(SCORES, st.booleans()), min_size=1, max_size=20),
    st.sampled_from(
        [
            {"at_most": {"review.rate": 0.3}},
            {"at_least": {"review.rate": 0.2, "decline.precision": 0.7}},
            {"at_least": {"approve.npv": 0.8}, "at_most": {"review.rate": 0.5}},
            {"at_most": {"review.wrong_rate": 0.1, "act_rate": 0.7}},
        ]
    ),
)
def test_constraints_on_one_action_are_exact(rows, limits):
    scores, fraud = map(np.array, zip(*rows, strict=True))

    def outcome(high, low):
        decline, approve = scores >= high, scores < low
        review = ~decline & ~approve
        found = {
            "review.rate": review.mean(),
            "review.wrong_rate": (review & ~fraud).mean(),
            "act_rate": 1 - approve.mean(),
        }
        found["decline.precision"] = fraud[decline].mean() if decline.any() else 1
        found["approve.npv"] = 1 - fraud[approve].mean() if approve.any() else 1
        holds = all(found[name] >= bound - 1e-9 for name, bound in limits.get("at_least", {}).items())
        holds &= all(found[name] <= bound + 1e-9 for name, bound in limits.get("at_most", {}).items())
        return (-3 * (decline & ~fraud) - 1 * review - 10 * (approve & fraud)).mean() if holds else -np.inf

    actions = [
        {"name": "decline", "rewards": {"right": 0, "wrong": -3}},
        {"name": "review", "rewards": -1},
        {"name": "approve", "rewards": {"right": -10, "wrong": 0}},
    ]
    best = max(outcome(*pair) for pair in combinations_with_replacement([np.inf, *sorted(set(scores))[::-1]], 2))
    result = tt.tune(scores, fraud, {"actions": actions, **limits})
    assert (
        result.status == "infeasible"
        if best == -np.inf
        else outcome(*result.thresholds.values()) == pytest.approx(best)
    )


@given(BY_CLASS)
def test_one_threshold_is_the_best_that_holds_in_every_segment(frame):
    def acts(threshold):
        acted = frame[frame["score"] >= threshold]
        return len(acted) / len(frame) * (acted.groupby("kind")["right"].mean() >= 0.6).all()

    floor = {"maximize": "act_rate", "at_least": {"precision": 0.6}, "every_segment": True}
    result = tt.tune(frame["score"], frame["right"], floor, segments=frame["kind"])
    assert result.metrics["act_rate"] == pytest.approx(max(map(acts, frame["score"])))


def test_on_clinc_a_floor_for_every_segment_leaves_no_domain_below_it(shared, cli):
    frame = pd.read_csv(shared / "releases" / "clinc_v1.csv").query("domain != 'oos'")
    data = {"score": "confidence", "expected": "expected", "predicted": "predicted", "segment": "domain"}
    floor = {"maximize": "act_rate", "at_least": {"precision": 0.97}}
    overall, one, own = (
        tt.tune_config({"data": data, "objective": floor | keys}, frame)
        for keys in ({}, {"every_segment": True}, {"every_segment": True, "per_segment": True})
    )
    below = {name for name, part in overall.segments.items() if part.metrics["precision"] < 0.97}
    assert below and set(overall.constraints[0].missed_in) == below
    assert all(part.metrics["precision"] >= 0.97 for result in (one, own) for part in result.segments.values())
    assert own.value > one.value


@pytest.mark.slow
def test_guarantees_hold_for_two_actions_for_a_cascade_and_for_every_class():
    # At 95%, fewer than 90 of 100 happen once in a hundred times.
    held, to_people = many.accept_or_reject(many.both_guaranteed, 2000, 100)
    assert held >= 0.9 and to_people < 0.7
    for simulate in (many.guaranteed_cascade, many.guaranteed_classes):
        held, acts = simulate(100)
        assert held >= 0.9 and acts > 0.2
