"""The history, approvals and the report."""

import re
import subprocess
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import threshold_tasks as tt
from tests.stores import GOOD, RESCALED, WORSE, assert_tags_agree, mlflow_server, passed
from tests.support import SUPPORT, add_versions, write_config
from threshold_tasks.history import Entry
from threshold_tasks.jobs.audit import approve, history
from threshold_tasks.jobs.update import run
from threshold_tasks.reports import page
from threshold_tasks.tracking import runs


@pytest.fixture
def config(client):
    return write_config(data={**SUPPORT, "segment": "topic"})


def test_history_lists_every_run_with_who_when_commit_and_fingerprints(client, cli, config, monkeypatch):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.run(["git", *identity, *words], check=True, capture_output=True, text=True).stdout.strip()

    git("init")
    git("commit", "--allow-empty", "-m", "Start")
    monkeypatch.setenv("GITHUB_ACTOR", "release-job")
    monkeypatch.setattr(runs, "_PAGE", 2)
    started = datetime.now(UTC).replace(microsecond=0)
    pd.read_csv(GOOD).sample(frac=1, random_state=0).assign(extra=1).to_parquet("shuffled.parquet")
    passed(config)
    passed(config, "shuffled.parquet")
    client.delete_run(run(config, WORSE).run_id)
    cli("run", config, "--data", "absent.csv")
    live = passed(write_config(data={**SUPPORT, "segment": "topic"}, gate={"max_drop": 0.02}))
    client.create_run(client.get_experiment_by_name("bot").experiment_id, run_name="somebody's training run")

    listed = cli("history", config, "--json").json
    found = pd.DataFrame(listed["runs"])
    assert found["verdict"].tolist() == ["pass", "pass", "block", "invalid", "pass"]
    assert found["deleted"].tolist() == [False, False, True, False, False]
    assert (set(found["who"]), set(found["commit"])) == ({"release-job"}, {git("rev-parse", "HEAD")})
    assert pd.to_datetime(found["time"]).between(started, datetime.now(UTC)).all()
    assert pd.factorize(found["data_fingerprint"])[0].tolist() == [0, 0, 1, -1, 0]
    assert pd.factorize(found["config_fingerprint"])[0].tolist() == [0, 0, 0, 0, 1]
    assert "regression" in found["failed_checks"][2]
    assert (listed["live_run_id"], found["thresholds"][4]) == (live.run_id, live.thresholds)
    assert f"<- live run {live.run_id} by release-job" in cli("history", config).text


def test_approving_a_block_adds_a_run_that_serves_and_is_the_baseline_and_the_anchor(client, cli, config):
    passed(config)
    blocked = run(config, WORSE)
    before = history(config).runs
    ran = cli(
        "approve", config, blocked.run_id, "--reason", "cheaper model\n\x1b[2Jforged line", "--out", "out", "--json"
    )
    approval = ran.json["run_id"]
    *earlier, last = history(config).runs
    assert (ran.status, tuple(earlier)) == (0, before)
    assert (last.run_id, last.approved_run_id, last.data_fingerprint) == (
        approval,
        blocked.run_id,
        before[1].data_fingerprint,
    )
    assert f"approves {blocked.run_id}: cheaper model  [2Jforged line\n" in cli("history", config).out
    assert assert_tags_agree(client) == tt.load_policy("out") == replace(blocked.policy, run_id=approval)
    assert all(text in Path("out/report.html").read_text() for text in ("APPROVED", "cheaper model", "Outcomes by"))
    for baseline in ("out", None, None):
        assert passed(config, WORSE, baseline=baseline).anchor_run_id == approval


def test_approving_an_earlier_run_rolls_back(client, config):
    first = passed(config)
    passed(config, RESCALED)
    approval = approve(config, first.run_id, "roll back")
    assert assert_tags_agree(client).thresholds == first.thresholds
    assert passed(config).baseline_run_id == approval.run_id


def test_an_approval_goes_live_only_with_promote(client, config):
    add_versions(client, 2)
    live = passed(config, GOOD, 1, promote=True)
    blocked = run(config, WORSE, 2, promote=True)
    assert approve(config, blocked.run_id, "agreed").policy == assert_tags_agree(client, version="2")
    assert assert_tags_agree(client) == live.policy
    assert approve(config, blocked.run_id, "agreed", promote=True).policy == assert_tags_agree(client)
    assert approve(config, live.run_id, "roll back", promote=True).policy == assert_tags_agree(client)


