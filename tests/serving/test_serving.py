"""Loading a policy, applying it to files, and serving it with its model."""

import csv
import gzip
import io
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import httpx
import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mlflow.models import infer_signature
from sklearn.linear_model import LogisticRegression

import threshold_tasks as tt
from tests.stores import RESCALED, WORSE, passed
from tests.support import add_versions, free_port, serving, write_config
from threshold_tasks.jobs.update import run
from threshold_tasks.policy import Calibration
from threshold_tasks.serving.pyfunc import save_model

POLICY = tt.Policy(name="bot", actions=("act", "ignore"), thresholds={"act": 0.5})


@pytest.fixture
def policy_file(here):
    def write(**changes):
        Path("policy.json").write_text(replace(POLICY, **changes).to_json())
        return "policy.json"

    return write


def test_the_bare_model_follows_the_live_alias_or_refuses(client):
    config = write_config(gate={"alias": "live"})
    unversioned = passed(config)
    assert tt.load_policy("models:/bot") == unversioned.policy
    client.create_model_version("bot", "model")
    first = passed(config, RESCALED, 1)
    with pytest.raises(tt.UserError, match="no version has the live alias @live"):
        tt.load_policy("models:/bot")
    client.set_registered_model_alias("bot", "live", "1")
    for address in ("bot", "bot/1", "bot@live"):
        assert tt.load_policy(f"models:/{address}") == first.policy


def test_what_has_no_accepted_run_is_refused(client):
    config = write_config()
    add_versions(client, 3)
    passed(config, model_version=1, promote=True)
    blocked = run(config, WORSE, 2, out="blocked")
    client.set_model_version_tag("bot", "3", "threshold_act", "0.5")
    client.set_registered_model_alias("bot", "champion", "3")
    refusals = {
        "models:/bot/2": "version 2 has no accepted run",
        "models:/bot": "version 3 has no accepted run",
        "models:/bot/9": "no version or alias '9'",
        "models:/bot@nightly": "no version or alias '@nightly'",
        "models:/robot/1": "no model 'robot'",
        "models:/": "no model ''",
        "blocked/policy.json": "its run was blocked",
        "blocked/result.json": "not a policy",
        "bot": "No such file",
    }
    for address, message in refusals.items():
        with pytest.raises(tt.UserError, match=message):
            tt.load_policy(address)
    client.set_model_version_tag("bot", "2", "thresholds_run_id", blocked.run_id)
    with pytest.raises(tt.ServiceError, match="names no accepted run"):
        tt.load_policy("models:/bot/2")


