"""Cascades, classes and three-way decisions whose true figures are known."""

import numpy as np
import pandas as pd
from scipy.special import expit

import threshold_tasks as tt

BY_PATTERN = {"score": "score_{class}", "label": "label_{class}", "id": "id"}
FIVE = ("m1b", "m3b", "m8b", "m70b", "m405b")
PUBLISHED = [
    ("mmlu", ("m8b", "m405b"), 0.552268),
    ("triviaqa", ("m8b", "m405b"), 0.749092),
    ("medmcqa", ("m8b", "m405b"), 0.456713),
    ("mmlu", ("m3b", "m70b", "m405b"), 0.60027),
    ("triviaqa", FIVE, 0.79572),
    ("medmcqa", FIVE, 0.50632),
]
PEOPLE = [{"name": "accept", "rewards": 0}, {"name": "people", "rewards": -1}, {"name": "reject", "rewards": 0}]


def cascade(*models):
    stages = [
        {
            "name": m,
            "score": f"{m}_score",
            "label": f"{m}_correct",
            "cost": f"0.3 * {m}_cost",
            "rewards": {"right": 1, "wrong": -1},
        }
        for m in models
    ]
    return {"actions": [*stages, {"name": "human", "rewards": 0}]}


def answers(random, rows, *models):
    """Each model is better and dearer than the one before. Its score is its chance of being right."""
    ease, columns = random.normal(0, 2, rows), {}
    for place, name in enumerate(models):
        chance = expit(1.5 * place + ease + random.normal(0, 1, rows))
        columns |= {f"{name}_score": chance, f"{name}_correct": random.random(rows) < chance}
        columns[f"{name}_cost"] = np.full(rows, 0.05 + 0.5 * place)
    return pd.DataFrame(columns)


def multi_label(random, rows, classes):
    """The classes' shares run from a third down, and each one's scores are off by a bias of its own."""
    share, bias = 0.33 / np.arange(1, classes + 1) ** 0.6, np.random.default_rng(0).normal(size=classes)
    labels = random.random((rows, classes)) < share
    scores = expit(np.log(share / (1 - share)) + 2.5 * random.normal(2.5 * (labels - 0.5)) + bias)
    parts = [pd.DataFrame(scores).add_prefix("score_c"), pd.DataFrame(labels).add_prefix("label_c")]
    return pd.concat(parts, axis=1).copy().assign(id=np.arange(rows))


def both_guaranteed(scores, labels):
    floors = {"accept.precision": 0.95, "reject.npv": 0.95}
    return tt.tune(scores, labels, {"actions": PEOPLE, "at_least": floors, "confidence": 0.95}).thresholds.values()


def accept_or_reject(method, rows, trials, seed=0):
    """How often both floors hold on the population, and the share sent to people. `method` gives two thresholds."""
    population, held, to_people = np.sort(expit(np.random.default_rng(0).normal(0, 3, 400_000))), [], []
    for trial in range(trials):
        random = np.random.default_rng([seed, trial])
        scores = expit(random.normal(0, 3, rows))
        high, low = np.searchsorted(population, list(method(scores, random.random(rows) < scores)))
        held.append(all(not len(side) or side.mean() >= 0.95 for side in (population[high:], 1 - population[:low])))
        to_people.append(max(high - low, 0) / len(population))
    return np.mean(held), np.mean(to_people)


def guaranteed_cascade(trials, seed=0):
    """How often a precision of 0.93 holds on the population, and the mean act rate."""
    config = {"objective": {**cascade("a", "b"), "at_least": {"precision": 0.93}, "confidence": 0.95}}
    population, found = answers(np.random.default_rng(0), 100_000, "a", "b"), []
    for trial in range(trials):
        actions = tt.tune_config(
            config, answers(np.random.default_rng([seed, trial, 1]), 3000, "a", "b")
        ).policy.decide(population)
        chance = np.concatenate([population[f"{name}_score"][actions == name] for name in "ab"])
        found.append((not len(chance) or chance.mean() >= 0.93, len(chance) / len(population)))
    return np.mean(found, axis=0)


def guaranteed_classes(trials, seed=0):
    """How often a precision of 0.8 holds in all of five classes at once, and the mean act rate."""
    objective = {"maximize": "act_rate", "at_least": {"precision": 0.8}, "confidence": 0.95, "every_class": True}
    found = []
    for trial in range(trials):
        random = np.random.default_rng([seed, trial])
        scores, kind = random.random(5000), random.integers(5, size=5000)
        result = tt.tune(scores, random.random(5000) < scores, {**objective, "per_class": True}, classes=kind)
        thresholds = np.minimum([part.threshold for part in result.classes.values()], 1)
        found.append((((1 + thresholds) / 2 >= 0.8).all(), 1 - thresholds.mean()))
    return np.mean(found, axis=0)
