"""Tuning agrees with the brute-force reference, whether it sorts the rows or searches bins."""

import math
from contextlib import contextmanager, nullcontext
from itertools import product
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import threshold_tasks as tt
from tests import reference
from tests.support import REWARDS, RULES
from threshold_tasks.core import search
from threshold_tasks.core.bounds import formula_range
from threshold_tasks.core.formula import parse
from threshold_tasks.core.locate import locator
from threshold_tasks.core.metrics import METRICS, Shares, evaluate

SCORES = st.integers(-20, 40).map(lambda step: step / 10) | st.integers(0, 1000).map(lambda step: 1 - step / 2**20)
AMOUNTS = st.sampled_from([-20, -3, -2, -1, -0.3, -0.1, 0, 0.1, 0.2, 0.7, 1, 2])
BOUNDS = st.dictionaries(
    st.sampled_from(["precision", "act_rate", "correct_rate", "recall", "fpr", "f1", "tp * tn"]),
    st.sampled_from([0, 0.1, 0.3, 0.5, 0.6, 0.75, 0.85, 1]),
    max_size=2,
)
F2 = "5 * precision * recall / (4 * precision + recall)"
FORMULAS = st.recursive(
    st.sampled_from([*METRICS, "0", "0.5", "2", "-1", "3"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "/", "**"]), inner)
        | st.builds("{}({})".format, st.sampled_from(["abs", "exp", "log", "sqrt", "-"]), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner)
    ),
    max_leaves=5,
).filter(lambda text: parse(text).names)


@st.composite
def evaluation_sets(draw):
    weights = draw(st.sampled_from([st.just(1), st.sampled_from([0, 0.1, 0.2, 0.3, 1, 7])]))
    rows = draw(st.lists(st.tuples(SCORES, st.booleans(), weights), min_size=1, max_size=30))
    assume(any(weight for _, _, weight in rows))
    return rows


@st.composite
def objectives(draw):
    rewards = st.fixed_dictionaries({"right": AMOUNTS, "wrong": AMOUNTS, "ignored": AMOUNTS})
    metric = st.sampled_from([*METRICS, "tp - 20*fn - fp", "tp * tn"])
    objective = draw(st.fixed_dictionaries({"rewards": rewards}) | st.fixed_dictionaries({"maximize": metric}))
    at_least, at_most = draw(st.just({}) | BOUNDS), draw(st.just({}) | BOUNDS)
    assume(all(bound <= at_most.get(name, 1) for name, bound in at_least.items()))
    return draw(st.sampled_from([{**objective, "at_least": at_least, "at_most": at_most}] * 3 + [*RULES.values()]))


@contextmanager
def tiny_bins():
    """Make thirty rows take the path that millions do."""
    with mock.patch.multiple(search, BINS=2, SORT_BELOW=2):
        yield


def is_hopeless(rows, objective, best):
    """With no right row, a metric such as precision is 0 wherever it is defined."""
    if best[0] != "ok" or "maximize" not in objective or any(right and weight for _, right, weight in rows):
        return False
    return reference.metrics(rows, best[1]).get(objective["maximize"], 0) == 0


def tune(rows, objective, **options):
    scores, labels, weights = zip(*rows, strict=True)
    return tt.tune(scores, labels, objective, None if set(weights) == {1} else weights, **options)


@pytest.mark.parametrize("path", [nullcontext, tiny_bins])
@settings(max_examples=400)
@given(evaluation_sets(), objectives())
def test_the_threshold_is_the_reference_one(path, rows, objective):
    expected = reference.best(rows, objective)
    with path():
        if expected is None or is_hopeless(rows, objective, expected):
            with pytest.raises(tt.UserError, match="undefined"):
                tune(rows, objective)
            return
        result = tune(rows, objective)
    assert (result.status, result.threshold) == expected
    for name, value in reference.metrics(rows, result.threshold).items():
        if name in METRICS and name != "mcc":
            assert result.metrics[name] == (None if value is None else pytest.approx(float(value), abs=1e-12))


@given(evaluation_sets(), objectives(), st.randoms())
def test_row_order_and_rescaling_change_no_decision(rows, objective, random):
    assume(reference.best(rows, objective))
    scores = np.array([score for score, _, _ in rows])
    decisions = list(tune(rows, objective).policy.decide(scores))
    random.shuffle(rows)
    for rescale, direction in [
        (lambda s: s / 2, "higher"),
        (lambda s: np.exp(3 * s), "higher"),
        (np.negative, "lower"),
    ]:
        result = tune([(rescale(score), *rest) for score, *rest in rows], objective, direction=direction)
        assert list(result.policy.decide(rescale(scores))) == decisions


