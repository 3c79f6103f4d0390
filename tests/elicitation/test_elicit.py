import shutil
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import threshold_tasks as tt
from tests.simulations.sets import evaluation_set
from tests.support import CONFIGS, SUPPORT, write_config
from threshold_tasks.config import Data, Objective
from threshold_tasks.core.tally import Tally
from threshold_tasks.data.rewards import compile_objective
from threshold_tasks.elicitation import elicit
from threshold_tasks.elicitation.curve import OutcomeCurve

# The worked example of "How to select a threshold for acting using confidence scores" (2016).
ARTICLE = [(0, 62, 38, 0), (0.04, 60, 32, 8), (0.08, 58, 26, 16), (0.12, 56, 14, 30)]
HEDGE = ["answer", "hedge", "ignore"]
PLAIN = {"data": {"label": "label"}}


def table(rows):
    return pd.DataFrame(rows, columns=["threshold", "right", "wrong", "ignored"])


def tuned(config, objective, data=None):
    return tt.tune_config({**config, "objective": {**config.get("objective", {}), **objective}}, data)


@pytest.fixture
def article(here):
    lines = [
        "Threshold,Percent Right,Percent Wrong,Percent Ignored",
        *(f"{t},{r}%,{w}%,{i}%" for t, r, w, i in ARTICLE),
    ]
    Path("table.csv").write_text("\n".join(lines))
    return "table.csv"


def test_the_articles_pick_gets_its_rewards_and_is_shown_to_be_inconsistent(cli, article):
    found = cli("elicit", "--table", article, "--pick", 0.08, "--json").json
    assert found["indifference"] == pytest.approx([-1 / 3, -1 / 6])
    assert found["rewards"] == {"right": 1, "wrong": -0.25, "ignored": 0}
    assert found["consistent"] is False
    # The rows earn 52.5, 52, 51.5 and 52.5, and a tie goes to the one that acts least.
    assert found["selected"]["threshold"] == 0.12
    assert [row["threshold"] for row in found["nearest"]] == [0, 0.12]
    assert "-0.333 and -0.167" in cli("elicit", "--table", article, "--pick", 0.08).text


def test_only_rows_that_can_be_best_are_offered_by_default():
    assert [row.threshold for row in elicit(table=table(ARTICLE)).table] == [0, 0.12]
    everything = elicit(table=table(ARTICLE), all_rows=True).table
    assert [row.rewards is not None for row in everything] == [True, False, False, True]


@pytest.mark.parametrize(
    ("picks", "row", "wrong"),
    [
        ([0], 0, -0.125),  # Between -6/24 and 0.
        ([0.12], 0.12, -0.5),  # Twice -6/24.
        ([0.3], 0.12, -0.5),
        ([0.11], 0.12, -0.5),
        ([0.08, 0.12], 0.12, -0.5),  # Half way, and only one of the two can be best.
        ([0, 0.04], 0, -0.125),
    ],
)
def test_end_rows_and_picks_between_rows_get_consistent_rewards(picks, row, wrong):
    found = elicit(table=table(ARTICLE), picks=picks)
    assert (found.agreed.threshold, found.rewards["wrong"], found.consistent) == (row, wrong, True)


def test_the_last_rows_rewards_do_not_make_never_acting_better():
    found = elicit(table=table([(0.1, 50, 50, 0), (0.5, 32, 30, 38)]), picks=0.5)
    assert -32 / 30 < found.rewards["wrong"] < -18 / 20


def test_identical_rows_are_one_choice():
    rows = table([(0, 60, 40, 0), (0.1, 55, 15, 30), (0.2, 55, 15, 30), (0.3, 30, 5, 65)])
    for pick in (0.1, 0.2):
        found = elicit(table=rows, picks=pick)
        assert found.consistent and found.rewards["wrong"] == pytest.approx((-5 / 25 - 25 / 10) / 2)
        assert (found.range["wrong"].low, found.range["wrong"].high) == pytest.approx((-2.5, -0.2))


def test_a_table_may_hold_shares_or_distances_in_any_order():
    rows = table([(1 - t, r / 100, w / 100, i / 100) for t, r, w, i in ARTICLE]).iloc[[2, 0, 3, 1]]
    found = elicit(table=rows, picks=0.92)
    assert (found.direction, found.rewards["wrong"], found.selected.threshold) == ("lower", -0.25, 0.88)


