import re
import textwrap
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest

import threshold_tasks as tt
from tests.support import REWARDS, SUPPORT, write_config
from threshold_tasks.elicitation import elicit

HEAD = f"""\
# The support bot.
name: "bot"  # As registered.
data:
  path: {SUPPORT["path"]}
  score: confidence
  label: correct
"""
TAIL = """
# Be strict.
gate: {max_drop: 0.5%}
"""
OBJECTIVES = {
    "none": "",
    "blank": "objective:  # To do.\n",
    "flow": "objective:\n  # A guess.\n  rewards: {right: 1, wrong: -9}  # From March.\n",
    "block": "objective:\n  rewards:\n    right: 1  # Good.\n    wrong: -9  # Bad.\n",
    "rule": "objective:\n  maximize: answer_f1  # For now.\n",
    "actions": "objective:\n  actions:\n    # First.\n    - name: act  # Boldly.\n"
    "      rewards: {right: 1, wrong: -9}\n    - {name: ignore, rewards: 0}  # Last.\n",
}


@pytest.mark.parametrize("objective", OBJECTIVES.values(), ids=OBJECTIVES)
def test_write_stores_rewards_that_select_the_row_and_keeps_the_rest(cli, objective):
    path = Path("bot.yaml")
    path.write_text(before := HEAD + objective + TAIL)
    for picks in (["--pick", 0.9], ["--pick", 0.6, "--pick", 0.8]):
        found = cli("elicit", path, *picks, "--write", "--json").json
    assert found["written"] and cli("tune", path, "--json").json["thresholds"] == found["agreed"]["thresholds"]
    origin = tt.load_config(path).objective.origin
    assert (origin.method, origin.picks, origin.source) == ("elicited", (0.6, 0.8), "support.csv")
    assert (datetime.now(UTC).date() - origin.written).days <= 1
    after = path.read_text()
    assert after.startswith(HEAD) and TAIL in after
    assert sorted(re.findall("#.*", after)) == sorted(re.findall("#.*", before))
    assert list(Path().iterdir()) == [path]


def test_a_comment_stays_beside_its_reward(here):
    (path := here / "bot.yaml").write_text(HEAD + OBJECTIVES["block"])
    found = elicit(path, 0.7, write=True)
    assert re.search(rf"wrong: {found.rewards['wrong']} +# Bad\.", path.read_text())


def test_actions_named_on_the_command_line_are_stored(cli):
    path = write_config()
    actions = ["--action", "answer", "--action", "offer:in_top_3", "--action", "ignore"]
    row = cli("elicit", path, *actions, "--json").json["table"][8]
    assert cli("elicit", path, *actions, "--pick", row["pick"], "--write").status == 0
    assert cli("tune", path, "--json").json["thresholds"] == row["thresholds"]
    assert cli("elicit", path, "--pick", row["pick"], "--json").json["rewards"] == row["rewards"]


def test_a_link_its_permissions_and_its_line_endings_survive(here):
    (real := here / "real.yaml").write_bytes(HEAD.replace("\n", "\r\n").encode())
    real.chmod(0o640)
    (link := here / "link.yaml").symlink_to(real)
    elicit(link, 0.7, write=True)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert b"rewards" in real.read_bytes() and real.read_bytes().count(b"\n") == real.read_bytes().count(b"\r\n")


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ({**REWARDS, "boost": {"amount": 0.5, "until": "2999-01-01"}}, "With objective.boost"),
        ({**REWARDS, "at_most": {"act_rate": 0.2}}, "Pick a row that can be best"),
        ({**REWARDS, "at_least": {"precision": 0.88}, "confidence": 0.9999}, "With objective.confidence"),
        ({"rewards": {"right": "2 * confidence_2", "wrong": -1}}, "formulas"),
    ],
)
def test_write_refuses_rewards_that_would_select_another_row(cli, objective, message):
    path = Path(write_config(objective=objective))
    before = path.read_bytes()
    ran = cli("elicit", path, "--pick", 0.7, "--write")
    assert (ran.status, path.read_bytes()) == (2, before) and message in ran.text


