"""Changes of config or labels, across runs. A change cannot set the terms on which it is judged."""

import numpy as np
import pandas as pd
import pytest

import threshold_tasks as tt
from tests.simulations.releases import Requests, flagged
from tests.stores import GOOD, RESCALED, WORSE, assert_tags_agree, passed
from tests.support import CONFIGS, SUPPORT, add_versions, write_config
from threshold_tasks.jobs.audit import approve
from threshold_tasks.jobs.update import run

pytestmark = pytest.mark.usefixtures("client")


def rewarding(wrong, path="thresholds.yaml"):
    return write_config(path, objective={"rewards": {"right": 1, "wrong": wrong, "ignored": 0}})


@pytest.mark.parametrize("lax", [{"max_drop": 0.9}, {"warn_on": ["regression", "creep"]}], ids=str)
def test_laxer_gate_settings_count_only_once_they_are_accepted(lax):
    passed(write_config())
    config, [key] = write_config(gate=lax), lax
    blocked = run(config, WORSE)
    assert flagged(blocked)["regression"].startswith("On the baseline's terms")
    assert blocked.changes.gate == (key,) and f"gate.{key} went from" in flagged(blocked, "warn")["data_change"]
    assert passed(config).changes.model is False
    assert "fell from 0.3587 to 0.096" in flagged(passed(config, WORSE), "warn")["regression"]


def test_a_reward_with_the_wrong_sign_neither_passes_nor_clears_the_way():
    first = passed(write_config())
    assert [run(rewarding(wrong), WORSE).verdict for wrong in (-2, 2, -2)] == ["block"] * 3
    assert "act on every request" in flagged(run(rewarding(2)))["usable"]
    assert tt.load_policy("models:/bot") == first.policy


def test_a_boost_may_ask_for_acting_on_everything():
    passed(write_config())
    objective = {"rewards": {"right": 1, "wrong": -2}, "boost": {"amount": 2, "until_rows": 10**6}}
    assert passed(write_config(objective=objective)).status == "always"


def test_compare_takes_the_old_config_too(cli):
    old, new = rewarding(-2, "old.yaml"), rewarding(-0.2)
    result = cli("compare", new, GOOD, GOOD, "--old-config", old, "--json").json
    assert result["baseline"]["thresholds"] == tt.tune_config(old).thresholds != result["thresholds"]
    assert (result["verdict"], result["threshold_move"]["cause"]) == ("pass", "objective")
    assert cli("compare", write_config(gate={"max_drop": 0.9}), GOOD, WORSE, "--old-config", old).status == 1


def test_going_back_to_another_version_retunes_it_under_todays_objective(client):
    add_versions(client, 2, distinct=True)
    old = passed(rewarding(-2), GOOD, 1, promote=True)
    passed(rewarding(-10), RESCALED, 2, promote=True)
    back = approve(config := rewarding(-10), old.run_id, "roll back", promote=True)
    assert assert_tags_agree(client).thresholds == tt.tune_config(config).thresholds != old.thresholds
    assert "retuned" in flagged(back, "warn")["objective"]
    assert not passed(config, GOOD, 1).changes.objective


def test_approving_the_same_versions_earlier_run_restores_its_thresholds_and_says_that_the_objective_differs(client):
    old = passed(rewarding(-2))
    passed(rewarding(-10))
    back = approve(rewarding(-10), old.run_id, "roll back")
    assert assert_tags_agree(client).thresholds == old.thresholds
    assert "objective differs" in flagged(back, "warn")["objective"]


def test_a_blocked_version_stays_blocked_with_kinder_labels_until_the_live_one_is_judged_on_them(client):
    random = np.random.default_rng(0)
    requests = Requests.draw(random)
    good, worse = requests.scored(random), requests.scored(random, harm=0.5)
    fixed = worse[~worse["label"]].nlargest(90, "score")["id"]
    config = write_config(data={"label": "label", "id": "id"})
    add_versions(client, 2, distinct=True)

    def corrected(frame):
        return frame.assign(label=frame["label"] | frame["id"].isin(fixed))

    passed(config, good, 1, promote=True)
    assert list(flagged(run(config, worse, 2, promote=True))) == ["regression"]
    for _ in range(2):
        assert "First run version 1" in flagged(run(config, corrected(worse), 2, promote=True))["relabelled"]
        passed(config, good, 1)
    passed(config, corrected(good), 1)
    assert "relabelled" not in flagged(run(config, corrected(worse), 2, promote=True))


@pytest.mark.parametrize("broken", [lambda labels: "yes", lambda labels: labels.to_numpy()[::-1]])
def test_a_run_that_was_blocked_for_a_broken_label_column_passes_once_that_is_mended(broken):
    config, rows = write_config(), pd.read_csv(RESCALED)
    passed(config)
    assert run(config, rows.assign(correct=broken(rows["correct"]))).verdict == "block"
    passed(config, rows)


def test_new_content_with_the_same_scores_is_not_excused_as_a_correction():
    config, rows = write_config(data=SUPPORT), pd.read_csv(GOOD)
    passed(config, content_version="june")
    rows.loc[rows[rows["correct"] == "yes"].nlargest(45, "confidence").index, "correct"] = "no"
    assert "regression" in flagged(run(config, rows, content_version="july"))
    assert passed(config, rows).data_change.relabelled == 45


def test_the_act_rate_example_blocks_a_worse_model():
    passed(CONFIGS / "act_rate.yaml")
    assert "regression" in flagged(run(CONFIGS / "act_rate.yaml", WORSE))


def test_a_boost_does_not_hide_scores_that_no_longer_rank():
    config = write_config(objective={"rewards": {"right": 1, "wrong": -2}, "boost": {"amount": 2, "until_rows": 10**6}})
    rows = pd.read_csv(GOOD)
    passed(config, rows)
    scrambled = rows.assign(confidence=np.random.default_rng(0).random(len(rows)))
    assert flagged(run(config, scrambled))["regression"].startswith("Without the boost")


def test_a_misplaced_decimal_point_does_not_switch_the_gate_or_the_threshold_off():
    def floor(precision):
        return write_config(objective={"maximize": "act_rate", "at_least": {"precision": precision}})

    passed(floor(0.85))
    assert "act on every request" in flagged(run(floor(0.085)))["usable"]
    passed(floor(0.8))
    with pytest.raises(tt.UserError, match="Write 1%"):
        run(write_config(gate={"max_drop": 1}))
