"""Files as scoring tools write them: `init` and then `tune` give the right threshold, after at most one question.

Each file is made here, in the layout that the tool's documentation gives. The expected threshold comes from the
brute-force reference, on the scores and labels that went into the file.
"""

import json
import shlex
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import threshold_tasks as tt
from tests import reference
from tests.support import REWARDS

ROWS, CLASSES = 120, ["billing", "cancel", "refund"]
random = np.random.default_rng(7)
P = random.dirichlet([0.6] * 3, ROWS).round(6)
TRUE = np.array([random.choice(3, p=row / row.sum()) for row in P])
SAID, TOP = P.argmax(axis=1), P.max(axis=1)
TRUE_NAME, SAID_NAME = np.array(CLASSES)[TRUE].tolist(), np.array(CLASSES)[SAID].tolist()
RISK = random.beta(0.7, 0.7, ROWS).round(6)
FRAUD, FLAGGED = (random.random(ROWS) < RISK).astype(int), (RISK >= 0.5).astype(int)
TWO = np.column_stack([1 - RISK, RISK]).round(6)
TEXT = [f'request "{row}", as typed' for row in range(ROWS)]
AGE = random.integers(18, 80, ROWS)

MULTICLASS, BINARY, CONFIDENT = (TOP, SAID == TRUE), (RISK, FRAUD == 1), (TWO.max(axis=1), FLAGGED == FRAUD)
WRITERS = {}


def case(meant, answer=""):
    """`answer` is the options that answer init's one question."""
    return lambda write: WRITERS.setdefault(write.__name__, (write, meant, shlex.split(answer)))


def table(**columns):
    return pd.DataFrame({name: list(values) for name, values in columns.items()})


def lines(path, frame):
    Path(path).parent.mkdir(exist_ok=True)
    frame.to_json(path, orient="records", lines=True)
    return path


def csv(frame, **options):
    frame.to_csv("set.csv", index=False, **options)
    return "set.csv"


def ranked(row, classes=CLASSES):
    return [{"label": classes[at], "score": float(row[at])} for at in np.argsort(-row)]


@case(MULTICLASS)
def rasa():
    said = [{"name": name, "confidence": score} for name, score in zip(SAID_NAME, TOP, strict=True)]
    frame = table(text=TEXT, intent=TRUE_NAME, intent_prediction=said)
    Path("results").mkdir()
    frame[SAID == TRUE].to_json("results/intent_successes.json", orient="records", indent=2)
    frame[SAID != TRUE].to_json("results/intent_errors.json", orient="records", indent=2)
    Path("results/intent_report.json").write_text('{"accuracy": 0.7}')
    return "results/intent_successes.json results/intent_errors.json"


@case(MULTICLASS)
def hugging_face_with_every_class():
    return lines("set.jsonl", table(text=TEXT, label=TRUE_NAME, output=map(ranked, P)))


@case(MULTICLASS)
def hugging_face_with_the_top_class_through_pandas():
    return csv(table(text=TEXT, label=TRUE_NAME, result=[ranked(row)[:1] for row in P]))


@case(MULTICLASS)
def hugging_face_flat():
    return csv(table(text=TEXT, label=SAID_NAME, score=TOP, gold=TRUE_NAME))


@case(BINARY)
def hugging_face_sentiment_with_numbered_truth():
    return lines("set.jsonl", table(label=FRAUD, preds=[ranked(row, ["NEGATIVE", "POSITIVE"]) for row in TWO]))


@case(MULTICLASS)
def hugging_face_zero_shot():
    labels, scores = ([[one[key] for one in ranked(row)] for row in P] for key in ("label", "score"))
    return lines("set.jsonl", table(sequence=TEXT, labels=labels, scores=scores, topic=TRUE_NAME))


