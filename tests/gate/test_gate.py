"""The gate's verdicts on two sets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import threshold_tasks as tt
from tests.simulations.releases import DATA, History, Requests, flagged, release
from tests.support import CLINC, EXAMPLES, REWARDS, RULES, write_config
from threshold_tasks import gate, tuning
from threshold_tasks.gate import Lineage, join


@pytest.fixture
def random():
    return np.random.default_rng(7)


def compare(old, new, objective=REWARDS, data=None, **gate_settings):
    data = data or ({**CLINC, "segment": "domain"} if "domain" in new else DATA)
    return tt.compare(old, new, {"data": data, "objective": objective, "gate": gate_settings})


def judge(new, baseline=None, anchor=None):
    return gate.compare(new, Lineage(baseline, anchor))


@pytest.mark.parametrize("objective", [REWARDS, *RULES.values()], ids=["rewards", *RULES])
def test_harmless_releases_pass_and_the_worse_one_is_blocked(releases, objective):
    assert [compare(releases[1], releases[v], objective).verdict for v in (2, 3, 4)] == ["pass", "pass", "block"]


@pytest.mark.parametrize("objective", [REWARDS, *RULES.values()], ids=["rewards", *RULES])
def test_a_broken_segment_is_named(releases, objective):
    comparison = compare(releases[3], releases[5], objective)
    assert "'banking'" in flagged(comparison, "fail")["segment_regression"]


def test_a_broken_segment_blocks_a_model_that_is_better_overall(releases):
    comparison = compare(releases[3], releases[5])
    assert comparison.regression.drop < 0 and list(flagged(comparison)) == ["segment_regression"]


def test_harder_rows_warn_and_get_their_own_figures(intents):
    added = intents[1][intents[1]["domain"] == "oos"].index[:750]
    comparison = compare(intents[1].drop(added), intents[1])
    assert (comparison.verdict, list(flagged(comparison, "warn"))) == ("pass", ["action_shares", "data_change"])
    acted = (intents[1].loc[added, "confidence"] >= comparison.threshold).mean()
    assert (comparison.data_change.new_rows.rows, comparison.data_change.new_rows.value) == (
        750,
        pytest.approx(-2 * acted),
    )
    assert comparison.threshold_move.cause == "data"
    assert "regression" in flagged(compare(intents[1], intents[4].drop(added)), "fail")


def test_a_set_cut_short_is_blocked_but_a_rolling_one_is_not(intents):
    assert "shrank" in flagged(compare(intents[1], intents[1].sample(500, random_state=0)), "fail")["data_loss"]
    old, new = (intents[v].sample(frac=1, random_state=0) for v in (1, 2))
    assert compare(old[:4000], new[1500:]).verdict == "pass"


@pytest.mark.parametrize("count", [300, 600, 1000])
@pytest.mark.parametrize("replaced", [False, True])
def test_dropping_the_rows_where_a_model_does_worst_does_not_get_it_through(intents, count, replaced):
    def rewards(frame):
        threshold = tt.tune(frame["confidence"], frame["correct"], REWARDS).threshold
        return (frame["confidence"] >= threshold) * np.where(frame["correct"], 1, -2)

    worst = (rewards(intents[1]) - rewards(intents[4])).nlargest(count).index
    kept = intents[4].drop(worst)
    filler = kept.sample(count * replaced, random_state=0).assign(id=lambda rows: "new-" + rows["id"])
    assert "unlike" in flagged(compare(intents[1], pd.concat([kept, filler])), "fail")["data_loss"]


@pytest.mark.parametrize(
    "data", [CLINC, {"score": "confidence", "label": "correct", "id": "id"}], ids=["expected", "label"]
)
def test_corrected_labels_do_not_block_an_unchanged_model(intents, data):
    corrected = intents[1].copy()
    corrected.loc[corrected[corrected["correct"]].sample(110, random_state=0).index, ["expected", "correct"]] = (
        99,
        False,
    )
    comparison = compare(intents[1], corrected, data=data)
    assert (comparison.verdict, comparison.data_change.relabelled) == ("pass", 110)
    assert compare(intents[1], intents[4].assign(expected=corrected["expected"]), data=data).verdict == "block"


def test_the_same_scores_with_many_more_wrong_answers_are_a_regression(random):
    old = Requests.draw(random).scored(random)
    assert "regression" in flagged(compare(old, old.assign(label=old["label"] & (old["id"] % 5 > 0))), "fail")


@pytest.mark.parametrize("order", ["id", "score", "label"])
def test_row_numbers_of_two_samples_are_not_paired(random, order):
    old, new = (Requests.draw(random).scored(random).sort_values(order).assign(id=range(3000)) for _ in range(2))
    assert not compare(old, new).regression.paired


@pytest.mark.parametrize(("spacing", "kind"), [(1, str), (1, int), (10**9, int)])
def test_ids_pair_in_any_order_and_as_text_or_numbers(random, monkeypatch, spacing, kind):
    monkeypatch.setattr(join, "_JOINED", 450)
    requests = Requests.draw(random)
    old, new = (requests.scored(random).assign(id=np.arange(5, 3005) * spacing) for _ in range(2))
    in_order = compare(old, new).regression
    shuffled = compare(old, new.sample(frac=1, random_state=0).astype({"id": kind})).regression
    as_samples = compare(old, new.sample(frac=1, random_state=0), data={"label": "label"}).regression
    assert in_order.paired and not as_samples.paired
    assert shuffled == in_order
    assert in_order.detectable_drop < as_samples.detectable_drop / 1.5


@pytest.mark.parametrize("rows", [4, 3000])
def test_halved_scores_halve_the_threshold_and_pass_with_a_warning(random, rows):
    old = Requests.draw(random).scored(random).query("label or id > 10")[:rows]
    comparison = compare(old, old.assign(score=old["score"] / 2), data={"label": "label", "id": "id"})
    assert (comparison.verdict, list(flagged(comparison, "warn"))) == (
        "pass",
        ["plausible"] * (rows == 4) + ["score_drift"],
    )
    assert (comparison.threshold, comparison.outcomes) == (
        comparison.baseline.threshold / 2,
        comparison.baseline.outcomes,
    )
    assert (comparison.threshold_move.cause, len(comparison.changed_rows)) == ("model", 0)
    assert comparison.drift.old_threshold_kept.value == 0 or comparison.baseline.threshold <= 0.5


def test_a_tiny_shift_of_a_million_scores_passes_and_its_size_is_reported(random):
    old = pd.DataFrame({"score": random.random(1_000_000)})
    old["label"] = random.random(len(old)) < old["score"]
    comparison = compare(old, old.assign(score=old["score"] + 0.001), data={"label": "label"})
    assert {check.status for check in comparison.checks} == {"pass"}
    assert comparison.drift.new_median - comparison.drift.old_median == pytest.approx(0.001, abs=1e-4)


def test_small_losses_are_blocked_once_they_add_up(random):
    requests = Requests.draw(random, 20_000)
    baseline = anchor = release(requests.scored(np.random.default_rng(0)), run_id="0")
    blocked = {}
    for step in range(1, 8):
        candidate = release(requests.scored(np.random.default_rng(0), harm=0.02 * step), run_id=str(step))
        comparison = judge(candidate, baseline, None if anchor is baseline else anchor)
        if blocked := flagged(comparison, "fail"):
            break
        assert comparison.anchor_run_id == "0"
        baseline = candidate
    assert (list(blocked), step > 1) == (["creep"], True)


def test_corrected_labels_neither_invent_creep_nor_pile_up_unseen(random):
    requests = Requests.draw(random)
    rows = requests.scored(random)
    anchor = release(rows, run_id="0")

    def corrected(frame, count):
        return frame.assign(
            label=frame["label"] & ~frame["id"].isin(rows.query("label").nlargest(count, "score")["id"])
        )

    baseline = release(corrected(rows, 60), run_id="1")
    baseline = replace(baseline, result=judge(baseline, anchor))
    assert (baseline.result.verdict, baseline.result.anchor_run_id) == ("pass", "0")
    assert judge(release(corrected(requests.scored(random), 60)), baseline, anchor).verdict == "pass"
    assert list(flagged(judge(release(corrected(rows, 120)), baseline, anchor), "fail")) == ["creep"]


def chain(*releases):
    """The verdict on the last release, after each was judged against the last that passed."""
    history = History()
    return [history.submit(candidate) for candidate in releases][-1]


def test_a_correction_does_not_forgive_the_creep_before_it(random):
    requests = Requests.draw(random, 20_000)
    steps = [requests.scored(np.random.default_rng(0), harm=0.04 * step) for step in range(3)]
    corrected = steps[1].assign(label=steps[1]["label"] ^ (steps[1]["id"] == 0))
    assert list(flagged(chain(*map(release, [*steps[:2], corrected, steps[2]])), "fail")) == ["creep"]


def test_a_run_without_labels_does_not_lose_the_last_that_had_them(intents):
    blind = {"score": "confidence", "id": "id"}
    history = [release(intents[v], RULES["act_rate"], data) for v, data in ((1, CLINC), (1, blind), (4, CLINC))]
    assert list(flagged(chain(*history), "fail")) == ["creep"]


@pytest.mark.parametrize(
    "objective",
    [
        {"maximize": "precision", "at_least": {"correct_rate": 0.68}},
        {**REWARDS, "at_least": {"precision": 0.81, "act_rate": 0.8}},
        {"maximize": "0.05 * answer_f1"},
    ],
    ids=str,
)
@pytest.mark.parametrize("ids", [{"id": "id"}, {"id": None}], ids=["paired", "as samples"])
def test_neither_a_constraint_that_is_barely_met_nor_a_small_scale_excuses_a_drop(intents, objective, ids):
    assert "regression" in flagged(compare(intents[1], intents[4], objective, {**CLINC, **ids}), "fail")


def test_other_requests_under_the_same_ids_count_as_removed_rows(intents):
    worst = intents[1]["correct"] & ~intents[4]["correct"]
    swapped = intents[4].copy()
    swapped.loc[worst, swapped.columns[1:]] = intents[4][~worst].sample(worst.sum(), random_state=0).to_numpy()[:, 1:]
    assert "unlike" in flagged(compare(intents[1], swapped), "fail")["data_loss"]


def test_some_losses_show_even_without_pairs(intents):
    data = {**CLINC, "id": None, "segment": "domain"}
    without = intents[5][intents[5]["domain"] != "banking"]
    assert "'banking'" in flagged(compare(intents[1], without, data=data), "fail")["data_loss"]
    comparison = judge(release(intents[1][500:], data={**CLINC, "id": None}), release(intents[1], data=CLINC))
    assert "this set lacks data.id" in flagged(comparison, "fail")["baseline"]


def test_a_few_heavy_rows_cannot_go_unnoticed(random):
    old = Requests.draw(random).scored(random)
    old["weight"] = np.where(old["id"] < 8, 200.0, 1)
    data = {**DATA, "weight": "weight"}
    assert "they weigh 34.8%" in flagged(compare(old, old[8:], data=data), "fail")["data_loss"]
    assert "another weight" in flagged(compare(old, old.assign(weight=1.0), data=data), "warn")["data_change"]


def test_a_clearly_better_release_becomes_the_anchor(random):
    requests = Requests.draw(random)
    worse, better = release(requests.scored(random, harm=1), run_id="0"), release(requests.scored(random))
    assert judge(better, worse).anchor_run_id is None


def test_the_act_rate_rule_is_judged_on_being_right_or_says_that_it_cannot_be(intents):
    assert compare(intents[1], intents[4], RULES["act_rate"]).regression.measure == "correct_rate"
    blind = compare(intents[1], intents[4], RULES["act_rate"], {"score": "confidence", "id": "id"})
    assert blind.verdict == "pass"
    assert "without labels" in flagged(blind, "warn")["regression"]


def test_a_changed_objective_is_applied_to_both_sides(random):
    rows = Requests.draw(random).scored(random)
    comparison = judge(release(rows, {"rewards": {"right": 1, "wrong": -9}}), release(rows))
    assert (comparison.verdict, comparison.regression.drop, comparison.threshold_move.cause) == ("pass", 0, "objective")
    assert "objective changed" in flagged(comparison, "warn")["data_change"]


@pytest.mark.parametrize(("harm", "verdict"), [(0, "pass"), (1, "block")])
def test_an_objective_that_needs_a_new_column_falls_back_on_the_baselines(random, harm, verdict):
    requests = Requests.draw(random)
    new = release(requests.scored(random, harm).assign(amount=5.0), {"rewards": {"right": "amount", "wrong": -2}})
    comparison = judge(new, release(requests.scored(random)))
    assert comparison.verdict == verdict
    assert any(
        "baseline's terms, because the baseline lacks the column 'amount'" in c.message for c in comparison.checks
    )


def test_new_weights_do_not_invent_a_regression(random):
    old = Requests.draw(random).scored(random).assign(weight=1.0)
    comparison = compare(old, old.assign(weight=np.where(old["label"], 1, 3.0)), data={**DATA, "weight": "weight"})
    assert (comparison.verdict, comparison.regression.drop) == ("pass", 0)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_the_rewards_does_not_matter(random, scale):
    requests = Requests.draw(random)
    old, new = requests.scored(random), requests.scored(random)
    scaled = compare(old, new, {"rewards": {"right": scale, "wrong": -2 * scale}}).regression
    assert scaled.detectable_drop == pytest.approx(scale * compare(old, new).regression.detectable_drop)


def test_fail_on_and_warn_on_move_checks(intents):
    assert list(flagged(compare(intents[1], intents[3], fail_on=["score_drift"]), "fail")) == ["score_drift"]
    lenient = compare(intents[1], intents[5], warn_on=["segment_regression"])
    assert lenient.verdict == "pass" and "'banking'" in flagged(lenient, "warn")["segment_regression"]


def test_scores_that_rank_backwards_are_not_usable(random):
    rows = Requests.draw(random).scored(random, harm=-2)
    comparison = judge(release(rows.assign(score=-rows["score"])))
    assert "data.direction" in flagged(comparison, "fail")["usable"]


def test_a_cold_start_cannot_replace_tuned_thresholds(random):
    config = tt.load_config({"cold_start": True})
    cold, tuned = gate.Release(config, None, tuning.cold_start(config)), release(Requests.draw(random).scored(random))
    assert [judge(*pair).verdict for pair in [(cold,), (tuned, cold), (cold, tuned)]] == [
        "pass",
        "pass",
        "block",
    ]
    assert judge(replace(cold, run_id="1"), cold).policy.decide(-1e9) == "act"


def test_the_changed_rows_are_those_whose_outcome_changed(intents):
    comparison = compare(intents[1], intents[2])

    def outcomes(frame, threshold):
        return np.where(frame["confidence"] >= threshold, frame["correct"].astype(str), "ignored")

    changed = outcomes(intents[1], comparison.baseline.threshold) != outcomes(intents[2], comparison.threshold)
    assert list(comparison.changed_rows["id"]) == list(intents[2]["id"][changed])
    assert comparison.threshold_move.cause == "noise"


def test_the_command_exits_by_the_verdict_and_records_nothing(cli, here):
    config, old = write_config(), EXAMPLES / "support.csv"
    passed, blocked = (cli("compare", config, old, EXAMPLES / f"support_{new}.csv") for new in ("rescaled", "worse"))
    assert (passed.status, blocked.status) == (0, 1)
    assert passed.text.startswith("PASSED WITH WARNINGS bot")
    assert "old threshold kept" in blocked.text
    assert [path.name for path in here.iterdir()] == ["thresholds.yaml"]
