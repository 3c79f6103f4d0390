"""A store, a folder, a learner and a wrapped model that were written in format 1 still work.

They and the expected values come from the release that wrote that format: see stored/format-1-store/write.py.
"""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import threshold_tasks as tt
from tests.support import ROOT
from threshold_tasks.jobs.audit import approve, history
from threshold_tasks.jobs.stream import load_learner

STORED = ROOT / "tests" / "stored" / "format-1-store"
EXPECTED = json.loads((STORED / "expected.json").read_text())
RUNS, SCORES = EXPECTED["runs"], EXPECTED["scores"]
RUN_IDS = {name: run["run_id"] for name, run in RUNS.items()}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    with tarfile.open(STORED / "store.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:
        database.executescript((folder / "mlflow.sql").read_text())
    return folder


@pytest.fixture(autouse=True)
def project(unpacked, here):
    """Work in a fresh copy. The model `bot` has versions 1 to 4, and 3 is live. `router` has no versions."""
    shutil.copytree(unpacked, here, dirs_exist_ok=True)


@pytest.fixture
def release(cli, here):
    """Register version 5 of `bot`, and run it on a copy of a file."""
    from mlflow import MlflowClient

    def run(file, *options):
        client = MlflowClient(f"sqlite:///{here / 'mlflow.db'}")
        trained = client.get_model_version("bot", "1").run_id
        client.create_model_version("bot", f"runs:/{trained}/model5", trained)
        shutil.copy(file, "eval.csv")
        return cli("run", "bot.yaml", "--model-version", 5, "--promote", "--json", *options)

    return run


def rescaled(file):
    """Another model's scores, which rank the rows as the file's do."""
    rows = pd.read_csv(file)
    rows.assign(confidence=rows["confidence"] / 2).to_csv("rescaled.csv", index=False)
    return "rescaled.csv"


def failed_checks(ran):
    return {check["name"] for check in ran.json["checks"] if check["status"] == "fail"}


def assert_holds(found, expected):
    """Everything in `expected` is in `found`, which may have gained fields since."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_holds(one, other)
    else:
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("source", EXPECTED["policies"])
def test_a_policy_has_the_same_thresholds_and_decisions(source):
    policy, expected = tt.load_policy(source), EXPECTED["policies"][source]
    assert (policy.run_id, policy.thresholds) == (expected["run_id"], expected["thresholds"])
    assert list(policy.decide(SCORES)) == expected["decisions"]
    assert list(policy.probability(SCORES)) == pytest.approx(expected["probabilities"])


def test_a_blocked_version_still_has_no_policy():
    with pytest.raises(tt.UserError):
        tt.load_policy("models:/bot/4")


def test_the_history_lists_every_run(cli):
    assert_holds(cli("history", "bot.yaml", "--json").json, EXPECTED["histories"]["bot"])
    printed = cli("history", "bot.yaml").text
    assert all(run["run_id"] in printed for run in EXPECTED["histories"]["bot"]["runs"])


@pytest.mark.parametrize("options", [(), ("--baseline", "release")], ids=["store", "folder"])
def test_stored_runs_are_the_baseline_and_the_anchor(release, options):
    ran = release(rescaled("v3.csv"), *options)
    assert ran.status == 0, ran.text
    assert (ran.json["baseline_run_id"], ran.json["anchor_run_id"]) == (RUN_IDS["live"], RUN_IDS["first"])
    assert (ran.json["regression"]["paired"], ran.json["regression"]["drop"]) == (True, 0)
    assert ran.json["creep"]["drop"] == pytest.approx(RUNS["first"]["value"] - RUNS["live"]["value"])
    assert tt.load_policy("models:/bot").thresholds == {"act": RUNS["live"]["thresholds"]["act"] / 2}


def test_the_live_version_run_again_shows_no_change(cli):
    ran = cli("run", "bot.yaml", "--data", "v3.csv", "--model-version", "champion", "--json")
    assert ran.status == 0, ran.text
    assert not any(ran.json["changes"].values())
    runs = {run.run_id: run for run in history("bot.yaml").runs}
    old, new = runs[RUN_IDS["live"]], runs[ran.json["run_id"]]
    assert (new.data_fingerprint, new.config_fingerprint) == (old.data_fingerprint, old.config_fingerprint)


def test_a_worse_model_is_blocked(release):
    ran = release(rescaled("v4.csv"))
    assert ran.status == 1, ran.text
    assert "regression" in failed_checks(ran)
    assert tt.load_policy("models:/bot").run_id == RUN_IDS["live"]


@pytest.mark.parametrize("file", ["v3.csv", "v1.csv"], ids=["live", "earlier"])
def test_a_new_version_on_an_old_versions_file_is_blocked(release, file):
    ran = release(file)
    assert ran.status == 1, ran.text
    assert failed_checks(ran) == {"same_scores"}


@pytest.mark.parametrize(("name", "version"), [("blocked", "4"), ("first", "1"), ("approval", "2")])
def test_an_old_run_can_be_approved_or_rolled_back_to(cli, name, version):
    ran = cli("approve", "bot.yaml", RUN_IDS[name], "--reason", "Agreed", "--promote", "--out", "approved", "--json")
    assert ran.status == 0, ran.text
    policy = tt.load_policy("models:/bot@champion")
    assert (policy.model_version, policy.thresholds) == (version, RUNS[name]["thresholds"])
    assert policy == tt.load_policy("approved")

    again = cli("run", "bot.yaml", "--data", f"v{version}.csv", "--model-version", version, "--json")
    assert (again.status, again.json["baseline_run_id"]) == (0, policy.run_id)


def test_the_invalid_run_cannot_be_approved():
    [invalid] = [run for run in history("bot.yaml").runs if run.verdict == "invalid"]
    with pytest.raises(tt.UserError):
        approve("bot.yaml", invalid.run_id, "Agreed")


def test_a_run_with_an_alias_that_is_now_refused_still_opens(cli):
    refused = cli("run", "router.yaml")
    assert (refused.status, "latest" in refused.text) == (2, True)

    config = Path("router.yaml")
    config.write_text(config.read_text().replace("latest", "champion"))
    assert_holds(cli("history", config, "--json").json, EXPECTED["histories"]["router"])
    ran = cli("run", config, "--json")
    assert (ran.status, ran.json["baseline_run_id"]) == (0, RUN_IDS["router"])
    approval = approve(config, RUN_IDS["router"], "Roll back")
    policy = tt.load_policy("models:/router")
    assert (policy.run_id, policy.thresholds) == (approval.run_id, RUNS["router"]["thresholds"])


def test_the_monitor_compares_with_the_stored_run(cli):
    steady = cli("monitor", "bot.yaml", "--data", "v3.csv", "--json")
    fields = ("verdict", "baseline_run_id", "drift", "act_rate", "actions", "precision", "value")
    assert_holds(steady.json, {field: EXPECTED["monitor"][field] for field in fields})
    assert cli("monitor", "bot.yaml", "--data", rescaled("v3.csv"), "--json").json["verdict"] == "alarm"


def test_the_learner_decides_as_it_would_have():
    learner, expected = load_learner("bot.yaml"), EXPECTED["learner"]
    assert (learner.threshold, learner.rounds) == (expected["threshold"], expected["rounds"])
    assert [learner.decide(score) for score in SCORES] == expected["decisions"]


@pytest.mark.slow
def test_the_learner_counts_a_new_batch_but_not_the_stored_one(prefect_api):
    from threshold_tasks.flows import feed_stream

    assert not feed_stream("bot.yaml", "v3.csv").counted
    fed = feed_stream("bot.yaml", "v1.csv")
    assert (fed.counted, fed.batches, fed.rounds) == (True, 2, 2 * EXPECTED["learner"]["rounds"])


def test_the_wrapped_model_predicts_the_same():
    import mlflow

    predictions = mlflow.pyfunc.load_model("wrapped").predict(pd.DataFrame({"votes": range(11)}))
    assert_holds(predictions.to_dict("list"), EXPECTED["predictions"])