def test_picks_are_averaged_and_their_disagreement_is_measured():
    found = elicit(table=table(ARTICLE), picks=[0, 0.12, 0.12])
    # They act on 100%, 70% and 70%. The mean is nearest to the row at 0.08, which is never best, and then to 0.12.
    assert (found.pick, found.agreed.threshold, found.rewards["wrong"]) == ({"act": 0.08}, 0.12, -0.5)
    assert [row.threshold for row in found.experts] == [0, 0.12, 0.12]
    assert found.disagreement.share == pytest.approx(0.30)
    assert (found.disagreement.rewards["wrong"].low, found.disagreement.rewards["wrong"].high) == (-0.5, -0.125)


cells = st.tuples(st.integers(0, 12), st.booleans(), st.booleans(), st.sampled_from([1, 1, 2, 0.1]))
sets = st.lists(cells, min_size=1, max_size=30).map(
    lambda rows: pd.DataFrame(
        [(score / 7, label, label or extra, weight) for score, label, extra, weight in rows],
        columns=["score", "label", "top", "weight"],
    )
)


@settings(max_examples=40)
@given(sets, st.sampled_from(["higher", "lower"]))
def test_tuning_lands_on_every_row_offered(frame, direction):
    config = {"data": {"label": "label", "weight": "weight", "direction": direction}}
    for row in elicit(config, data=frame).table:
        result = tt.tune(frame.score, frame.label, {"rewards": row.rewards}, frame.weight, direction=direction)
        assert result.threshold == row.threshold
        assert (result.metrics["tp"], result.metrics["fp"]) == pytest.approx((row.right, row.wrong))
    again = elicit(config, row.pick, data=frame)
    assert again.consistent and again.rewards == row.rewards


@settings(max_examples=40)
@given(sets)
def test_every_row_that_some_penalty_makes_best_is_offered(frame):
    rows = {t: frame.label[frame.score >= t] for t in sorted(set(frame.score), reverse=True)}
    counts = {np.inf: (0, 0)} | {t: (int(labels.sum()), int((~labels).sum())) for t, labels in rows.items()}
    ties = {Fraction(r - s, w - v) for r, w in counts.values() for s, v in counts.values() if w > v and r >= s}
    ties = sorted({0, 100, *ties})
    between = [(a + b) / 2 for a, b in pairwise(ties)]
    best = {max(counts, key=lambda t: counts[t][0] - penalty * counts[t][1]) for penalty in between}
    assert {row.threshold for row in elicit(PLAIN, data=frame).table} == (best - {np.inf} or best)


@settings(max_examples=20)
@given(
    sets.filter(lambda frame: frame.score.nunique() > 3),
    st.sampled_from([HEDGE, ["answer", "offer:top", "ignore"]]),
    st.sampled_from([{}, {"answer.wrong": -4}]),
)
def test_tuning_lands_on_every_combination_offered(frame, actions, fix):
    for row in elicit(PLAIN, data=frame, actions=actions, fix=fix).table[:3]:
        found = elicit(PLAIN, [row.pick], data=frame, actions=actions, fix=fix)
        shares = [outcome.share for outcome in tuned(PLAIN, found.objective, frame).outcomes.values()]
        reached = [(frame.score >= threshold).mean() for threshold in row.thresholds.values()]
        assert found.consistent and np.cumsum(shares)[:-1] == pytest.approx(reached)


@pytest.mark.parametrize("seed", range(5))
def test_tuning_lands_on_every_row_when_scores_crowd_near_one(seed):
    frame = evaluation_set(3000, seed)
    frame["confidence"] = (1 - (1 - frame.confidence) ** 3).round(6)  # Over half lie above 0.96, some tied at 1.
    rows = elicit({"data": {"score": "confidence", "label": "correct"}}, data=frame).table
    assert len(rows) >= 10
    for row in rows:
        result = tt.tune(frame.confidence, frame.correct, {"rewards": row.rewards})
        assert result.threshold == row.threshold