@pytest.mark.parametrize("path", [nullcontext, tiny_bins])
@settings(max_examples=150)
@given(
    st.lists(st.tuples(SCORES, st.booleans(), st.booleans(), st.integers(-3, 9)), min_size=1, max_size=9),
    st.lists(st.tuples(AMOUNTS, AMOUNTS), min_size=2, max_size=3),
    st.booleans(),
    st.sampled_from([1, 0.5]),
)
def test_several_thresholds_are_jointly_the_best(path, rows, payoffs, by_row, capacity):
    scores, first, second, amounts = zip(*rows, strict=True)
    actions = [
        {"name": f"a{i}", "rewards": {"right": right, "wrong": wrong}} for i, (right, wrong) in enumerate(payoffs)
    ]
    actions[-1]["label"] = "second"
    table = [
        [payoff[not label] for payoff, label in zip(payoffs, [*[one] * (len(payoffs) - 1), two], strict=True)] + [0]
        for one, two in zip(first, second, strict=True)
    ]
    if by_row:
        actions[0]["rewards"]["right"] = "amount / 2"
        for row, right, amount in zip(table, first, amounts, strict=True):
            row[0] = amount / 2 if right else row[0]
    objective = {"actions": [*actions, {"name": "ignore", "rewards": 0}], "at_most": {"act_rate": capacity}}
    with path():
        result = tt.tune(scores, first, objective, columns={"second": second, "amount": amounts})
    total, thresholds = reference.best_actions(scores, table, capacity)
    assert list(result.thresholds.values()) == thresholds
    assert result.value == pytest.approx(float(total) / len(rows), abs=1e-12)


@settings(max_examples=600)
@given(FORMULAS, st.lists(st.integers(0, 4), min_size=6, max_size=6))
def test_a_formula_stays_within_its_bounds_at_every_point_of_an_interval(text, counts):
    # Of the right rows and of the wrong ones: those above an interval, those in it, and those below it.
    right, wrong = counts[:3], counts[3:]
    assume(sum(right) and sum(wrong))

    def shares(points):
        tp, fp = np.array(points).T + np.array([[right[0]], [wrong[0]]])
        return Shares(*np.array([tp, fp, sum(wrong) - fp, sum(right) - tp]) / sum(counts))

    low, high = formula_range(parse(text), shares([*product([0, right[1]], [0, wrong[1]])]))
    values = evaluate(parse(text), shares([*product(range(right[1] + 1), range(wrong[1] + 1))]))
    for value in values[np.isfinite(values)]:
        assert low - 1e-9 * (1 + abs(value)) <= value <= high + 1e-9 * (1 + abs(value))


SHAPES = {
    "even": lambda u: u,
    "piled up": lambda u: 1 - (1 - u) ** 12,
    "near zero": lambda u: u**40,
    "tied": lambda u: u.round(2),
    "float32": lambda u: u.astype(np.float32),
    "negative": lambda u: np.log(u) * 1e6,
    "far from zero": lambda u: 1e9 + u * 1e-4,
    "an outlier": lambda u: np.append(u[1:], 1e200),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("objective", [REWARDS, *RULES.values(), {"maximize": "mcc"}, {"maximize": F2}], ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_searching_bins_equals_sorting_on_a_large_set(shape, objective, weighted):
    random = np.random.default_rng(1)
    chance = random.random(150_000)
    labels, weights = random.random(len(chance)) < chance, random.exponential(size=len(chance)) if weighted else None
    searched = tt.tune(SHAPES[shape](chance), labels, objective, weights)
    with mock.patch.object(search, "SORT_BELOW", math.inf):
        by_sorting = tt.tune(SHAPES[shape](chance), labels, objective, weights)
    assert (searched.threshold, searched.value) == (by_sorting.threshold, pytest.approx(by_sorting.value))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_score_lands_in_the_interval_whose_edge_it_reaches(shape):
    scores = SHAPES[shape](np.random.default_rng(2).random(70_000))
    edges = np.unique(scores[:300]).astype(float)[::-1]
    scores[-5:] = -np.inf
    assert np.array_equal(locator(edges, len(scores))(scores), (scores[:, None] < edges).sum(axis=1))


@pytest.mark.parametrize("path", [nullcontext, tiny_bins])
def test_unanswered_rows_count_but_are_never_acted_on(path):
    frame = pd.DataFrame({"score": [0.9, 0.8, 0.7, None, None], "label": [1, 1, 1, 1, 0]})
    for objective in (REWARDS, {"rewards": {"right": 1, "wrong": 1}}):
        with path():
            result = tt.tune_config(
                {"data": {"label": "label", "unscored": "unanswered"}, "objective": objective}, frame
            )
        assert (result.rows, result.unanswered, result.value, result.metrics["act_rate"]) == (5, 2, 3 / 5, 3 / 5)


def test_a_formula_that_is_infinite_somewhere_says_where():
    with pytest.raises(tt.UserError, match=r"infinite at the threshold 0\.9"):
        tt.tune([0.9, 0.8, 0.7, 0.6], [1, 0, 1, 0], {"maximize": "tp / fp"})


@pytest.mark.parametrize("kind", [np.array, pd.Series, pd.Categorical, lambda words: np.array(words[::-1])[::-1]])
@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            SCORES,
            st.sampled_from(["ok", "fraud", " Fraud", "é", "", "NA"]),
            st.sampled_from(["a", "A", "b", "1.0", ""]),
        ),
        min_size=1,
        max_size=12,
    )
)
def test_words_in_arrays_give_what_they_give_in_a_frame(kind, rows):
    scores, labels, segments = map(list, zip(*rows, strict=True))

    def outcome():
        try:
            return tt.tune(scores, kind(labels), REWARDS, positive="fraud", segments=kind(segments)).to_json()
        except tt.UserError as error:
            return str(error)

    directly = outcome()
    with mock.patch.multiple("threshold_tasks.api", compile_arrays=lambda *_: None, as_column=list):
        assert directly == outcome()
