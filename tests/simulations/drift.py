"""Live traffic that has drifted in a known way, and what the monitor says of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from tests.simulations.releases import release
from tests.simulations.sets import REWARDS
from threshold_tasks.monitor import compare_scores, read_live


@dataclass(frozen=True)
class Traffic:
    """The two labels' scores are normal in log odds, and the score is the chance of being right."""

    prevalence: float
    separation: float
    rewards: dict
    accepted_rows: int
    live_rows: int
    fallen_to: float

    def rows(self, random, count, prevalence=None):
        label = random.random(count) < (prevalence or self.prevalence)
        evidence = self.separation * random.normal(self.separation * (label - 0.5))
        return pd.DataFrame({"score": expit(logit(self.prevalence) + evidence), "label": label})

    def live(self, random, drift):
        if drift == "other requests":  # Each score is right as often as before, but high ones are rarer.
            rows = self.rows(random, 4 * self.live_rows)
            return rows[random.random(len(rows)) < 1 - 0.7 * rows["score"] ** 0.25][: self.live_rows]
        rows = self.rows(random, self.live_rows, self.fallen_to if drift == "lower prevalence" else None)
        if drift == "other answers":  # The scores are as before, but a fifth of the right rows are wrong now.
            rows["label"] &= random.random(len(rows)) < 0.8
        return rows


TRAFFIC = {
    "support": Traffic(0.65, 2.0, REWARDS["rewards"], 1500, 500, 0.45),
    "fraud": Traffic(0.003, 2.2, {"right": 100, "wrong": -5}, 100_000, 100_000, 0.0005),
}
DRIFTS = ("none", "other requests", "lower prevalence")


def monitor(frame, objective, data=None):
    """A function that monitors live rows against a run that was accepted on this frame."""
    accepted = release(frame, objective, data or {"label": "label"})
    return lambda live, tolerance=None: compare_scores(accepted, read_live(accepted.config, accepted, live), tolerance)


def trials(traffic, drift, count, labelled=0.0, seed=0):
    """Yield the accepted rows, the live rows, the monitor's result, and the live rows' true precision and value."""
    for trial in range(count):
        random = np.random.default_rng([seed, trial])
        accepted, live = traffic.rows(random, traffic.accepted_rows), traffic.live(random, drift)
        shown = live.assign(label=live["label"].astype(float).mask(random.random(len(live)) >= labelled))
        found = monitor(accepted, {"rewards": traffic.rewards})(shown)
        right = live["label"][live["score"] >= found.thresholds["act"]]
        value = np.where(right, traffic.rewards["right"], traffic.rewards["wrong"]).sum() / len(live)
        yield accepted, live, found, right.mean(), value


def rates(traffic, drift, count, labelled=0.0, seed=0):
    """How often the ranges hold the true precision and value, and how often the monitor alarms."""
    rows = [
        (
            one.precision.low <= precision <= one.precision.high,
            one.value.low <= value <= one.value.high,
            one.verdict == "alarm",
        )
        for _, _, one, precision, value in trials(traffic, drift, count, labelled, seed)
    ]
    return np.mean(rows, axis=0)
