"""Simulated streams of requests, and the regret of a learner that decides them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

ROUNDS = 3600


@dataclass(frozen=True)
class Example:
    """The share of right rows, the score distributions of right and wrong rows, and the costs of both errors."""

    share: float
    right: Any
    wrong: Any
    miss: float
    false_act: float = 1

    @property
    def objective(self):
        return {"maximize": f"-{self.miss}*fn - {self.false_act}*fp"}

    def draw(self, seed):
        """Return the scores and labels of ROUNDS requests, and the expected gain from acting on each."""
        random = np.random.default_rng(seed)
        labels = random.permutation(np.arange(ROUNDS) < self.share * ROUNDS)
        scores = np.where(labels, *(each.rvs(ROUNDS, random_state=random) for each in (self.right, self.wrong)))
        right, wrong = self.share * self.right.pdf(scores), (1 - self.share) * self.wrong.pdf(scores)
        return scores.tolist(), labels.tolist(), (right * self.miss - wrong * self.false_act) / (right + wrong)


# The example in FINRA's thresholding guide.
GUIDE = Example(1 / 6, stats.beta(5, 1), stats.beta(2, 3), 10)
# For uniform scores: the chance of being right at each score, and the best threshold for rewards of 1, -2 and 0.
SHAPES = {
    "a step": (lambda s: np.where(s > 0.55, 0.85, 0.2), 0.55),
    "a shallow step": (lambda s: np.where(s > 0.25, 0.78, 0.5), 0.25),
    "a ceiling": (lambda s: np.minimum(0.8, 2 * s), 1 / 3),
    "a dip": (lambda s: np.select([s > 0.75, s > 0.6, s > 0.3], [0.9, 0.45, 0.95], 0.15), 0.3),
}


def play(learner, scores, labels):
    """Decide each request, and reveal its label if it was acted on. Return which rounds acted and which explored."""
    acted, explored = [], [learner.explored]
    for score, label in zip(scores, labels, strict=True):
        acted.append(learner.decide(score))
        explored.append(learner.explored)
        if acted[-1]:
            learner.observe(score, label)
    return np.array(acted), np.diff(explored)


def regret(acted, gains):
    """Return the expected utility lost per round, compared with knowing each score's true chance of being right."""
    return float((np.maximum(gains, 0) - gains * acted).mean())
