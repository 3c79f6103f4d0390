"""Scoring beside the model's own predict_proba, and deciding beside a bare `if`."""

import os
import sys
import timeit
import tracemalloc
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

import threshold_tasks as tt
from benchmarks.measure import best_times, cost, duration, table
from tests.models import register
from threshold_tasks.cli.app import ENVIRONMENT
from threshold_tasks.data.table import read_table
from threshold_tasks.scoring.sets import score_file
from threshold_tasks.tracking.store import Store

MODELS = {
    "Logistic regression": (LogisticRegression(), mlflow.sklearn),
    "Random forest": (RandomForestClassifier(50, max_depth=10), mlflow.sklearn),
    "XGBoost": (XGBClassifier(n_estimators=50), mlflow.xgboost),
    "LightGBM": (LGBMClassifier(n_estimators=50, verbose=-1), mlflow.lightgbm),
}


def inputs(rows, seed):
    """Twenty features and five classes."""
    random = np.random.default_rng(seed)
    kind = random.integers(5, size=rows)
    features = np.eye(5, 20)[kind] * 2 + random.normal(size=(rows, 20))
    return pd.DataFrame(features).add_prefix("x"), kind


def peak_megabytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def scoring(seed):
    """The step also downloads and loads the model, which is timed apart on ten rows."""
    config, store = tt.load_config({"name": "bot", "data": {"expected": "kind"}, "model": {}}), Store()
    for name, (model, flavor) in MODELS.items():
        options = {} if flavor is mlflow.xgboost else {"serialization_format": "cloudpickle"}
        with store.client() as client:
            version = register(client, model.fit(*inputs(5000, seed)), flavor, **options)
        for rows in (100_000, 1_000_000):
            features, kind = inputs(rows, seed + 1)
            files = (read_table(features.assign(kind=kind)[:size], everything=True) for size in (rows, 10))
            step, loading = (partial(score_file, store, config, file, version) for file in files)
            bare, ours, fixed = best_times(partial(model.predict_proba, features), step, loading)
            times = [duration(bare), duration(fixed), duration(ours - fixed), f"{(ours - fixed) / bare:.2f}"]
            yield [f"{name}, {rows:,}", *times, f"{peak_megabytes(step):.0f} MB"]


def deciding():
    common = {"name": "bot", "actions": ("act", "ignore"), "thresholds": {"act": 0.7}}
    by_segment = tt.Policy(**common, segment="topic", segments={f"s{i}": {"act": i / 1000} for i in range(1000)})
    names = {"policy": tt.Policy(**common), "by_segment": by_segment, "score": 0.6, "threshold": 0.7}
    codes = ['"act" if score >= threshold else "ignore"', "policy.decide(score)", 'by_segment.decide(score, "s650")']
    bare, *ours = best_times(*(partial(timeit.timeit, code, number=10**6, globals=names) for code in codes))
    for name, seconds in zip(("One decision", "One decision by segment"), ours, strict=True):
        yield [
            f"{name}, beside a bare `if`",
            f"{bare * 1000:.0f} ns",
            f"{seconds * 1000:.0f} ns",
            f"{seconds / bare:.0f}",
        ]

    Path("policy.json").write_text(by_segment.to_json())
    programs = ("import numpy", "import threshold_tasks as tt; tt.load_policy('policy.json').decide(0.6, 's1')")
    numpy, start = (cost([sys.executable, "-c", program], ".", 15).seconds for program in programs)
    yield [
        "A process that decides once, beside `import numpy`",
        duration(numpy),
        duration(start),
        f"{start / numpy:.1f}",
    ]


def main(seed=0):
    os.environ.update(ENVIRONMENT)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with TemporaryDirectory() as folder, chdir(folder):
        table(["Model, rows", "`predict_proba`", "Loading", "Scoring", "Times as long", "Memory"], scoring(seed))
        table(["Deciding", "The peer", "Ours", "Times as long"], deciding())


if __name__ == "__main__":
    main()
