"""Each kind of policy with many thresholds, from its example config to the gate, MLflow, serving and the monitor."""

import json
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

import threshold_tasks as tt
from tests.models import pyfunc, register
from tests.simulations import many
from tests.simulations.releases import flagged
from tests.stores import passed
from tests.support import CONFIGS, write_config
from threshold_tasks.jobs import monitor
from threshold_tasks.jobs.audit import approve
from threshold_tasks.jobs.update import run
from threshold_tasks.serving.pyfunc import save_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# For each example, a score to break.
EXAMPLES = {
    "per_class": "confidence",
    "every_segment": "confidence",
    "multi_label": "score_billing",
    "cascade": "large_score",
    "review_queue": "risk",
}


@pytest.mark.parametrize(("name", "score"), EXAMPLES.items())
def test_an_example_is_gated_recorded_served_and_monitored(cli, client, name, score):
    shutil.copytree(CONFIGS, "configs")
    config = tt.load_config(path := f"configs/{name}.yaml")
    rows, address = pd.read_csv(config.data.path), f"models:/{config.name}"
    first = passed(path, out="release")
    rescaled = rows.assign(**{column: rows[column] / 2 for column in rows if "score" in column or column == score})
    assert passed(path, rescaled, dry_run=True).outcomes == first.outcomes
    noisy = rows.assign(**{score: (rows[score] + 2 * np.random.default_rng(0).random(len(rows))) / 3})
    assert flagged(blocked := run(path, noisy)).keys() & {"regression", "class_regression"}
    policy = tt.load_policy(address)
    assert policy == first.policy == tt.load_policy("release")
    assert json.loads(Path("release/policy.json").read_text())["format"] == 1 + bool(policy.classes or policy.stages)
    assert all(f">{part}<" in Path("release/report.html").read_text() for part in policy.own)
    tagged = json.loads(client.get_registered_model(config.name).tags.get("thresholds_own", "{}"))
    assert {part: [*own.values()] for part, own in policy.own.items()} == {
        k: [*map(float, v)] for k, v in tagged.items()
    }

    counts = cli("apply", address, config.data.path, "--json").json["counts"]
    shares = {action: count / sum(counts.values()) for action, count in counts.items()}
    assert shares == pytest.approx({action: outcome.share for action, outcome in first.outcomes.items()})
    register(client, pyfunc(lambda inputs: inputs), mlflow.pyfunc, name="scorer")
    save_model("deciding", "models:/scorer/1", policy, example=rows)
    served = mlflow.pyfunc.load_model("deciding").predict(rows).filter(regex="^action")
    assert served.to_numpy().ravel().tolist() == np.asarray(policy.decide(rows)).ravel().tolist()

    live = rows.drop(
        columns=[column for column in rows if column.startswith(("label", "intent", "outcome")) or "correct" in column]
    )
    steady = monitor.run(path, live)
    assert steady.verdict == "steady" and steady.precision.estimated == pytest.approx(first.metrics["precision"])
    assert monitor.run(path, live.assign(**{score: live[score] / 4})).verdict == "alarm"
    assert approve(path, blocked.run_id, "because").policy.own == blocked.policy.own


@pytest.mark.parametrize(
    ("name", "plain", "gain"),
    [("per_segment", {"per_segment": False}, 0.02), ("per_class", {"per_class": False, "class_rewards": {}}, 0.04)],
)
def test_the_examples_gain_on_held_out_rows(name, plain, gain):
    config = tt.load_config(CONFIGS / f"{name}.yaml")
    own, common = (
        tt.tune_config(
            {"name": "a", "data": config.data, "objective": {**config.objective.wanted, "class_rewards": {}, **keys}},
            uncertainty=True,
        )
        for keys in ({}, plain)
    )
    assert own.uncertainty.held_out_value > common.uncertainty.held_out_value + gain


def test_a_cascade_is_decided_a_stage_at_a_time_and_a_dearer_model_is_a_worse_one():
    config = tt.load_config(CONFIGS / "cascade.yaml")
    rows, policy = pd.read_csv(config.data.path), tt.tune_config(config).policy
    stepwise = [
        "small" if policy.accepts("small", small) else "large" if policy.accepts("large", large) else "human"
        for small, large in zip(rows["small_score"], rows["large_score"], strict=True)
    ]
    logged = rows.assign(large_score=rows["large_score"].mask(np.array(stepwise) == "small"))
    assert list(policy.decide(logged)) == stepwise
    with pytest.raises(tt.UserError, match="that reached 'large'"):
        policy.decide(rows.assign(large_score=np.nan))
    assert "regression" in flagged(tt.compare(rows, rows.assign(tokens=2 * rows["tokens"]), config))


def test_init_recognises_a_multi_label_file_and_a_bad_cell_is_named_with_its_class(cli):
    rows = pd.read_csv(CONFIGS / "data" / "tags.csv")
    rows.to_csv("tags.csv", index=False)
    assert cli("init", "tags.csv", "--json").json["data"] == many.BY_PATTERN
    from_arrays = tt.tune(
        rows.filter(like="score").to_numpy(),
        rows.filter(like="label").to_numpy(),
        tt.load_config("thresholds.yaml").objective,
    )
    assert cli("tune", "thresholds.yaml", "--json").json["value"] == pytest.approx(from_arrays.value)
    rows.assign(score_legal=rows["score_legal"].mask(rows.index == 3)).to_csv("tags.csv", index=False)
    assert "row 5, class 'legal'" in cli("tune", "thresholds.yaml").text
    rows.drop(columns="label_legal").to_csv("tags.csv", index=False)
    assert "no column 'label_legal'" in cli("tune", "thresholds.yaml").text