def test_the_range_ends_where_the_rewards_stop_selecting_the_pick():
    config = {"data": SUPPORT}
    found = elicit(config, 0.7)
    span = found.range["wrong"]
    assert found.rewards["wrong"] == pytest.approx((span.low + span.high) / 2, rel=1e-3)
    for wrong in (span.low - 1e-6, span.low + 1e-6, span.high - 1e-6, span.high + 1e-6):
        result = tuned(config, {"rewards": {"right": 1, "wrong": wrong}})
        assert (result.threshold == found.agreed.threshold) == (span.low < wrong < span.high)


def test_a_pick_far_from_any_row_that_can_be_best_is_inconsistent():
    frame = pd.DataFrame({"score": [9, 8, 7, 6, 5, 4], "label": [1, 0, 0, 1, 1, 0]})
    found = elicit(PLAIN, 7, data=frame)
    assert not found.consistent and [row.threshold for row in found.nearest] == [5, 9]


def test_picking_everything_means_always_acting():
    found = elicit({"data": SUPPORT}, 0)
    assert found.consistent and tuned({"data": SUPPORT}, found.objective).status == "always"
    assert "always act" in found.notes[-1]


def test_a_step_spaces_the_rows_and_the_shares_are_those_of_the_data(cli):
    rows = cli("elicit", CONFIGS / "elicit.yaml", "--step", 0.2, "--all", "--json").json["table"]
    assert [row["threshold"] for row in rows] == [0, 0.2, 0.4, 0.6, 0.8]
    frame = pd.read_csv(SUPPORT["path"])
    acted, right = frame.confidence >= 0.6, frame.correct == "yes"
    shares = [(acted & right).mean(), (acted & ~right).mean(), 1 - acted.mean()]
    assert [rows[3][name] for name in ("right", "wrong", "ignored")] == pytest.approx(shares)
    assert rows[3]["words"] == "Of 100 requests, 65 are answered and 10 of those are wrong."
    assert Path("elicit-choices.html").is_file()


def test_grades_keep_their_rewards_and_the_worst_is_derived():
    config = {"data": {**SUPPORT, "label": "relevance"}}
    graded = {"rewards": {"none": -0.15, "high": 0.07, "moderate": 0.02}}
    for row in elicit({**config, "objective": graded}).table[::4]:
        assert (row.rewards["high"], row.rewards["moderate"]) == (0.07, 0.02)
        assert tuned(config, {"rewards": row.rewards}).threshold == row.threshold


@pytest.mark.parametrize(
    "fix",
    [
        {},
        {"hedge.right": 0.8, "ignore": -0.1},
        {"answer.right": 1, "answer.wrong": -3},
        {"hedge.right": 5},
        {"hedge.right": 0.5, "hedge.wrong": -0.5},
    ],
)
def test_any_reward_of_a_hedge_may_be_fixed(fix):
    found = elicit({"data": SUPPORT}, [(0.87504, 0.57296)], actions=HEDGE, fix=fix)
    assert found.consistent and len(found.rewards) == 5 and found.rewards.items() >= fix.items()
    assert tuned({"data": SUPPORT}, found.objective).thresholds == {"answer": 0.87504, "hedge": 0.57296}


def test_fixing_the_loss_derives_the_gain():
    free, fixed = (elicit({"data": SUPPORT}, 0.7, fix=fix) for fix in ({}, {"wrong": -10}))
    assert fixed.agreed.threshold == free.agreed.threshold and fixed.rewards["ignored"] == 0
    assert free.range["wrong"].low < -10 / fixed.rewards["right"] < free.range["wrong"].high


def test_fixing_every_reward_leaves_one_row():
    fix = {"right": 1, "wrong": -2, "ignored": 0}
    (row,) = elicit({"data": SUPPORT}, fix=fix).table
    assert row.threshold == tuned({"data": SUPPORT}, {"rewards": fix}).threshold
    assert not elicit({"data": SUPPORT}, 0.3, fix=fix).consistent


