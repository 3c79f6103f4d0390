import json
import os
from functools import partial

import numpy as np
import pytest

import threshold_tasks as tt
from tests.simulations.streams import play
from tests.support import REWARDS, ROOT

STATES = ROOT / "tests" / "states"
LEARNERS = {
    "thompson": partial(tt.AdaptiveThreshold, REWARDS),
    "explore_exploit": partial(tt.AdaptiveThreshold, {"maximize": "f1"}, strategy="explore_exploit"),
    "running_act_rate": partial(tt.RunningActRate, 0.6),
}


def history(make, restarts, path):
    """Decisions and thresholds, with labels that come 20 rounds late."""
    random, learner, found = np.random.default_rng(0), make(), []
    scores = random.normal(size=1500).round(3)
    for now, score in enumerate(scores):
        if now in restarts:
            learner.save(path)
            learner = type(learner).load(path)
        found.append((learner.decide(score), learner.threshold))
        if now >= 20 and found[now - 20][0] and hasattr(learner, "observe"):
            learner.observe(scores[now - 20], scores[now - 20] < random.normal())
    return found, learner.state()


@pytest.mark.parametrize("window", [None, 300])
@pytest.mark.parametrize("name", LEARNERS)
def test_a_loaded_learner_goes_on_exactly_as_if_it_had_not_stopped(name, window, tmp_path):
    make, path = partial(LEARNERS[name], window=window, direction="lower"), tmp_path / "state.json"
    found, state = history(make, {0, 1, 7, 100, 777, 1400}, path)
    expected, unbroken = history(make, (), path)
    assert found == expected
    assert state.model_dump_json() == unbroken.model_dump_json()


@pytest.mark.parametrize("name", LEARNERS)
def test_a_state_is_strict_json_with_a_format(name, tmp_path):
    LEARNERS[name]().save(tmp_path / "state.json")
    assert json.loads((tmp_path / "state.json").read_text(), parse_constant=pytest.fail)["format"] == 1


@pytest.mark.parametrize(("name", "when_saved"), [("thompson", 0.7), ("explore_exploit", 0.55)])
def test_a_format_1_learner_loads_and_goes_on(name, when_saved):
    # Saved after 1,000 rounds of scores in twentieths, each of which is its own chance of being right.
    learner, random = tt.AdaptiveThreshold.load(STATES / f"{name}.json"), np.random.default_rng(1)
    assert (learner.rounds, learner.threshold) == (1000, when_saved)
    scores = random.integers(1, 21, 1000) / 20
    acted = play(learner, scores, random.random(1000) < scores)[0]
    assert learner.rounds == 2000
    assert acted[scores > 0.85].mean() > 0.9
    assert acted[scores < 0.5].mean() < 0.25


def test_a_format_1_act_rate_loads_and_goes_on():
    gate = tt.RunningActRate.load(STATES / "running_act_rate.json")  # The window holds .9 .5 .7 .3 .7.
    assert gate.threshold == 0.7
    assert not gate.decide(0.4)
    assert (gate.rounds, gate.threshold) == (7, 0.5)


def test_a_failed_save_leaves_the_old_state_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    gate, path = tt.RunningActRate(0.6), tmp_path / "state.json"
    gate.save(path)
    gate.decide(1)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(tt.UserError, match="No space left"):
        gate.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert tt.RunningActRate.load(path).rounds == 0


def test_a_python_function_must_be_given_again(tmp_path):
    objective, path = {"maximize": lambda tp, fp, tn, fn: tp - fp}, tmp_path / "state.json"
    learner = tt.AdaptiveThreshold(objective)
    play(learner, [0.1, 0.9] * 50, [0, 1] * 50)
    learner.save(path)
    with pytest.raises(tt.UserError, match="pass objective="):
        tt.AdaptiveThreshold.load(path)
    assert tt.AdaptiveThreshold.load(path, objective).threshold == 0.9
    with pytest.raises(tt.UserError, match="counts the labels wrong, right"):
        tt.AdaptiveThreshold.load(path, {"rewards": {"good": 1, "bad": -1}})


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: text.replace('"format":1', '"format":2'),
        lambda text: text.replace('"sums":[[', '"sums":[[1,'),
        lambda text: (STATES / "running_act_rate.json").read_text(),
    ],
)
def test_a_damaged_newer_or_foreign_state_is_refused_by_name(damage, tmp_path):
    (tmp_path / "state.json").write_text(damage((STATES / "thompson.json").read_text()))
    with pytest.raises(tt.UserError, match=r"state\.json: not a format 1 state"):
        tt.AdaptiveThreshold.load(tmp_path / "state.json")


def test_saving_below_a_file_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(tt.UserError, match="cannot be written"):
        tt.RunningActRate(0.5).save(tmp_path / "file" / "state.json")
