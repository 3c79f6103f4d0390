"""Real models in a real registry, and inputs for them to score."""

import uuid
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from tests.support import write_config

FEATURES = ["top speed", "width", "depth"]
CLASSES = np.array(["bus", "car", "van"])
BY_CLASS, BY_LABEL = {"expected": "kind"}, {"label": "is_van"}


def vehicles(rows=600, seed=0, noise=1.0):
    """Three classes that overlap, and more so with more noise."""
    random = np.random.default_rng(seed)
    kind = random.integers(3, size=rows)
    frame = pd.DataFrame(2 * np.eye(3)[kind] + random.normal(0, noise, (rows, 3)), columns=FEATURES)
    return frame.assign(kind=CLASSES[kind], number=kind, is_van=kind == 2)


def trained(seed=1, rows=2000, features=FEATURES, target="kind"):
    frame = vehicles(rows, seed)
    return LogisticRegression().fit(frame[features], frame[target])


def register(client, model, flavor=mlflow.sklearn, name="bot", **options):
    """Save a model with MLflow's defaults, and return its new version. Inferring requirements would take seconds."""
    folder = Path("models", uuid.uuid4().hex).absolute()
    options = {"pip_requirements": ["scikit-learn"], **options}
    if flavor is mlflow.pyfunc:
        flavor.save_model(folder, python_model=model, **options)
    else:
        flavor.save_model(model, str(folder), **options)
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    return str(client.create_model_version(name, str(folder)).version)


def scoring_config(truth=BY_CLASS, rows=None, **sections):
    """A config with `model`, and its file of inputs."""
    (vehicles() if rows is None else rows).to_parquet("inputs.parquet")
    return write_config(**{"data": {"path": "inputs.parquet", **truth}, "model": {}, **sections})


def pyfunc(function):
    """A pyfunc model that returns function(inputs)."""

    class Model(mlflow.pyfunc.PythonModel):
        _skip_type_hint_validation = True

        def predict(self, context, model_input, params=None):
            return function(model_input)

    return Model()
