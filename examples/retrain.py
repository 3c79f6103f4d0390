"""Train a model, register it, and make it the champion only if the gate passes.

    python examples/retrain.py        # trains on 900 images, and becomes the champion
    python examples/retrain.py 30     # trains on 30: blocked, and the champion stays

The images are scikit-learn's copy of the UCI set "Optical Recognition of Handwritten Digits" (E. Alpaydin).
"""

import sys

import mlflow
from prefect import flow
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from threshold_tasks import Blocked, tasks

CONFIG = {
    "name": "digits",
    "data": {"expected": "target"},
    "model": {},
    "objective": {"rewards": {"right": 1, "wrong": -5, "ignored": 0}},
}
images = load_digits(as_frame=True).frame.sample(frac=1, random_state=0)


@flow(persist_result=False)
def retrain(count: int = 900):
    training, held_out = images[:900][:count], images[900:]
    model = LogisticRegression(max_iter=1000).fit(training.drop(columns="target"), training["target"])
    version = mlflow.sklearn.log_model(model, name="model", registered_model_name="digits").registered_model_version
    candidate = tasks.validate(tasks.score(tasks.prepare(CONFIG, held_out, version, promote=True)))
    return tasks.enforce(tasks.record(tasks.compare(candidate, tasks.tune(candidate))))


if __name__ == "__main__":
    try:
        result = retrain(*map(int, sys.argv[1:]))
    except Blocked as blocked:
        sys.exit(f"Blocked. {blocked}")
    print(f"Version {result.model_version} passed, with the threshold {result.threshold}.")
