"""Thresholds by class, cascades and three-way guarantees, each beside its peer. The public sets are in ../shared."""

import time
import warnings
from functools import partial

import numpy as np
import optuna
import pandas as pd
from mapie.risk_control import BinaryClassificationController
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import f1_score
from sklearn.model_selection import TunedThresholdClassifierCV

import threshold_tasks as tt
from benchmarks.measure import best_times, duration, table
from tests.simulations import many
from tests.simulations.sets import REWARDS
from tests.support import CLINC, SHARED

SPLITS = 10


class Scores(ClassifierMixin, BaseEstimator):
    """A classifier whose one input is its probability."""

    def fit(self, X, y):
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, X):
        return np.column_stack([1 - X[:, 0], X[:, 0]])


def splits(frame):
    for seed in range(SPLITS):
        shuffled = frame.sample(frac=1, random_state=seed)
        yield shuffled[:1000], shuffled[1000:]


def by_class():
    frame = pd.read_parquet(SHARED / "emotions" / "emotions_v1.parquet")
    scores, labels = (sorted(frame.filter(like=prefix)) for prefix in ("score_", "label_"))

    def ours(estimator, metric, rows):
        result = tt.tune_config(
            {"data": many.BY_PATTERN, "objective": {"maximize": metric, "estimator": estimator}}, rows
        )
        return [part.threshold for part in result.classes.values()]

    def common(metric, rows):
        return tt.tune(rows[scores].to_numpy().ravel(), rows[labels].to_numpy().ravel(), {"maximize": "f1"}).threshold

    def peer(metric, rows):
        def one(score, label):
            try:
                return (
                    TunedThresholdClassifierCV(Scores(), scoring="f1")
                    .fit(rows[[score]].to_numpy(), rows[label])
                    .best_threshold_
                )
            except ValueError:  # The class has no positive row.
                return 0.5

        with warnings.catch_warnings(action="ignore"):
            return list(map(one, scores, labels, strict=True))

    ways = {"Pooled": partial(ours, "smoothed"), "Exact": partial(ours, "exact"), "One threshold": common}
    for name, way in (ways | {"`TunedThresholdClassifierCV` for each class": peer}).items():
        found = []
        for tuning, held in splits(frame):
            start, micro = time.perf_counter(), way("f1", tuning)
            seconds, macro = time.perf_counter() - start, micro if way is peer else way("macro_f1", tuning)
            pairs = ((micro, "micro"), (macro, "macro"))
            values = (
                f1_score(held[labels], held[scores].to_numpy() >= own, average=a, zero_division=0) for own, a in pairs
            )
            found.append([*values, seconds])
        yield [name, *(f"{value:.3f}" for value in np.mean(found, axis=0)[:2]), duration(np.median(found, axis=0)[2])]


def by_intent():
    frame = pd.read_csv(SHARED / "releases" / "clinc_v1.csv")
    for name, keys in {
        "One threshold": {},
        "Pooled": {"per_class": True},
        "Exact": {"per_class": True, "estimator": "exact"},
    }.items():
        earned = []
        for tuning, held in splits(frame):
            acted = tt.tune_config({"data": CLINC, "objective": REWARDS | keys}, tuning).policy.decide(held) == "act"
            earned.append((acted * np.where(held["expected"] == held["predicted"], 1, -2)).mean())
        yield [name, f"{np.mean(earned):.3f}"]


def with_optuna(frame, models):
    columns = [[frame[f"{model}_{what}"].to_numpy(float) for what in ("score", "correct", "cost")] for model in models]

    def value(trial):
        earned = 0.0
        for model, (score, correct, cost) in reversed(list(zip(models, columns, strict=True))):
            threshold = np.quantile(score, trial.suggest_float(model, 0, 1))
            earned = np.where(score >= threshold, 2 * correct - 1, earned) - 0.3 * cost
        return np.mean(earned)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(value, 500)
    return study.best_value


def cascades():
    for name, models, _ in many.PUBLISHED:
        frame, config = pd.read_csv(SHARED / "cascades" / f"{name}.csv"), {"objective": many.cascade(*models)}
        start, theirs = time.perf_counter(), with_optuna(frame, models)
        seconds, [ours] = time.perf_counter() - start, best_times(partial(tt.tune_config, config, frame))
        values = (f"{value:.5f}" for value in (tt.tune_config(config, frame).value, theirs))
        yield [f"{name}, {len(models)}", *values, duration(ours), f"{seconds / ours:.0f}"]


def large_cascades():
    for models in ("ab", "abcde"):
        frames = (many.answers(np.random.default_rng(0), rows, *models) for rows in (10**5, 10**6))
        calls = (partial(tt.tune_config, {"objective": many.cascade(*models)}, frame) for frame in frames)
        yield [str(len(models)), *map(duration, best_times(*calls, repeats=2))]


def two_controllers(scores, labels):
    """MAPIE controls each floor apart. They share the risk, as ours do."""

    def threshold(scores, labels):
        controller = BinaryClassificationController(lambda x: np.column_stack([1 - x, x]), "precision", 0.95, 0.975)
        with warnings.catch_warnings(action="ignore"):
            found = controller.calibrate(scores, labels.astype(int)).best_predict_param
        return np.inf if found is None else found

    return threshold(scores, labels), 1 - threshold(1 - scores, ~labels)


def three_ways(trials=200):
    for rows in (1000, 2000, 5000):
        found = [many.accept_or_reject(way, rows, trials, 1000) for way in (many.both_guaranteed, two_controllers)]
        yield [f"{rows:,}", *(f"{rate:.1%}" for pair in found for rate in pair), f"{found[0][1] / found[1][1]:.2f}"]


def main():
    if SHARED.is_dir():
        table(["GoEmotions, tuned on 1,000 rows", "Micro F1", "Macro F1", "Time"], by_class())
        table(["CLINC, tuned on 1,000 rows", "Reward"], by_intent())
        table(["Set, stages", "Ours", "Optuna", "Our time", "Times faster"], cascades())
    table(["Stages", "100,000 rows", "1,000,000 rows"], large_cascades())
    table(["Rows", "Held", "To people", "MAPIE held", "MAPIE, to people", "Ratio"], three_ways())
    for name, simulate in (("cascade", many.guaranteed_cascade), ("five classes", many.guaranteed_classes)):
        print("A guarantee for {}: held {:.1%}, acts on {:.1%}".format(name, *simulate(200, 1000)))


if __name__ == "__main__":
    main()
