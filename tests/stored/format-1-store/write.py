"""Write store.tar.xz and expected.json with the code of commit bd0dcfc, which stores format 1.

The two files stand for what users have on disk, so never write them again to make a test pass. To repeat how
they were made, run this from the repository's root:

    git worktree add ../format-1 bd0dcfc
    PYTHONPATH=../format-1 .venv/bin/python tests/stored/format-1-store/write.py

The archive holds a project's folder as if it had been at /srv/thresholds: two configs, the evaluation sets,
the sqlite store as a SQL dump, mlruns/, an --out folder and a wrapped model. expected.json holds what that
commit answered about them.
"""

import io
import json
import os
import sqlite3
import tarfile
import tempfile
from contextlib import chdir, closing, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

import threshold_tasks as tt
from threshold_tasks.cli.app import ENVIRONMENT, invoke

HERE = Path(__file__).resolve().parent
NEUTRAL_PATH = b"/srv/thresholds"
ROWS = 400
SCORES = np.linspace(0, 1, 41).tolist()

BOT = """\
name: bot
data: {path: eval.csv, score: confidence, label: correct, id: id, segment: topic}
objective:
  rewards: {right: 1, wrong: -2, ignored: 0}
"""
ROUTER = """\
name: router
data: {path: v1.csv, score: confidence, label: correct, id: id}
objective:
  actions:
    - {name: answer, rewards: {right: 1, wrong: -3}}
    - {name: hedge, rewards: {right: 0.6, wrong: -0.6}}
    - {name: ignore, rewards: 0}
gate: {alias: latest}
"""
# Saved as source, so that no pickle ties it to a version of Python or scikit-learn.
SCORER = """\
import mlflow


class Scorer(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        return model_input["votes"].to_numpy() / 10


mlflow.models.set_model(Scorer())
"""


def thresholds(*arguments, status=0):
    with redirect_stdout(io.StringIO()) as output:
        found = invoke([*map(str, arguments), "--json"])
    assert found == status, output.getvalue()
    return json.loads(output.getvalue())


def write_evaluation_sets():
    """Version 3 is a little worse than version 1. Versions 2 and 4 are much worse."""
    random = np.random.default_rng(0)
    chance = random.random(ROWS)
    rows = pd.DataFrame({"id": range(ROWS), "topic": random.choice(["billing", "returns"], ROWS)})
    rows["correct"] = (random.random(ROWS) < chance).astype(int)
    for version, noise in {1: 0, 2: 0.8, 3: 0.04, 4: 0.8}.items():
        scores = (chance + noise * random.random(ROWS)) / (1 + noise)
        rows.assign(confidence=scores.round(5)).to_csv(f"v{version}.csv", index=False)
    rows.assign(confidence=chance.round(5)).head(5).to_csv("too_few.csv", index=False)


def write_runs():
    from mlflow import MlflowClient
    from threshold_tasks.adapters.connection import Connection

    from threshold_tasks.jobs import stream

    Path("bot.yaml").write_text(BOT)
    Path("router.yaml").write_text(ROUTER)
    runs = {"router": thresholds("run", "router.yaml")}

    client = MlflowClient(Connection().uri)
    trained = client.create_run("0").info.run_id
    client.create_registered_model("bot")
    for version in range(1, 5):
        client.create_model_version("bot", f"runs:/{trained}/model{version}", trained)

    def run(version, *options, status=0):
        Path("eval.csv").write_bytes(Path(f"v{version}.csv").read_bytes())
        arguments = ["--data", "eval.csv", "--model-version", version, "--promote", *options]
        return thresholds("run", "bot.yaml", *arguments, status=status)

    runs["first"] = run(1)
    runs["overridden"] = run(2, status=1)
    runs["approval"] = thresholds("approve", "bot.yaml", runs["overridden"]["run_id"], "--reason", "It is cheaper")
    runs["live"] = run(3, "--out", "release")
    runs["blocked"] = run(4, status=1)
    assert runs["live"]["anchor_run_id"] == runs["first"]["run_id"]
    thresholds("run", "bot.yaml", "--data", "too_few.csv", "--model-version", 4, status=2)
    runs["monitor"] = thresholds("monitor", "bot.yaml", "--data", "v3.csv")
    requests = stream.stream_of("bot.yaml")
    stream.feed(requests, stream.read_batch(requests, "v3.csv"))
    Path("eval.csv").unlink()
    return runs


def write_wrapped_model():
    import mlflow

    from threshold_tasks.serving.pyfunc import save_model

    Path("scorer.py").write_text(SCORER)
    mlflow.pyfunc.save_model("scorer", python_model="scorer.py", pip_requirements=["pandas"])
    save_model("wrapped", "scorer", "models:/bot@champion")
    return mlflow.pyfunc.load_model("wrapped").predict(pd.DataFrame({"votes": range(11)})).to_dict("list")


def describe_policy(source):
    policy = tt.load_policy(source)
    return {
        "run_id": policy.run_id,
        "thresholds": policy.thresholds,
        "decisions": list(policy.decide(SCORES)),
        "probabilities": list(policy.probability(SCORES)),
    }


def describe(runs, predictions):
    from threshold_tasks.jobs.stream import load_learner

    learner = load_learner("bot.yaml")
    sources = ["models:/bot", "models:/bot@champion", "models:/bot/1", "models:/bot/2", "models:/router", "release"]
    return {
        "runs": {name: {key: run.get(key) for key in ("run_id", "thresholds", "value")} for name, run in runs.items()},
        "scores": SCORES,
        "policies": {source: describe_policy(source) for source in sources},
        "histories": {name: thresholds("history", f"{name}.yaml") for name in ("bot", "router")},
        "monitor": runs["monitor"],
        "learner": {
            "threshold": learner.threshold,
            "rounds": learner.rounds,
            "decisions": [bool(learner.decide(score)) for score in SCORES],
        },
        "predictions": predictions,
    }


def pack(folder):
    with closing(sqlite3.connect("mlflow.db")) as database:
        Path("mlflow.sql").write_text("\n".join(database.iterdump()))
    with tarfile.open(HERE / "store.tar.xz", "w:xz") as archive:
        for path in sorted(Path().rglob("*")):
            if path.is_dir() or "__pycache__" in path.parts or path.parts[0].startswith(("mlflow.db", "scorer", "tmp")):
                continue
            content = path.read_bytes()
            if path.suffix not in (".parquet", ".pkl"):
                content = content.replace(os.fsencode(folder), NEUTRAL_PATH)
            assert os.fsencode(folder) not in content, path
            member = tarfile.TarInfo(path.as_posix())
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    os.environ.update(ENVIRONMENT, LOGNAME="ci")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        # MLflow records the temporary folders that it copies a model from.
        Path("tmp").mkdir()
        tempfile.tempdir = str(Path("tmp").resolve())
        write_evaluation_sets()
        expected = describe(write_runs(), write_wrapped_model())
        (HERE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
        pack(folder)
