"""What every estimator must do. A new one is added to WAYS."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import threshold_tasks as tt
from tests.simulations.releases import DATA, Requests, flagged
from tests.simulations.sets import ANSWER, HEDGE, IGNORE, REWARDS, config, requests
from threshold_tasks.config import Data, load_objective
from threshold_tasks.core.bootstrap import bootstrap
from threshold_tasks.core.estimators import Cascade, Estimator
from threshold_tasks.core.rows import Joined, Rows
from threshold_tasks.data.checking import load_evaluation
from threshold_tasks.data.compile import compile_set
from threshold_tasks.data.rewards import compile_objective, estimator_of

WAYS = [
    {"estimator": "exact"},
    {"estimator": "smoothed"},
    {"estimator": "fold_mean"},
    {"per_segment": True},
    {"per_segment": True, "estimator": "smoothed"},
    {"at_least": {"precision": 0.6}, "confidence": 0.9},
    {"at_least": {"precision": 0.6}, "confidence": 0.9, "estimator": "smoothed"},
    {"at_most": {"act_rate": 0.9}, "estimator": "smoothed"},
    {"at_least": {"precision": 0.6}, "every_segment": True},
    {"at_least": {"precision": 0.6}, "every_segment": True, "per_segment": True},
    {"at_least": {"precision": 0.6}, "every_segment": True, "per_segment": True, "estimator": "smoothed"},
]


@pytest.fixture(params=WAYS, ids=str, scope="module")
def way(request):
    return request.param


def test_no_estimator_is_left_out():
    """A cascade needs columns of its own, and has its tests in test_many_thresholds.py."""
    tested = {type(estimator_of(load_objective({**REWARDS, **way}))) for way in WAYS}
    assert tested == set(Estimator.__subclasses__()) - {Cascade}


def test_halving_every_score_changes_no_decision(way):
    frame = requests(2000)
    sets = frame, frame.assign(score=frame["score"] / 2)
    whole, halved = (
        tt.tune_config(config({**REWARDS, **way}, "by_segment"), rows).policy.decide(rows) for rows in sets
    )
    assert list(whole) == list(halved)


def test_only_the_ratios_of_weights_matter(way):
    frame, weighted = requests(2000), config({**REWARDS, **way}, "by_segment", weight="amount")
    once, scaled, even = (
        tt.tune_config(weighted, frame.assign(amount=w)) for w in (frame["amount"], 4 * frame["amount"], 4)
    )
    assert once.policy == scaled.policy
    assert even.policy == tt.tune_config(config({**REWARDS, **way}, "by_segment"), frame).policy


@pytest.mark.parametrize(
    "rewards", [{"right": 1, "wrong": -2}, {"right": "amount", "wrong": -3}], ids=["fixed", "by row"]
)
def test_the_bootstrap_fits_the_policy_that_is_served(way, rewards):
    # With this few distinct scores, the bootstrap's tally loses nothing, so the two must agree exactly.
    loaded = tt.load_config(config({"rewards": rewards, **way}, "by_segment"))
    compiled = compile_set(load_evaluation(loaded, requests(3000).round(2)), loaded.objective)
    refits = bootstrap(compiled.rows, compiled.objective, compiled.estimator)
    assert refits.bands[0].sum(axis=0) == pytest.approx(refits.fit.bands)


def test_a_worse_model_is_blocked_and_a_retrained_one_is_not(way):
    random = np.random.default_rng(0)
    population = Requests.draw(random)
    old, retrained, worse = (population.scored(random, harm) for harm in (0, 0, 0.7))
    settings = {"data": DATA, "objective": {**REWARDS, **way}}
    assert tt.compare(old, retrained, settings).verdict == "pass"
    assert "regression" in flagged(tt.compare(old, worse, settings))


def test_neither_row_order_nor_partitions_matter(way):
    frame = requests(3000).round(2)
    codes = {"segment": (frame["segment"] == "b") * 20 + frame["id"] % 2, "fold": frame["id"] % 20}
    rows = Rows(*(frame[key].to_numpy() * 1 for key in ("score", "by_segment")), 2)
    rows = replace(rows, **{key: column.to_numpy() for key, column in codes.items()})
    objective = compile_objective(load_objective({**REWARDS, **way}), Data(label="right"))
    fit = estimator_of(load_objective({**REWARDS, **way})).fit
    shuffled = np.split(np.random.default_rng(0).permutation(3000), [0, 5, 1000])
    whole, split = fit(rows, objective), fit(Joined([rows.take(part) for part in shuffled]), objective)
    assert split.thresholds.common == whole.thresholds.common
    assert split.thresholds.own == whole.thresholds.own and np.array_equal(split.bands, whole.bands)


def test_distances_mirror_scores_and_unanswered_rows_only_dilute_the_value(way):
    frame, objective = requests(2000), {"actions": [ANSWER, HEDGE, IGNORE], **way}
    plain = tt.tune_config(config(objective, "by_segment"), frame)
    blank = frame[:200].assign(score=np.nan, id=-1 - frame["id"], fold=7)
    distances = pd.concat([frame.assign(score=-frame["score"] / 2), blank])
    result = tt.tune_config(config(objective, "by_segment", direction="lower", unscored="unanswered"), distances)
    assert result.thresholds == {action: -value / 2 for action, value in plain.thresholds.items()}
    assert result.policy.segments.keys() == plain.policy.segments.keys()
    assert result.value == pytest.approx(plain.value * 2000 / 2200)


def test_the_policy_earns_the_value_that_is_reported(way):
    frame = requests(2000)
    result = tt.tune_config(config({"rewards": {"right": "amount", "wrong": -3}, **way}, "by_segment"), frame)
    acted = result.policy.decide(frame) == "act"
    assert result.value == pytest.approx((np.where(frame["by_segment"], frame["amount"], -3) * acted).mean())


@settings(max_examples=25)
@given(table=st.lists(st.tuples(st.none() | st.integers(0, 5), st.booleans()), max_size=12), copies=st.integers(1, 20))
@pytest.mark.filterwarnings("error")
def test_small_and_tied_sets_give_ordered_thresholds(way, table, copies):
    frame = pd.DataFrame([(3, True), *table] * copies, columns=["score", "right"])
    frame = frame.assign(id=frame.index, fold=frame.index % 3, segment=frame.index % 2)
    objective = {"actions": [ANSWER, HEDGE, IGNORE], **way}
    result = tt.tune_config(config(objective, unscored="unanswered"), frame, uncertainty=True)
    assert result.thresholds["answer"] >= result.thresholds["hedge"] >= 0
