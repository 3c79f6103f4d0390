"""Score distributions whose true rewards are known. None was used to set the smoothed estimator's constants."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats
from scipy.special import expit

import threshold_tasks as tt

SAMPLES = 400
SEED = 7_351


@dataclass(frozen=True)
class Population:
    """The scores of right and of wrong rows. Their survival functions give a threshold's true reward."""

    prevalence: float
    right: object
    wrong: object
    cost: float

    def sample(self, random, rows):
        labels = random.random(rows) < self.prevalence
        right, wrong = (side.rvs(size=rows, random_state=random) for side in (self.right, self.wrong))
        return np.where(labels, right, wrong), labels

    def shares(self, threshold):
        """The true shares of all rows that are acted on and right, and acted on and wrong."""
        return self.prevalence * self.right.sf(threshold), (1 - self.prevalence) * self.wrong.sf(threshold)

    def reward(self, threshold):
        right, wrong = self.shares(threshold)
        return right - self.cost * wrong

    @cached_property
    def best(self):
        return self.reward(np.linspace(*self.right.ppf([1e-9, 1 - 1e-9]), 200_001)).max()


def curve(chance, cost):
    """Uniform scores, with this chance of being right."""
    edges = np.linspace(0, 1, 2001)
    right = chance((edges[1:] + edges[:-1]) / 2)
    return Population(right.mean(), *(stats.rv_histogram((side, edges)) for side in (right, 1 - right)), cost)


SMOOTH = {
    "normal, unequal spread": Population(0.55, stats.norm(1.7, 0.8), stats.norm(), 1.5),
    "normal, far apart": Population(0.3, stats.norm(3), stats.norm(), 4),
    "piled up near 1": Population(0.8, stats.beta(8, 0.8), stats.beta(2.5, 1.8), 5),
    "gamma": Population(0.45, stats.gamma(6), stats.gamma(3), 2),
    "Gumbel": Population(0.5, stats.gumbel_r(2, 1.5), stats.gumbel_r(), 1),
    "1.5% positives": Population(0.015, stats.norm(2.2), stats.norm(), 0.04),
    "8% positives": Population(0.08, stats.beta(5, 2.5), stats.beta(2, 6), 0.3),
    "concave": curve(lambda score: 1 - (1 - score) ** 2, 3),
    "ceiling of 0.93": curve(lambda score: 0.05 + 0.88 * expit(8 * (score - 0.55)), 1.5),
}
SHARP = {
    "step, 0.15 to 0.9": curve(lambda score: np.where(score > 0.55, 0.9, 0.15), 2),
    "step, 0.25 to 0.85": curve(lambda score: np.where(score > 0.35, 0.85, 0.25), 1),
    "step, 0.01 to 0.99": curve(lambda score: np.where(score > 0.7, 0.99, 0.01), 5),
    "two steps": curve(lambda score: np.select([score > 0.65, score > 0.3], [0.92, 0.5], 0.08), 2),
}


def loss_ratio(population, rows, samples=SAMPLES, seed=SEED):
    random, rewards = np.random.default_rng([seed, rows]), {"right": 1, "wrong": -population.cost}
    thresholds = [
        [tt.tune(*sample, {"rewards": rewards, "estimator": name}).threshold for name in ("exact", "smoothed")]
        for sample in (population.sample(random, rows) for _ in range(samples))
    ]
    exact, smoothed = (population.best - population.reward(np.array(thresholds))).mean(axis=0)
    return smoothed / exact


def spread_ratio(population, objective, rows, samples=SAMPLES, seed=SEED):
    """The standard deviation of the true act rate under the smoothed estimator, over that under the exact optimum."""
    random = np.random.default_rng([seed, rows])
    thresholds = [
        [tt.tune(*sample, {**objective, "estimator": name}).threshold for name in ("exact", "smoothed")]
        for sample in (population.sample(random, rows) for _ in range(samples))
    ]
    exact, smoothed = sum(population.shares(np.array(thresholds))).std(axis=0)
    return smoothed / exact
