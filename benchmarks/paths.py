"""Each way of calling `tt.tune`, beside scikit-learn's precision_recall_curve on the same rows."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_curve

import threshold_tasks as tt
from benchmarks.measure import SHAPES, arrays, best_times, table
from tests.simulations.sets import REWARDS, RULES

SIZES = {3000: 100, 100_000: 10, 1_000_000: 5}
"""The numbers of rows, and how often each timing is repeated."""
PER_SEGMENT = {**REWARDS, "per_segment": True}
F2 = {"maximize": "5 * precision * recall / (4 * precision + recall)"}


def calls(rows, seed):
    """For each path, pairs of the peer's call and ours. The path's figure is that of its worst pair."""
    by_shape = {shape: arrays(shape, rows, seed) for shape in SHAPES}
    scores, labels, _ = by_shape["even"]
    words = np.array(["ok", "fraud"])[labels]
    random = np.random.default_rng([seed, 1])
    codes = random.integers(100, size=rows)
    segments = pd.Series(np.char.add("s", codes.astype(str)))
    unlike = (random.random(rows) < scores ** random.lognormal(0, 0.7, 100)[codes]).astype(int)

    def shapes(*objectives):
        return [
            (partial(precision_recall_curve, y, x, sample_weight=w), partial(tt.tune, x, y, objective, w))
            for x, y, w in by_shape.values()
            for objective in objectives
        ]

    def one(given, objective, **options):  # The peer gets labels of 0 and 1, on which it is fastest.
        return [
            (partial(precision_recall_curve, labels, scores), partial(tt.tune, scores, given, objective, **options))
        ]

    return {
        "Rewards, on the worst of six shapes of scores": shapes(REWARDS),
        "Four rules, on the worst shape": shapes(*RULES.values()),
        "F2 as a formula, on the worst shape": shapes(F2),
        "`smoothed`, on the worst shape": shapes({**REWARDS, "estimator": "smoothed"}),
        "Labels as words, in a pandas column": one(pd.Series(words), REWARDS, positive="fraud"),
        "Labels as words, in a numpy array": one(words, REWARDS, positive="fraud"),
        "100 segments, reported": one(labels, REWARDS, segments=segments),
        "`per_segment`, 100 segments that are alike": one(labels, PER_SEGMENT, segments=segments),
        "`per_segment`, 100 segments that all differ": one(unlike, PER_SEGMENT, segments=segments),
    }


def times_faster(pairs, repeats):
    return min(np.divide(*best_times(*pair, repeats=repeats)) for pair in pairs)


def main(seed=0):
    by_size = {rows: calls(rows, seed) for rows in SIZES}
    table(
        ["`tt.tune`, times faster", *(f"{rows:,} rows" for rows in SIZES)],
        (
            [path, *(f"{times_faster(by_size[rows][path], repeats):.2g}" for rows, repeats in SIZES.items())]
            for path in by_size[min(SIZES)]
        ),
    )


if __name__ == "__main__":
    main()