def test_what_cannot_be_approved_is_refused_and_adds_nothing(client, cli, config):
    first = passed(config).run_id
    other = passed(write_config("other.yaml", name="other")).run_id
    cli("run", config, "--data", "absent.csv")
    before = history(config)
    for words, message in (
        ([first, "--reason", " "], "say why"),
        ([first, "--reason", "why"], "in your own words"),
        ([first, "--reason", "x" * 2001], "say why"),
        ([first, "--reason", "x", "--promote"], "names no model version"),
        ([other, "--reason", "x"], "id of a run of 'bot'"),
        (["' or 1", "--reason", "x"], "id of a run of 'bot'"),
        ([before.runs[-1].run_id, "--reason", "x"], "invalid"),
    ):
        ran = cli("approve", config, *words)
        assert (ran.status, message in ran.err) == (2, True), ran.err
    assert history(config) == before


def test_the_report_shows_the_comparison_and_fetches_and_runs_nothing(here, config, browser):
    odd = "<img src=x onerror=alert(1)> é"
    first = passed(config, pd.read_csv(GOOD).replace("billing", odd).head(1400))
    blocked = run(config, pd.read_csv(WORSE).replace("billing", odd), content_version=odd, out="out")
    tab, requests = browser.new_page(viewport={"width": 390, "height": 800}), []
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(address := (here / "out" / "report.html").as_uri())
    assert (requests, tab.locator("script, img").count()) == ([address], 0)
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    assert tab.locator("header").inner_text().startswith(f"BLOCKED\nbot, content {odd}")
    assert tab.locator("#checks tr").count() == len(blocked.checks)
    assert odd in tab.locator("#segments").inner_text()
    assert tab.locator("#new-rows td").all_inner_texts()[:2] == ["not in the baseline", "100"]
    assert tab.locator("#history .badge").all_inner_texts() == ["blocked", "passed"]
    for title in ("Outcomes by threshold", "Value: reward per row", "Scores: share", "Probability of being"):
        drawn = tab.locator("svg", has_text=title).text_content()
        assert f"old {first.threshold}" in drawn and f"act {blocked.threshold}" in drawn
    assert tab.locator("svg", has_text="Scores: share").locator("polygon").count() == 2
    assert tab.locator("svg", has_text="Chance of being right").count() == 1


def test_constant_scores_have_a_report(here):
    passed(
        write_config(),
        pd.read_csv(GOOD).assign(confidence=0.5, correct=["yes"] * 1400 + ["no"] * 100),
        dry_run=True,
        out="out",
    )
    assert "Scores: share of rows" in Path("out/report.html").read_text()


def test_the_report_stays_under_2_mb_with_10000_segments_and_a_long_history(here):
    random = np.random.default_rng(0)
    score = random.random(30_000)
    topics = [f"{'<&>' * 100}{index % 10_000}" for index in range(len(score))]
    rows = pd.DataFrame({"score": score, "label": random.random(len(score)) < score, "topic": topics})
    result = passed(write_config(data={"label": "label", "segment": "topic"}), rows, dry_run=True)
    entry = Entry(run_id="0" * 32, verdict="pass", time=datetime.now(UTC), thresholds={"act": 0.5}, reason="&" * 2000)
    text = page.render(result, entry, [entry] * 5000)
    assert len(text.encode()) < 2_000_000
    assert "200 of 10,000" in text


@pytest.mark.slow
def test_mlflows_ui_shows_the_report_table_metrics_and_tags(here, client, config, browser, monkeypatch):
    with mlflow_server(client.tracking_uri, here) as server:
        first = passed(config, content_version="june")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
        link = run(config, WORSE, content_version="july").next_steps[-1].split()[-1]
        tab = browser.new_page(viewport={"width": 1800, "height": 1000})
        tab.set_default_timeout(90_000)
        tab.route(lambda url: url.startswith("http") and not url.startswith(server), lambda route: route.abort())
        tab.goto(link)
        tab.frame_locator("iframe").get_by_text("BLOCKED", exact=True).wait_for()
        tab.get_by_text("outcome_table.json").click()
        tab.get_by_role("columnheader", name="ignored").wait_for()
        tab.goto(f"{server}/#/experiments/1/runs?compareRunsMode=CHART")
        tab.get_by_role("heading", name="live_threshold_act").wait_for()
        tab.get_by_role("link", name="content june (live)").wait_for()
        tab.goto(f"{server}/#/models/bot")
        tab.get_by_role("row", name=f"threshold_act {first.threshold}").wait_for()