def test_apply_keeps_every_cell_of_a_csv(cli, policy_file):
    rows = [
        ["id", "Score", "note", "note", ""],
        ["007", "0.50", "NA", 'a "b", c', "1e3"],
        ["12345678901234567890", ".49999999999999994", "", "=1+1", " é\nè\r "],
    ]
    with Path("in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    ran = cli("apply", policy_file(), "in.csv")
    actions = ["action", "act", "ignore"]
    assert list(csv.reader(io.StringIO(ran.out, newline=""))) == [
        [*row, a] for row, a in zip(rows, actions, strict=True)
    ]
    assert ran.err == "Added action to 2 rows: act 1, ignore 1.\n"


def test_apply_keeps_the_text_of_json_lines(cli, policy_file):
    lines = ['{"score": 0.70, "n": 9007199254740993, "at": "2027-01-01"', '{"score":1e-1,"tags":[{"é":null}]']
    Path("in.jsonl").write_text("}\n\n".join(lines) + "}\n", encoding="utf-8")
    assert cli("apply", policy_file(), "in.jsonl", "--out", "out.jsonl", "--json").json["counts"] == {
        "act": 1,
        "ignore": 1,
    }
    written = Path("out.jsonl").read_text(encoding="utf-8")
    assert written == f'{lines[0]}, "action": "act"}}\n\n{lines[1]}, "action": "ignore"}}\n'


def test_apply_keeps_the_types_of_parquet(cli, policy_file):
    table = pa.table(
        {"score": pa.array([0.5, 0.2], pa.float32()), "n": [2**53 + 1, None], "due": [Decimal("1.10"), None]}
    )
    pq.write_table(table, "in.parquet")
    assert cli("apply", policy_file(), "in.parquet", "--out", "out.parquet").status == 0
    assert pq.read_table("out.parquet") == table.append_column("action", [["act", "ignore"]])


def test_apply_reads_a_packed_list_of_records_and_a_partitioned_folder(cli, policy_file):
    Path("in.gz").write_bytes(gzip.compress(b'[{"score": 0.5, "note": "}{"},\n {"score": 0}]'))
    written = cli("apply", policy_file(), "in.gz").out
    assert written == '[{"score": 0.5, "note": "}{", "action": "act"},\n {"score": 0, "action": "ignore"}]'
    pq.write_to_dataset(pa.table({"score": [0.9, 0.1], "day": ["b", "a"]}), "parts", ["day"])
    assert cli("apply", "policy.json", "parts", "--out", "out.parquet").status == 0
    assert pq.read_table("out.parquet").to_pydict() == {
        "score": [0.1, 0.9],
        "day": ["a", "b"],
        "action": ["ignore", "act"],
    }


def test_apply_uses_the_formula_segments_and_calibration_and_replaces_no_column(cli, policy_file):
    calibration = Calibration(scores=(0.5, 0.0), probabilities=(0.9, 0.2), credibility=0.5, intervals=())
    policy = policy_file(score="a - b", segment="topic", segments={"easy": {"act": 0.25}}, calibration=calibration)
    Path("in.csv").write_text("a,b,topic,action\n1,0.25,hard,x\n1,0.75,hard,y\n1,0.75,easy,z\n")
    assert cli("apply", policy, "in.csv", "--json").json["decisions"] == {
        "thresholds_action": ["act", "ignore", "act"],
        "probability": [0.9, 0.2, 0.2],
    }


@pytest.mark.parametrize(
    ("text", "out", "message"),
    [
        ("id,score\n1,0.5\n2,\n", "out.csv", "in 1 row (first: row 3)"),
        ("id,confidence\n1,0.5\n", "out.csv", "'score'"),
        ("id,score\n1,0.5\n", "in.csv", "would overwrite the input"),
        ("id,score\n1,0.5\n", "out.xlsx", "ends in .csv"),
        ("id,score\n1,0.5\n", "absent/out.csv", "cannot write"),
    ],
)
def test_apply_refuses_and_writes_nothing(cli, here, policy_file, text, out, message):
    Path("in.csv").write_text(text)
    ran = cli("apply", policy_file(), "in.csv", "--out", out)
    assert (ran.status, message in ran.err) == (2, True), ran.err
    assert ({path.name for path in here.iterdir()}, Path("in.csv").read_text()) == ({"in.csv", "policy.json"}, text)


@pytest.fixture
def classifier(here):
    """A model, rows that it has scored, and a function that saves it."""
    random = np.random.default_rng(0)
    inputs = pd.DataFrame(random.normal(size=(600, 2)), columns=["x", "y"])
    labels = (inputs["x"] + random.normal(size=600) > 0).astype(int)
    model = LogisticRegression().fit(inputs, labels)

    def save(path, predict="predict_proba"):
        signature = infer_signature(inputs, getattr(model, predict)(inputs))
        mlflow.sklearn.save_model(
            model, path, pyfunc_predict_fn=predict, signature=signature, pip_requirements=["scikit-learn"]
        )
        return str(here / path)

    topics = np.where(inputs["y"] > 0, "a", "b")
    return inputs.assign(topic=topics, score=model.predict_proba(inputs)[:, 1], label=labels), save


@pytest.mark.slow
def test_a_wrapped_model_gives_the_same_decisions_under_mlflow_models_serve(here, client, classifier, monkeypatch):
    rows, save = classifier
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    client.create_registered_model("bot")
    client.create_model_version("bot", save("scorer"))
    policy = passed(write_config(data={"label": "label"}), rows, 1, promote=True).policy
    save_model("wrapped", "models:/bot@champion", score=1)
    port = free_port()
    command = ["mlflow", "models", "serve", "-m", here / "wrapped", "--env-manager", "local", "-p", port]
    # The server needs no store: it is pointed at one that does not exist.
    with serving(command, f"http://127.0.0.1:{port}/ping", here, MLFLOW_TRACKING_URI="sqlite:///absent.db"):
        request = {"dataframe_split": rows[["x", "y"]].to_dict("split")}
        reply = httpx.post(f"http://127.0.0.1:{port}/invocations", json=request, timeout=60)
    served = pd.DataFrame(reply.json()["predictions"])
    assert served["action"].tolist() == np.where(rows["score"] >= policy.thresholds["act"], "act", "ignore").tolist()
    assert policy.thresholds["act"] in served["score"].tolist()  # The row at the threshold survives JSON.


def test_a_wrapped_model_takes_the_segment_from_its_input(classifier):
    rows, save = classifier
    save_model(
        "wrapped",
        save("scorer"),
        replace(POLICY, segment="topic", segments={"a": {"act": 0.9}}),
        "max",
    )
    confidence = np.maximum(rows["score"], 1 - rows["score"])
    expected = np.where((rows["topic"] == "b") | (confidence >= 0.9), "act", "ignore")
    assert (
        mlflow.pyfunc.load_model("wrapped").predict(rows[["x", "y", "topic"]])["action"].tolist() == expected.tolist()
    )


@pytest.mark.parametrize("predict", ["predict", "predict_proba"])
def test_a_wrapped_model_does_not_guess_which_output_is_the_score(classifier, predict):
    _, save = classifier
    with pytest.raises(tt.UserError, match="2 numbers a row"):
        save_model("wrapped", save("scorer", predict), POLICY)
    assert not Path("wrapped").exists()


def test_a_request_that_says_total_is_no_totals_row(cli, policy_file):
    Path("live.csv").write_text("text,score\ntotal,0.9\n")
    ran = cli("apply", policy_file(), "live.csv")
    assert ran.status == 0 and "total,0.9,act" in ran.out and "to 1 row:" in ran.err


def test_an_out_path_below_a_file_is_refused(cli, policy_file):
    Path("live.csv").write_text("score\n0.9\n")
    ran = cli("apply", policy_file(), "live.csv", "--out", "policy.json/x.csv")
    assert ran.status == 2 and "cannot write policy.json/x.csv" in ran.text


def test_a_reader_that_leaves_early_is_not_reported_as_a_block(policy_file):
    Path("live.csv").write_text("score\n" + "0.9\n" * 100_000)
    command = [sys.executable, "-m", "threshold_tasks", "apply", policy_file(), "live.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
