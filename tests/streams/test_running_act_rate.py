import math
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import threshold_tasks as tt

scores = st.lists(st.one_of(st.integers(0, 4), st.floats(-1e9, 1e9)), min_size=1, max_size=60)
shares = st.integers(0, 20).map(lambda twentieths: Fraction(twentieths, 20))
windows = st.none() | st.integers(1, 12)


def reference(seen, share):
    return min((t for t in seen if sum(s >= t for s in seen) <= share * len(seen)), default=math.inf)


@given(scores, shares, windows, st.sampled_from([1, -1]))
def test_the_threshold_is_the_lowest_that_would_have_met_the_share(values, share, window, sign):
    gate = tt.RunningActRate(float(share), window=window, direction="higher" if sign > 0 else "lower")
    for count, value in enumerate(values, 1):
        best = reference(values[:count][-(window or count) :], share)
        assert gate.decide(sign * value) is (value >= best)
        assert gate.threshold == sign * best


def test_equal_scores_stay_below_the_share_instead_of_overshooting():
    values = np.random.default_rng(0).choice([0.9, 0.5, 0.1], 5000, p=[0.4, 0.4, 0.2])
    gate = tt.RunningActRate(0.6)
    assert np.mean([gate.decide(value) for value in values]) == pytest.approx(0.4, abs=0.02)
    assert gate.threshold == 0.9


def test_a_window_keeps_the_share_when_scores_halve_and_holds_bounded_memory():
    values = np.random.default_rng(0).random(20_000) * np.repeat([1, 0.5], 10_000)
    gate = tt.RunningActRate(0.6, window=500)
    assert np.mean([gate.decide(value) for value in values][11_000:]) == pytest.approx(0.6, abs=0.01)
    assert len(gate._acted) + len(gate._ignored) <= 1001


def test_threads_can_share_one():
    gate, values = tt.RunningActRate(0.5), np.random.default_rng(0).permutation(40_000).reshape(4, -1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda part: [gate.decide(value) for value in part], values))
    assert (gate.rounds, gate.threshold) == (40_000, 20_000)


@pytest.mark.parametrize("score", [math.nan, math.inf, None, "high", [0.1, 0.2]])
def test_a_bad_score_is_refused_and_not_counted(score):
    gate = tt.RunningActRate(0.6)
    with pytest.raises(tt.UserError, match="one finite number"):
        gate.decide(score)
    assert gate.rounds == 0


@pytest.mark.parametrize(("settings", "named"), [({"share": 60}, "share"), ({"share": 0.6, "window": 0}, "window")])
def test_a_bad_setting_is_named(settings, named):
    with pytest.raises(tt.UserError, match=f"RunningActRate: {named}"):
        tt.RunningActRate(**settings)