def test_a_rollback_is_compared_with_what_it_replaces_and_history_says_what_was_live_when(client, cli, config):
    def moment():
        time.sleep(0.005)
        return datetime.now(UTC)

    add_versions(client, 3)
    times = [moment()]
    first = passed(config, GOOD, 1, promote=True)
    aside = passed(config, RESCALED, 2)
    blocked = run(config, WORSE, 3, promote=True)
    times.append(moment())
    override = approve(config, blocked.run_id, "Cheaper", promote=True)
    times.append(moment())
    back = approve(config, first.run_id, "Complaints", promote=True, out="out")
    times.append(moment())

    assert (back.event, back.baseline_run_id, back.baseline_model_version) == ("rollback", override.run_id, "3")
    assert (back.regression.old, back.regression.new) == (blocked.value, first.value)
    assert (
        "ROLLED BACK" in Path("out/report.html").read_text() and "first run," not in Path("out/report.html").read_text()
    )
    found = history(config)
    assert [entry.outcome for entry in found.runs] == ["promoted", "passed", "blocked", "approved", "rolled back"]
    assert all(entry.why for entry in found.runs)
    assert [found.at(at).run and found.at(at).run.run_id for at in times] == [
        None,
        first.run_id,
        override.run_id,
        back.run_id,
    ]
    assert aside.run_id not in [period.run_id for period in found.live]
    told = cli("history", config, "--at", times[2].isoformat()).text
    assert "served version 3" in told and f"{found.runs[3].who} approved it: Cheaper" in told
    assert cli("history", config, "--at", "last week").status == 2

    # In MLflow, only the live run is marked, and its metrics have a step for each release.
    listed = client.search_runs([client.get_experiment_by_name("bot").experiment_id])
    assert [run.info.run_id for run in listed if run.info.run_name.endswith("(live)")] == [back.run_id]
    line = sorted(client.get_metric_history(back.run_id, "live_threshold_act"), key=lambda point: point.step)
    assert [point.value for point in line] == [first.threshold, blocked.threshold, first.threshold]

    # An alias that is moved by hand leaves no record, so the time between two sightings is in doubt.
    client.set_registered_model_alias("bot", "champion", "2")
    between = moment()
    run(config, WORSE, 3)
    doubtful = history(config).at(between)
    assert (doubtful.certain, doubtful.run.run_id, doubtful.or_else.run_id) == (False, back.run_id, aside.run_id)
    assert history(config).at(times[2]).certain and "No run put it live" in cli("history", config, "--at", "now").text


def test_a_report_lists_invalid_and_deleted_runs_and_an_invalid_run_says_why(client, cli, config):
    passed(config)
    client.delete_run(run(config, WORSE).run_id)
    cli("run", config, "--data", "absent.csv")
    passed(config, out="out")
    assert re.findall(r">(passed|blocked|invalid|deleted)<", Path("out/report.html").read_text()) == [
        "passed",
        "invalid",
        "blocked",
        "deleted",
        "passed",
    ]
    assert "No such file" in client.get_run(history(config).runs[2].run_id).data.tags["mlflow.note.content"]


def test_history_says_when_the_alias_is_on_a_version_that_serves_nothing(client, cli, config):
    add_versions(client, 2)
    passed(config, model_version=1, promote=True)
    client.set_registered_model_alias("bot", "champion", "2")
    for options in ([], ["--at", "now"]):
        assert "now on version 2, which has no accepted run" in cli("history", config, *options).text
    assert "still to come" in cli("history", config, "--at", "2999-01-01").text


def test_an_approval_keeps_the_rows_that_got_worse(client, config):
    passed(config)
    blocked = run(config, WORSE, out="out")
    evidence = Path("out/worse_rows.csv").read_bytes()
    approve(config, blocked.run_id, "It is meant", out="out")
    assert Path("out/worse_rows.csv").read_bytes() == evidence


def test_rows_that_were_cut_out_are_named_as_the_cause_of_a_block_and_of_a_move(config):
    rows, rescaled = pd.read_csv(GOOD), pd.read_csv(GOOD).eval("confidence = confidence * 0.999")
    found = tt.compare(rows, rescaled[(rows["correct"] == "yes") | (rows.index % 4 == 0)], config)
    assert "unlike those kept" in found.explanation and found.worse_rows is None
    assert found.threshold_move.cause == "data" and not any("by chance" in check.message for check in found.checks)
