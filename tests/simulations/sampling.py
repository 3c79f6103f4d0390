"""Evaluation sets that are drawn as real ones are, from a population whose true figures are known."""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, ndtr, ndtri

import threshold_tasks as tt
from tests.simulations.releases import flagged
from tests.simulations.sets import REWARDS

FLOOR = {"maximize": "act_rate", "at_least": {"precision": 0.9}}
OBJECTIVES = {
    "rewards": REWARDS,
    "smoothed F1": {"maximize": "f1", "estimator": "smoothed"},
    "precision 90%": FLOOR,
    "recall 80%": {"maximize": "precision", "at_least": {"recall": 0.8}},
    "act rate 30%": {"maximize": "recall", "at_most": {"act_rate": 0.3}},
    "F1 80%": {"maximize": "precision", "at_least": {"f1": 0.8}},
}
GUARANTEED = ("precision 90%", "recall 80%", "act rate 30%")
EASE, SPREAD = 1.0, 2.5

# A request's ease is normal, its score is expit(ease), and it is right with that chance.
_SCORES = expit(EASE + SPREAD * ndtri((np.arange(200_000) + 0.5) / 200_000))
_RIGHT_FROM = np.append(np.cumsum(_SCORES[::-1])[::-1], 0) / len(_SCORES)
PREVALENCE = _SCORES.mean()


def true_metrics(threshold):
    first = np.searchsorted(_SCORES, threshold)
    tp, acted = _RIGHT_FROM[first], 1 - first / len(_SCORES)
    return {
        "precision": tp / acted if acted else np.nan,
        "recall": tp / PREVALENCE,
        "act_rate": acted,
        "f1": 2 * tp / (acted + PREVALENCE),
        "reward per row": tp - 2 * (acted - tp),
    }


@dataclass(frozen=True)
class Design:
    """`keep` and `label` give each request's chance of being in the set, and of having a label."""

    data: dict = field(default_factory=dict)
    keep: object = None
    label: object = None
    users: int = 0
    correlation: float = 0.0
    """Of the labels of one user's rows."""
    rows: int = 3000

    def requests(self, random):
        """The users share part of their requests' ease and luck."""
        rows = self.rows * (10 if self.keep else 1)
        user = np.arange(rows) % (self.users or rows)
        shared = _latent_share(self.correlation)
        ease, luck = (
            shared**0.5 * random.normal(size=rows)[user] + (1 - shared) ** 0.5 * random.normal(size=rows)
            for _ in range(2)
        )
        frame = pd.DataFrame({"ease": EASE + SPREAD * ease, "user": user + random.integers(10**9), "weight": 1.0})
        frame["label"] = ndtr(luck) < expit(frame["ease"])
        if self.keep:
            chance = self.keep(expit(frame["ease"]), frame["label"])
            frame = frame.assign(weight=1 / chance)[random.random(rows) < chance][: self.rows]
        if self.label:
            frame["label"] = (
                frame["label"].astype(float).mask(random.random(len(frame)) > self.label(expit(frame["ease"])))
            )
        return frame.assign(score=expit(frame["ease"]))

    def config(self, objective, **data):
        return {"data": {"label": "label", "group": False, **self.data, **data}, "objective": objective}


@cache
def _latent_share(correlation):
    """The share of the variance in ease and luck that gives one user's labels this correlation."""
    first, second, own = np.random.default_rng(0).normal(size=(3, 2, 400_000))

    def labels(shared, draw):
        ease, luck = shared**0.5 * own + (1 - shared) ** 0.5 * draw
        return ndtr(luck) < expit(EASE + SPREAD * ease)

    return correlation and brentq(lambda s: np.corrcoef(labels(s, first), labels(s, second))[0, 1] - correlation, 0, 1)


WEIGHTED, GROUPED, BLANKS = {"weight": "weight"}, {"group": "user"}, {"unlabeled": "drop"}
DESIGNS = {
    "independent rows": Design(),
    "1 in 10 right rows, weighted": Design(WEIGHTED, keep=lambda score, right: np.where(right, 0.1, 1)),
    "1 in 10 wrong rows, weighted": Design(WEIGHTED, keep=lambda score, right: np.where(right, 1, 0.1)),
    "low scores thinned, weighted": Design(WEIGHTED, keep=lambda score, right: 0.05 + 0.95 * score**2),
    "1 in 10 wrong rows, prevalence": Design({"prevalence": PREVALENCE}, keep=lambda s, right: np.where(right, 1, 0.1)),
    "120 users, correlation 0.4": Design(GROUPED, users=120, correlation=0.4),
    "50 users, correlation 0.4": Design(GROUPED, users=50, correlation=0.4, rows=1250),
    "half the labels, at random": Design(BLANKS, label=lambda score: 0.5),
    "fewer labels at high scores": Design(BLANKS, label=lambda score: 1 - 0.85 * score**2),
    "1 in 50 labelled below 0.95": Design(BLANKS, label=lambda score: np.where(score < 0.95, 0.02, 1)),
    "a tenth labelled below 0.8": Design(BLANKS, label=lambda score: np.where(score < 0.8, 0.1, 1)),
}


def unnamed(design):
    """The same sets, with a config that says nothing of their groups."""
    return replace(design, data={})


def coverage(design, objective, trials, seed=0):
    """How often the 95% interval of the constrained metric, or else the 95% band of the value, holds the truth."""
    covered, wanted = [], OBJECTIVES[objective]
    for trial in range(trials):
        config = {**design.config(wanted), "credibility": 0.95}
        frame = design.requests(np.random.default_rng([seed, trial]))
        result = tt.tune_config(config, frame, uncertainty=len(wanted.keys() & {"at_least", "at_most"}) == 0)
        if result.status == "ok":
            name, interval = result.measure, result.uncertainty and result.uncertainty.band
            name, interval = next(((c.metric, c.interval) for c in result.constraints), (name, interval))
            covered.append(interval.low <= true_metrics(result.threshold)[name] <= interval.high)
    return np.mean(covered)


def guaranteed(design, objective):
    config = design.config({**OBJECTIVES[objective], "confidence": 0.95})
    return lambda frame: tt.tune_config(config, frame).threshold


def guarantee(design, objective, trials, seed=0, method=None):
    """How often a 95% guarantee holds on the population or never acts, and the mean true act rate."""
    wanted, method = OBJECTIVES[objective], method or guaranteed(design, objective)
    [(name, bound)], sign = wanted.get("at_least", wanted.get("at_most")).items(), 1 if "at_least" in wanted else -1
    found = [true_metrics(method(design.requests(np.random.default_rng([seed, trial])))) for trial in range(trials)]
    held = [not one["act_rate"] or sign * (one[name] - bound) >= 0 for one in found]
    return np.mean(held), np.mean([one["act_rate"] for one in found])


def false_blocks(design, objective, trials, seed=0, fresh=True):
    """The checks that blocked each harmless retrain, on a fresh sample or else on the same rows."""

    def trained(frame, random):
        return frame.assign(score=expit(frame["ease"] + random.normal(0, 0.3, len(frame))))

    found = []
    for trial in range(trials):
        random = np.random.default_rng([seed, trial])
        old = design.requests(random)
        new = design.requests(random) if fresh else old
        found.append(
            list(flagged(tt.compare(trained(old, random), trained(new, random), design.config(OBJECTIVES[objective]))))
        )
    return found