def spark(truth, scores):
    def vectors(rows):
        return [{"type": 1, "size": None, "indices": None, "values": list(row)} for row in rows]

    columns = {"label": truth * 1.0, "features": vectors(random.normal(size=(ROWS, 4)))}
    columns |= {"rawPrediction": vectors(np.log(scores + 1e-9)), "probability": vectors(scores)}
    whole = pa.table(columns | {"prediction": scores.argmax(axis=1) * 1.0})
    Path("scored").mkdir()
    Path("scored/_SUCCESS").touch()
    for part in range(2):
        pq.write_table(whole[part * 60 : part * 60 + 60], f"scored/part-0000{part}.snappy.parquet")
    return "scored"


@case(BINARY)
def spark_ml_binary():
    return spark(FRAUD, TWO)


@case(MULTICLASS)
def spark_ml_multiclass():
    return spark(TRUE, P)


@case(BINARY)
def spark_csv_parts():
    Path("scored").mkdir()
    rows = [
        f'"{text}",{r},{f}\n'.replace(' "', ' \\"').replace('", as', '\\", as')
        for text, r, f in zip(TEXT, RISK, FRAUD, strict=True)
    ]
    for name, content in {"part-0.csv": rows[:50], "part-1.csv": rows[50:], "part-2.csv": []}.items():
        Path("scored", name).write_text("text,score,label\n" + "".join(content))
    Path("scored/.part-0.csv.crc").write_bytes(b"crc\0")
    Path("scored/_SUCCESS").touch()
    return "scored"


@case(BINARY)
def h2o_binary():
    """H2O predicts by the threshold with the best F1, and not by 0.5."""
    return csv(table(age=AGE, defaulted=FRAUD, predict=(RISK > 0.37).astype(int), p0=TWO[:, 0], p1=RISK))


@case(MULTICLASS)
def h2o_multiclass():
    return csv(table(predict=SAID_NAME, **dict(zip(CLASSES, P.T, strict=True)), topic=TRUE_NAME))


@case(MULTICLASS)
def a_column_for_each_class_and_no_prediction():
    return csv(table(**{f"p_{name}": scores for name, scores in zip(CLASSES, P.T, strict=True)}, truth=TRUE_NAME))


def tidymodels():
    words = np.array(["poor", "good"])
    columns = {".pred_class": words[FLAGGED], ".pred_good": RISK, ".pred_poor": TWO[:, 0], ".row": range(1, ROWS + 1)}
    return csv(table(id=["Fold1", "Fold2"] * 60, **columns, Class=words[FRAUD]))


@case(BINARY, "--positive good")
def tidymodels_for_one_class():
    return tidymodels()


@case(CONFIDENT, "--expected Class")
def tidymodels_for_the_predicted_class():
    return tidymodels()


@case(MULTICLASS)
def vertex_ai_batch_prediction():
    instances = [{"age": int(age), "target": name} for age, name in zip(AGE, TRUE_NAME, strict=True)]
    frame = table(instance=instances, prediction=[{"classes": CLASSES, "scores": list(row)} for row in P])
    lines("out/prediction.results-00000-of-00002", frame[:70])
    lines("out/prediction.results-00001-of-00002", frame[70:])
    Path("out/prediction.errors_stats-00000-of-00001").touch()
    return "out"


@case(BINARY)
def vertex_ai_csv():
    return csv(table(age=AGE, churn=FRAUD, churn_0_scores=TWO[:, 0], churn_1_scores=RISK))


@case(BINARY)
def sagemaker_binary():
    output = [{"score": score, "predicted_label": int(said)} for score, said in zip(RISK, FLAGGED, strict=True)]
    return lines("set.jsonl.out", table(features=random.normal(size=(ROWS, 3)), label=FRAUD, SageMakerOutput=output))


@case(MULTICLASS)
def sagemaker_multiclass():
    output = [{"score": list(row), "predicted_label": int(row.argmax())} for row in P]
    return lines("set.jsonl.out", table(label=TRUE, SageMakerOutput=output))


