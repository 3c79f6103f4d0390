"""Release sequences, and which run each is judged against."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import threshold_tasks as tt
from tests.stores import GOOD, RESCALED, WORSE, assert_tags_agree, passed, scaled
from tests.support import BIN, ROOT, SUPPORT, add_versions, environment, write_config
from threshold_tasks.jobs.update import run
from threshold_tasks.tracking.runs import Runs


@pytest.fixture
def config(client):
    return write_config()


@pytest.fixture
def live(client, config):
    """Version 1 of three, passed and promoted."""
    add_versions(client, 3)
    return passed(config, model_version=1, promote=True)


def test_a_candidate_that_passes_but_is_not_promoted_leaves_the_live_policy(client, config, live):
    before = client.get_registered_model("bot").tags
    candidate = passed(config, RESCALED, 2)
    assert candidate.baseline_run_id == live.run_id
    assert "Version 2 is not live" in candidate.next_steps[0]
    assert client.get_registered_model("bot").tags == before
    assert tt.load_policy("models:/bot@champion") == assert_tags_agree(client) == live.policy
    assert assert_tags_agree(client, version="2") == candidate.policy != live.policy


def test_a_content_update_of_the_live_version_is_judged_against_it_not_the_newer_candidate(client, config, live):
    candidate = passed(config, RESCALED, 2)
    update = passed(config, scaled(0.5), "champion", "june")
    assert (update.baseline_run_id, update.model_version) == (live.run_id, "1")
    assert assert_tags_agree(client).thresholds == {"act": live.threshold / 2}
    assert assert_tags_agree(client, version="2") == candidate.policy


def test_when_the_alias_moves_back_so_do_the_policy_and_the_baseline(client, config, live):
    second = passed(config, RESCALED, 2, promote=True)
    assert assert_tags_agree(client) == second.policy
    client.set_registered_model_alias("bot", "champion", "1")
    assert tt.load_policy("models:/bot") == live.policy
    assert passed(config, RESCALED, 3).baseline_run_id == live.run_id
    assert assert_tags_agree(client) == live.policy
    assert client.get_registered_model("bot").tags["thresholds_version"] == "1"


def test_a_blocked_content_update_says_what_the_old_threshold_costs_and_how_to_approve(client, cli, live):
    config = write_config("my bot's.yaml")
    blocked = cli("run", config, "--data", WORSE, "--model-version", "champion", "--content-version", "july", "--json")
    rows = pd.read_csv(WORSE)
    kept = np.where(rows["correct"] == "yes", 1, -2)[rows["confidence"] >= live.threshold].sum() / len(rows)
    _, cost, _, command = blocked.json["next_steps"][:4]
    assert blocked.status == 1
    assert f"old threshold {live.threshold}" in cost
    assert f"reward per row {kept:.4g} against {blocked.json['value']:.4g} retuned" in cost
    assert assert_tags_agree(client) == live.policy
    assert client.get_registered_model("bot").tags["thresholds_last_verdict"] == "block"

    assert cli(*shlex.split(command.partition(": ")[2])[1:-1], "It is meant").status == 0
    assert assert_tags_agree(client).thresholds == blocked.json["thresholds"]


def test_a_blocked_candidate_is_not_promoted_and_has_no_policy(client, config, live):
    assert not run(config, WORSE, 2, promote=True).promoted
    assert assert_tags_agree(client) == live.policy
    assert client.get_model_version("bot", "2").tags == {"thresholds_last_verdict": "block"}


@pytest.mark.parametrize("version", [None, "9", "nightly", "-1", "1.0", "", "²"])
def test_a_run_must_name_a_version_that_exists(client, cli, config, version):
    add_versions(client, 1)
    ran = cli("run", config, *([] if version is None else ["--model-version", version]))
    assert (ran.status, client.get_experiment_by_name("bot")) == (2, None)
    assert "version" in ran.err


def test_a_baseline_is_named_by_version_alias_run_id_or_folder(client, cli, config, live):
    second = passed(config, RESCALED, 2, out="second")
    client.set_registered_model_alias("bot", "challenger", "2")
    for named in ("2", "challenger", "@challenger", second.run_id, "second"):
        assert passed(config, GOOD, 3, baseline=named, dry_run=True).baseline_run_id == second.run_id

    blocked = run(config, WORSE, 3, out="blocked")
    run(config, GOOD, 3, out="dry", dry_run=True)
    other = passed(write_config("other.yaml", name="other"), out="other")
    refused = ("3", "9", "nightly", blocked.run_id, "0" * 32, other.run_id, "blocked", "dry", "other", ".")
    for named in refused:
        ran = cli("run", config, "--model-version", 3, "--baseline", named)
        assert (ran.status, ran.err[:11]) == (2, "--baseline:"), named


def declining(step):
    """Each step turns 4 more confident, right rows wrong: 4 * 3 / 1500 = 0.008 a row, within chance."""
    frame = pd.read_csv(GOOD)
    chosen = frame[(frame["correct"] == "yes") & (frame["confidence"] > 0.8)].sample(frac=1, random_state=0).index
    right = (frame["correct"] == "yes") & ~frame.index.isin(chosen[: 4 * step])
    return frame.assign(intent="a", answer=np.where(right, "a", "b"), confidence=frame["confidence"] * (1 - step / 1e4))


DECLINING = {"score": "confidence", "expected": "intent", "predicted": "answer", "id": "id"}


def test_creep_is_caught_through_a_chain_of_folders_with_a_new_store_each_time(here, empty_store, monkeypatch):
    config, previous, first = write_config(data=DECLINING), None, None
    for step in range(12):
        shutil.copy(empty_store, here / f"{step}.db")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{step}.db")
        result = run(config, declining(step), baseline=previous, out=f"out{step}")
        previous, first = f"out{step}", first or result
        if result.verdict == "block":
            break
    assert step >= 2
    assert [check.name for check in result.checks if check.status == "fail"] == ["creep"]
    assert result.anchor_run_id == first.run_id


def test_an_anchor_from_a_folder_stays_known_to_the_store_that_took_it_in(here, client, empty_store, monkeypatch):
    config = write_config(data=DECLINING)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_store, here / 'other.db')}")
        first = passed(config, declining(0), out="first")
    passed(config, declining(1), baseline="first")
    shutil.rmtree("first")
    for _ in range(2):
        assert passed(config, declining(1)).anchor_run_id == first.run_id


@pytest.mark.slow
def test_an_anchor_that_was_purged_is_an_error_until_the_baseline_is_approved(client, cli, config):
    anchor, baseline = passed(config), passed(config)
    client.delete_run(anchor.run_id)
    subprocess.run(
        [BIN / "mlflow", "gc", "--backend-store-uri", client.tracking_uri],
        env=environment(MLFLOW_TRACKING_URI=client.tracking_uri),
        check=True,
    )
    ran = cli("run", config)
    assert (ran.status, "anchor for creep" in ran.err) == (3, True)
    assert cli("approve", config, baseline.run_id, "--reason", "old runs were purged").status == 0
    assert cli("run", config).status == 0


def test_a_dry_run_makes_no_store(here, cli):
    config = write_config()
    for command in (["run", "--dry-run"], ["run", "--dry-run", "--data", "absent.csv"], ["history"]):
        cli(*command, config)
    assert cli("run", config, "--dry-run", "--out", "out").status == 0
    assert {path.name for path in here.iterdir()} == {config, "out"}
    assert "dry run" in (here / "out" / "report.html").read_text()


def test_a_dry_run_is_judged_but_changes_nothing(client, config, live):
    before = Path("mlflow.db").read_bytes()
    assert run(config, WORSE, 2, dry_run=True).verdict == "block"
    assert not passed(config, RESCALED, 2, promote=True, dry_run=True, out="out").promoted
    assert Path("mlflow.db").read_bytes() == before


def test_out_holds_the_same_files_as_the_run(client, config, here):
    passed(config, out="out")
    result = passed(config, RESCALED, out="out")
    stored = Path(client.download_artifacts(result.run_id, ""))
    files = {file.name: file.read_bytes() for file in stored.iterdir()}
    assert files == {file.name: file.read_bytes() for file in (here / "out").iterdir() if file.is_file()}
    assert {"result.json", "policy.json", "config.json", "validation.json", "report.html", "outcomes.csv"} < set(files)
    assert list(pd.read_parquet(stored / "evaluation.parquet")) == ["score", "label", "id"]


def test_out_is_written_even_if_tagging_fails(client, cli, config, monkeypatch):
    def refuse(*_):
        raise OSError("the registry is read-only")

    monkeypatch.setattr(type(client), "set_model_version_tag", refuse)
    add_versions(client, 1)
    ran = cli("run", config, "--model-version", 1, "--out", "out")
    assert (ran.status, "read-only" in ran.err, "Traceback" in ran.err) == (3, True, False)
    assert client.get_run(tt.load_policy("out").run_id).info.status == "FINISHED"


def test_out_does_not_replace_files_that_are_not_a_runs(client, cli, config):
    Path("config.json").write_text("mine")
    ran = cli("run", config, "--out", ".")
    assert (ran.status, Path("config.json").read_text()) == (2, "mine")
    assert "config.json is not from an earlier run" in ran.err


def test_runs_of_other_kinds_are_never_a_baseline_and_move_no_tag(client, cli, config, here):
    first, runs = passed(config), Runs(client, "bot")
    watching = runs.start("monitor", {"thresholds_kind": "monitor"})
    runs.finish(watching, "drifted", {"thresholds_values": '{"act": "0.1"}'}, {}, {})
    assert run(config, WORSE).baseline_run_id == first.run_id
    assert assert_tags_agree(client) == first.policy
    assert cli("approve", config, watching, "--reason", "why not").status == 2


def test_a_threshold_that_is_infinite_is_in_tags_but_not_in_metrics(client):
    result = passed(write_config(objective={"rewards": {"right": 1, "wrong": 1, "ignored": 0}}))
    assert client.get_registered_model("bot").tags["threshold_act"] == "-Infinity"
    assert "threshold_act" not in client.get_run(result.run_id).data.metrics
    assert tt.load_policy("models:/bot").decide(-1e300) == "act"


def test_tags_of_actions_that_are_gone_are_removed(client, config):
    passed(config)
    actions = [{"name": "answer", "rewards": {"right": 1, "wrong": -2}}, {"name": "skip", "rewards": 0}]
    passed(write_config(objective={"actions": actions}))
    assert [key for key in client.get_registered_model("bot").tags if key.startswith("threshold_")] == [
        "threshold_answer"
    ]


def test_a_release_stored_in_format_1_still_serves_and_is_a_baseline(client):
    stored = ROOT / "tests" / "stored" / "format-1"
    config = write_config(name="support-bot", data={**SUPPORT, "segment": "topic"})
    rows = pd.read_csv(GOOD).head(300)
    result = passed(config, rows, baseline=stored)
    assert result.regression.paired and result.regression.drop == 0 and result.creep is not None
    assert tt.load_policy(stored / "policy.json").thresholds == result.thresholds
    assert run(config, pd.read_csv(WORSE).head(300), baseline=stored).verdict == "block"


def test_an_old_mlruns_folder_does_not_replace_the_default_store(client, config):
    Path("mlruns/0").mkdir(parents=True)
    Path("mlruns/0/meta.yaml").write_text("experiment_id: '0'\nname: Default\n")
    assert client.get_run(passed(config).run_id).info.status == "FINISHED"


def test_a_release_in_a_later_format_is_refused(client, cli, config):
    passed(config, out="out")
    file = Path("out/result.json")
    file.write_text(json.dumps({**json.loads(file.read_text()), "format": 3}))
    ran = cli("run", config, "--baseline", "out")
    assert (ran.status, "format 3, which needs a newer" in ran.err) == (2, True)