@pytest.mark.parametrize(
    ("score", "label"), [("prob_{}", "{}"), ("{}", "true {}"), ("{}_prob", "{}"), ("p_{}", "y_{}")]
)
def test_columns_of_any_pattern_are_matched_by_class(cli, score, label):
    rows, classes = pd.read_csv(CONFIGS / "data" / "tags.csv"), ["bug", "billing", "urgent", "legal"]
    scores = pd.DataFrame({score.format(name): rows[f"score_{name}"] for name in classes})
    labels = pd.DataFrame({label.format(name): rows[f"label_{name}"] for name in reversed(classes)})
    config = tt.load_config(CONFIGS / "multi_label.yaml")
    expected, found = tt.tune_config(config).policy, tt.tune(scores, labels, config.objective).policy
    assert found.classes == expected.classes and found.decide(scores).equals(expected.decide(rows))
    pd.concat([scores, labels], axis=1).to_csv("tags.csv", index=False)
    data = {"path": "tags.csv", "score": score.format("{class}"), "label": label.format("{class}")}
    assert tt.tune_config({"name": "a", "data": data, "objective": config.objective}).policy.classes == expected.classes
    assert cli("init", "tags.csv", "--json").json["data"]["label"] == data["label"]
    by_position = tt.tune(scores.to_numpy(), labels.to_numpy()[:, ::-1], config.objective).policy
    assert (by_position.decide(scores.to_numpy()) == expected.decide(rows).to_numpy()).all()
    with pytest.raises(tt.UserError, match="must name the same classes"):
        tt.tune(scores, labels.set_axis(list("abcd"), axis=1), config.objective)


def test_apply_names_unknown_classes_and_refuses_a_file_of_nothing_else(cli):
    config = tt.load_config(CONFIGS / "per_class.yaml")
    Path("policy.json").write_text(tt.tune_config(config, uncertainty=True).policy.to_json())
    pd.DataFrame({"confidence": 0.9, config.data.predicted: ["refund", "other"]}).to_csv("live.csv", index=False)
    applied = cli("apply", "policy.json", "live.csv", "--json").json
    assert (applied["unknown_classes"], applied["columns"]) == (["other"], ["action"])
    pd.DataFrame({"confidence": 0.9, config.data.predicted: [1, 2]}).to_csv("live.csv", index=False)
    assert "knows none of the classes" in cli("apply", "policy.json", "live.csv").err


@pytest.mark.parametrize("per_segment", [False, True])
def test_the_monitor_names_a_small_segment_that_falls_below_its_floor(client, per_segment):
    def sample(seed, harm=0.0):
        random = np.random.default_rng(seed)
        score, language = random.random(8000), random.choice(["en", "de"], 8000, p=[0.93, 0.07])
        return pd.DataFrame(
            {"score": score, "language": language, "right": random.random(8000) < score - harm * (language == "de")}
        )

    objective = {
        "maximize": "act_rate",
        "at_least": {"precision": 0.85},
        "every_segment": True,
        "per_segment": per_segment,
    }
    config = write_config(data={"score": "score", "label": "right", "segment": "language"}, objective=objective)
    passed(config, sample(0))
    assert [monitor.run(config, sample(seed)).verdict for seed in range(1, 6)] == ["steady"] * 5
    alarm = monitor.run(config, sample(1, harm=0.25))
    assert alarm.verdict == "alarm" and list(alarm.constraints) == ["precision in 'de'"]


def test_the_monitor_follows_a_cascades_cost_and_refuses_rows_that_lack_a_score(client):
    shutil.copytree(CONFIGS, "configs")
    rows, first = pd.read_csv("configs/data/language_models.csv"), passed("configs/cascade.yaml")
    dearer = monitor.run("configs/cascade.yaml", rows.assign(tokens=5 * rows["tokens"]))
    assert dearer.verdict == "alarm" and dearer.value.estimated == pytest.approx(
        first.value - 4 * first.metrics["cost"]
    )
    with pytest.raises(tt.UserError, match="that reached 'large'"):
        monitor.run("configs/cascade.yaml", rows.assign(large_score=np.nan))
    passed("configs/multi_label.yaml")
    with pytest.raises(tt.UserError, match="no column 'score_legal'"):
        monitor.run("configs/multi_label.yaml", pd.read_csv("configs/data/tags.csv").filter(regex="score_[bu]"))


@pytest.mark.slow
def test_a_thousand_classes_stay_within_mlflows_limits(cli, client):
    config = write_config(data=many.BY_PATTERN, objective={"maximize": "f1"})
    for seed in range(2):
        many.multi_label(np.random.default_rng(0), 1000, 1000).sample(frac=1, random_state=seed).to_parquet(
            "set.parquet"
        )
        ran = cli("run", config, "--data", "set.parquet", "--out", "release")
        assert ran.status == 0 and len(ran.out.splitlines()) < 50
    recorded = client.get_run((policy := tt.load_policy("models:/bot")).run_id).data
    assert len(policy.classes) == 1000 and len(recorded.metrics) < 10 and len(recorded.tags) < 30
    assert max(map(len, client.get_registered_model("bot").tags.values())) <= 1000
    assert Path("release/report.html").stat().st_size < 200_000