@case(MULTICLASS)
def mlflow_evaluate():
    """The real table, which MLflow writes if there is a metric for each row."""

    def by_row(predictions, targets):
        return mlflow.metrics.MetricValue(list(TOP))

    mlflow.set_tracking_uri(f"sqlite:///{Path('mlflow.db').absolute()}")
    try:
        with mlflow.start_run(experiment_id=mlflow.create_experiment("evaluated", str(Path("files").absolute()))):
            metric = mlflow.metrics.make_metric(eval_fn=by_row, greater_is_better=True, name="confidence")
            frame = table(inputs=TEXT, target=TRUE_NAME, outputs=SAID_NAME)
            mlflow.models.evaluate(data=frame, targets="target", predictions="outputs", extra_metrics=[metric])
    finally:
        mlflow.set_tracking_uri(None)
    return str(next(Path("files").rglob("eval_results_table.json")))


@case(CONFIDENT)
def confidence_in_the_predicted_class():
    return csv(table(target=FRAUD, prediction_label=FLAGGED, prediction_score=TWO.max(axis=1)))


@case(CONFIDENT)
def hugging_face_default_labels():
    output = [{"label": f"LABEL_{said}", "score": score} for said, score in zip(FLAGGED, CONFIDENT[0], strict=True)]
    return lines("set.jsonl", table(label=FRAUD, output=output))


@case(CONFIDENT)
def a_prediction_in_other_words():
    return csv(table(label=FRAUD, pred=np.array(["NEGATIVE", "POSITIVE"])[FLAGGED], score=CONFIDENT[0]))


@case(CONFIDENT, "--expected Label --predicted default")
def pycaret():
    return csv(table(age=AGE, default=FRAUD, Label=FLAGGED, Score=CONFIDENT[0]))


@case(MULTICLASS)
def fasttext():
    return csv(table(label=TRUE_NAME, prediction=[f"__label__{name}" for name in SAID_NAME], probability=TOP))


@case(MULTICLASS)
def spacy():
    return lines("set.jsonl", table(label=TRUE_NAME, cats=[dict(zip(CLASSES, row, strict=True)) for row in P]))


@case(MULTICLASS)
def a_truth_with_no_telling_name():
    return csv(table(sentiment=TRUE_NAME, label=SAID_NAME, score=TOP))


@case(BINARY, "--label llm_judge")
def a_judge_beside_an_exact_match():
    return csv(table(confidence=RISK, exact_match=FRAUD * (AGE > 40), llm_judge=FRAUD))


@case(BINARY)
def label_is_the_prediction():
    return csv(table(label=FLAGGED, probability=RISK, groundtruth=FRAUD))


@case(BINARY, "--label outcome_90d")
def label_is_the_prediction_and_the_truth_has_an_odd_name():
    return csv(table(label=FLAGGED, probability=RISK, outcome_90d=FRAUD, outcome_30d=FRAUD * (AGE > 30)))


@case(BINARY)
def vectors_beside_a_feature():
    return csv(table(age=AGE, label=FRAUD, probability=[json.dumps(list(row)) for row in TWO]))


@case(BINARY)
def vectors_as_numpy_prints_them():
    return csv(table(age=AGE, label=FRAUD, probability=TWO))


@case(BINARY)
def postgresql():
    return csv(table(probs=[f"{{{low},{high}}}" for low, high in TWO], is_fraud=np.array(["f", "t"])[FRAUD]))


@case(BINARY)
def r_write_table():
    rows = (f'"{row + 1}" {RISK[row]} "{"NY"[FRAUD[row]]}" "say \\"{row}\\""\n' for row in range(ROWS))
    Path("set.txt").write_text('"score" "label" "text"\n' + "".join(rows))
    return "set.txt"