@pytest.mark.parametrize(
    "limit", [{"at_most": {"act_rate": 0.3}}, {"at_least": {"precision": 0.9}, "confidence": 0.95}], ids=str
)
def test_rows_keep_within_the_configs_constraints(limit):
    rows = elicit({"data": SUPPORT, "objective": {"maximize": "act_rate", **limit}}).table
    assert len(rows) > 2
    for row in rows:
        assert tuned({"data": SUPPORT}, {"rewards": row.rewards, **limit}).threshold == row.threshold


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--pick", 70], "not its number or a percentage"),
        (["--pick", "nan"], "a finite number is needed"),
        (["--pick", "0.9,0.5"], "give one threshold"),
        (["--action", "a", "--action", "b", "--action", "c", "--pick", "0.5,0.9"], "a,b, strictest first"),
        (["--action", "answer"], "name every action"),
        (["--step", 0], "a positive number"),
        (["--step", 1e-9], "Choose another step"),
        (["--fix", "rihgt=1"], "Did you mean 'right'?"),
        (["--fix", "right"], "OUTCOME=NUMBER"),
        (["--fix", "right=-1", "--fix", "wrong=1", "--fix", "ignored=5"], "out of order"),
        (["--write"], "name one with --pick"),
        (["--out", "thresholds.yaml"], "must end in .html"),
        (["--table", "table.csv", "--step", 0.1], "has its own rows"),
    ],
)
def test_bad_usage_says_what_to_do(cli, arguments, message):
    ran = cli("elicit", write_config(objective=None), *arguments)
    assert ran.status == 2 and message in ran.text


@pytest.mark.parametrize(
    ("arguments", "source"),
    [
        (["thresholds.yaml"], "thresholds.yaml"),
        (["thresholds.yaml"], "own.csv"),
        (["thresholds.yaml", "--data", "other.csv"], "other.csv"),
        (["thresholds.yaml", "--data", "other.csv"], "own.csv"),
        (["--table", "table.csv"], "table.csv"),
        (["thresholds.yaml", "--table", "table.csv"], "own.csv"),
    ],
)
def test_the_page_never_overwrites_an_input(cli, article, arguments, source):
    for name in ("own.csv", "other.csv"):
        shutil.copy(SUPPORT["path"], name)
    write_config(data={**SUPPORT, "path": "own.csv"}, objective=None)
    Path("page.html").symlink_to(source)
    before = Path(source).read_bytes()
    ran = cli("elicit", *arguments, "--out", "page.html")
    assert ran.status == 2 and "would overwrite" in ran.text and Path(source).read_bytes() == before


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(0, 60, 40, 0), (0.1, 60, 40, 0)], "nothing to choose"),
        ([(0, 60, 40, 0), (0.1, 55, 30, 15), (0.2, 50, 10, 4)], "row 3: right, wrong and ignored"),
        ([(0, 60, 40, 0), (0.1, 65, 10, 25)], "row 1 contradicts row 2"),
        ([(0, 60, 40, 0), (0.1, "many", 10, 25)], "row 2, right: a finite number"),
    ],
)
def test_a_faulty_table_is_refused_by_row(rows, message):
    with pytest.raises(tt.UserError, match=message):
        elicit(table=table(rows))


def test_a_config_without_labels_is_refused():
    with pytest.raises(tt.UserError, match="no labelled data"):
        elicit({"data": {"path": SUPPORT["path"], "score": "confidence"}})


def test_a_table_is_read_like_any_other_file(here):
    text = table(ARTICLE).to_csv(sep=";", decimal=",", index=False)
    Path("table.csv").write_text(text)
    assert elicit(table="table.csv", picks=0.08).rewards["wrong"] == -0.25
    table(ARTICLE).assign(Wrong=0).to_csv("table.csv", index=False)
    with pytest.raises(tt.UserError, match="two columns are named 'wrong'"):
        elicit(table="table.csv")


def test_never_acting_gets_no_rewards_where_none_make_it_best(cli):
    ran = cli("elicit", CONFIGS / "elicit.yaml", "--pick", 1)
    assert ran.status == 2 and "never acts" in ran.text and "Pick a row that can be best" in ran.text


@pytest.mark.parametrize(
    ("at_least", "cuts"), [({"precision": 0.5}, [0, 1, 2]), ({"precision": 0.5, "act_rate": 0.5}, [1, 2])]
)
def test_never_acting_is_a_choice_unless_a_constraint_forbids_it(at_least, cuts):
    """Precision is undefined without acting, which forbids nothing; a floor on the act rate does."""
    objective = compile_objective(Objective(rewards={"right": 1, "wrong": -1}, at_least=at_least), Data(label="label"))
    right_then_wrong = Tally(np.array([2.0, 1.0]), np.array([[0.0, 1], [1, 0], [0, 0]]))
    assert OutcomeCurve(right_then_wrong, objective, np.empty(0)).allowed.tolist() == cuts
