"""Evaluation sets of any size, and the example objectives."""

import numpy as np
import pandas as pd

REWARDS = {"rewards": {"right": 1, "wrong": -2, "ignored": 0}}
RULES = {
    "act rate 60%": {"maximize": "act_rate", "at_most": {"act_rate": 0.6}},
    "precision 85%": {"maximize": "act_rate", "at_least": {"precision": 0.85}},
    "correct 30%": {"maximize": "precision", "at_least": {"correct_rate": 0.3}},
    "answer F1": {"maximize": "answer_f1"},
}


def evaluation_set(rows, seed, segments=10):
    """One training of a model, on requests that depend only on `rows`."""
    requests, model = np.random.default_rng(rows), np.random.default_rng(seed)
    skill = requests.normal(1.5, 2.5, rows) + model.normal(0, 0.3, rows)
    margin = skill + requests.logistic(size=rows)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "confidence": 1 / (1 + np.exp(-skill)),
            "correct": (margin > 0).astype(int),
            "in_top_3": (margin > -2).astype(int),
            "amount": requests.lognormal(3, 1, rows).round(2),
            "topic": pd.Categorical.from_codes(
                requests.integers(segments, size=rows), [f"t{i}" for i in range(segments)]
            ),
        }
    )


# Answering beats hedging from a chance of 5/6, and hedging beats silence from 1/2.
ANSWER = {"name": "answer", "rewards": {"right": 1, "wrong": -3}}
HEDGE = {"name": "hedge", "rewards": {"right": 0.5, "wrong": -0.5}}
IGNORE = {"name": "ignore", "rewards": 0}


def requests(rows, seed=0):
    """The chance of being right is the score; in segment b, which is a third of the rows, its fourth root."""
    random = np.random.default_rng(seed)
    score, segment = random.random(rows), random.choice(["a", "a", "b"], rows)
    luck = random.random(rows)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "score": score,
            "right": luck < score,
            "by_segment": luck < np.where(segment == "b", score**0.25, score),
            "grade": np.select([luck < score / 2, luck < score], ["high", "fair"], "none"),
            "segment": segment,
            "fold": random.integers(5, size=rows),
            "amount": random.integers(1, 4, rows),
        }
    )


def config(objective, label="right", **data):
    return {"data": {"label": label, "segment": "segment", "fold": "fold", "id": "id", **data}, "objective": objective}