@case(BINARY)
def r_write_table_with_tabs():
    Path("set.tsv").write_text("score\tlabel\n" + "".join(f"{r + 1}\t{RISK[r]}\t{FRAUD[r]}\n" for r in range(ROWS)))
    return "set.tsv"


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", WRITERS)
def test_init_and_tune_give_the_reference_threshold(cli, client, name):
    write, (scores, right), answer = WRITERS[name]
    files = write().split()
    if answer:
        asked = cli("init", *files)
        assert asked.status == 2 and answer[0] in asked.text and answer[1] in asked.text
    ran = cli("init", *files, *answer)
    assert ran.status == 0 and f"right in {right.sum()} of {ROWS} rows" in ran.text, ran.text
    config = tt.load_config("thresholds.yaml")
    result = tt.tune_config({"data": config.data, "objective": REWARDS})
    assert result.threshold == reference.best(list(zip(scores, right, [1] * ROWS, strict=True)), REWARDS)[1]

    # The policy decides the same file as it was tuned on.
    Path("policy.json").write_text(result.policy.to_json())
    decided = cli("apply", "policy.json", config.data.path, "--json").json
    assert decided["counts"]["act"] == (scores >= result.threshold).sum()


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records", "list"])
def test_each_json_layout_of_pandas_is_read_and_written(cli, orient):
    frame = table(id=["a", "b", "c"], score=[0.9, 0.8, 0.3], label=[True, True, False])
    Path("set.json").write_text(json.dumps(frame.to_dict("list")) if orient == "list" else frame.to_json(orient=orient))
    result = tt.tune_config({"data": {"path": "set.json", "label": "label", "id": "id"}, "objective": REWARDS})
    assert (result.rows, result.threshold) == (3, 0.8)
    Path("policy.json").write_text(result.policy.to_json())
    assert cli("apply", "policy.json", "set.json", "--out", "out.json").status == 0
    decided = pd.read_json("out.json", lines=orient != "records")
    assert decided[["id", "action"]].to_dict("list") == {"id": ["a", "b", "c"], "action": ["act", "act", "ignore"]}


def test_a_policy_decides_a_frame_with_nested_cells():
    frame = table(truth=TRUE_NAME, output=map(ranked, P))
    data = {"score": "max(output)", "expected": "truth", "predicted": "argmax(output)"}
    policy = tt.tune_config({"data": data, "objective": {**REWARDS, "per_class": True}}, frame).policy
    assert list(policy.decide(frame)) == list(policy.decide(TOP, SAID_NAME))


@pytest.mark.parametrize(
    ("cell", "score", "message"),
    [
        ('"[0.2, 0.8"', "p[1]", "row 3 is not a whole list"),
        ("[0.2]", "p[1]", "row 3 has fewer scores"),
        ("0.2", "p[1]", "row 3 holds another kind of value"),
        ('"[0.2, 0.8]"', "p[2]", "no class or position '2'"),
        ('"[0.2, 0.8]"', "p.score", "Try max(p)"),
        ("", "p[1]", "is blank in 1 row (first: row 3)"),
    ],
)
def test_a_broken_vector_is_refused_with_its_row(here, cell, score, message):
    Path("set.csv").write_text(f'p,label\n"[0.1, 0.9]",1\n{cell},0\n')
    with pytest.raises(tt.UserError) as refusal:
        tt.tune_config({"data": {"path": "set.csv", "score": score, "label": "label"}, "objective": REWARDS})
    assert message in str(refusal.value)


def test_no_file_of_a_folder_is_skipped_in_silence(cli):
    rasa = WRITERS["rasa"][0]
    rasa()
    assert "every row is wrong" in cli("init", "results/intent_errors.json").text
    data = {"score": "intent_prediction.confidence", "expected": "intent", "predicted": "intent_prediction.name"}
    with pytest.raises(tt.UserError, match=r"intent_report.json: there is no column.*pattern"):
        tt.tune_config({"data": data, "objective": REWARDS}, "results")
    with pytest.raises(tt.UserError, match=r"no file matches results/intent_error.json"):
        tt.tune_config({"data": data, "objective": REWARDS}, "results/intent_{error,successes}.json")
    assert tt.tune_config({"data": data, "objective": REWARDS}, "results/intent_*s.json").rows == ROWS