def test_a_lapsed_boost_and_a_constraint_that_holds_are_kept(here):
    kept = {"boost": {"amount": 0.5, "until": "2001-01-01"}, "at_most": {"act_rate": 0.6}}
    path = write_config(objective={**REWARDS, **kept})
    found = elicit(path, 0.7, write=True)
    objective = tt.load_config(path).objective
    assert objective.boost.amount == 0.5 and objective.at_most == {"act_rate": 0.6}
    assert tt.tune_config(path).threshold == found.agreed.threshold


@pytest.mark.parametrize("estimator", ["smoothed", "fold_mean"])
def test_another_estimator_lands_on_the_row_that_was_stored(here, estimator):
    path = write_config(data={**SUPPORT, "fold": "fold"}, objective={**REWARDS, "estimator": estimator})
    offered = elicit(path).table[5]
    for pick in (0.7, offered.pick):
        agreed = elicit(path, pick, write=True).agreed
        metrics = tt.tune_config(path).metrics
        assert (metrics["tp"], metrics["fp"]) == pytest.approx((agreed.right, agreed.wrong))
        assert agreed.threshold == pytest.approx(float(pick), abs=0.01)
    assert agreed == offered


def test_a_tables_rewards_are_stored_only_if_consistent(here):
    rows = {"threshold": [0, 0.04, 0.12], "right": [62, 60, 56], "wrong": [38, 32, 14], "ignored": [0, 8, 30]}
    path = write_config(objective=None)
    with pytest.raises(tt.UserError, match="is unchanged"):
        elicit(path, 0.04, table=pd.DataFrame(rows), write=True)
    elicit(path, 0.12, table=pd.DataFrame(rows), write=True)
    assert tt.load_config(path).objective.rewards == {"right": 1, "wrong": -0.5, "ignored": 0}
    with pytest.raises(tt.UserError, match="a table cannot show"):
        elicit(write_config(objective={**REWARDS, "at_most": {"act_rate": 0.2}}), 0.12, table=pd.DataFrame(rows))


def test_rewards_shared_through_a_yaml_anchor_are_not_stored_wrongly(here):
    shared = "{name: a, rewards: &same {right: 1, wrong: -1}}, {name: b, rewards: *same}, {name: c, rewards: 0}"
    (path := here / "bot.yaml").write_text(before := f"{HEAD}objective:\n  actions: [{shared}]\n")
    with pytest.raises(tt.UserError, match="anchors"):
        elicit(path, [(0.87504, 0.57296)], write=True)
    assert path.read_text() == before


SAVED = {
    "utf-16": lambda text: text.encode("utf-16"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "closed": lambda text: f"---\n{text}...\n".encode(),
    "indented": lambda text: textwrap.indent(text, "  ").encode(),
    "old mac line ends": lambda text: text.replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("objective", ["none", "block"])
@pytest.mark.parametrize("kind", SAVED)
def test_a_config_keeps_the_form_that_it_was_saved_in(here, kind, objective):
    (plain := here / "plain.yaml").write_text(text := HEAD + OBJECTIVES[objective])
    (path := here / "bot.yaml").write_bytes(SAVED[kind](text))
    for config in (plain, path):
        elicit(config, 0.7, write=True)
    assert path.read_bytes() == SAVED[kind](plain.read_text())


def test_a_config_that_cannot_be_edited_gets_lines_to_paste(here):
    objective = "objective:\n  rewards: {right: &one 1, wrong: -2}\ngate: {max_row_loss: *one}\n"
    (path := here / "bot.yaml").write_text(HEAD + objective)
    with pytest.raises(tt.UserError, match="cannot be edited") as refusal:
        elicit(path, 0.7, write=True)
    assert "unfinished" not in str(refusal.value) and path.read_text() == HEAD + objective
    path.write_text(HEAD + "objective:\n" + str(refusal.value).partition("\n")[2])
    assert tt.load_config(path).objective.rewards == elicit(path, 0.7).rewards
