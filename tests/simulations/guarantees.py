"""Whether guaranteed constraints hold on fresh data."""

import numpy as np
from scipy import stats

import threshold_tasks as tt
from tests.simulations.populations import Population, curve

SAMPLES = 400
FLOOR, CONFIDENCE = 0.9, 0.95
PRECISION = {"maximize": "act_rate", "at_least": {"precision": FLOOR}}
GRID = np.linspace(0, 0.99, 100)  # MAPIE's default.

POPULATIONS = {
    "calibrated, uniform": curve(lambda score: score, 1),
    "square root": curve(np.sqrt, 1),
    "overlapping betas": Population(0.6, stats.beta(4, 2), stats.beta(2, 3), 1),
    "ceiling of 0.96": curve(lambda score: np.minimum(0.96, 0.3 + score), 1),
    "piled up near 1": Population(0.75, stats.beta(6, 0.7), stats.beta(2, 1.5), 1),
    "0.895 throughout": curve(lambda score: 0.895 + 0 * score, 1),
}
OTHERS = [
    {"maximize": "precision", "at_least": {"recall": 0.8}},
    {"maximize": "recall", "at_most": {"fpr": 0.1}},
    {"maximize": "act_rate", "at_least": {"accuracy": 0.68}},
    {"maximize": "act_rate", "at_least": {"precision": 0.8}, "at_most": {"wrong_rate": 0.11}},
    {"maximize": "f1", "at_least": {"precision": 0.8, "recall": 0.5}, "at_most": {"act_rate": 0.6}},
]


def ours(scores, labels, objective=PRECISION):
    return tt.tune(scores, labels, {**objective, "confidence": CONFIDENCE}).threshold


def unguaranteed(scores, labels):
    return tt.tune(scores, labels, PRECISION).threshold


def bonferroni(scores, labels):
    """Exact binomial tests on 100 thresholds, each with a hundredth of the risk."""
    acted, right = (len(side) - np.searchsorted(np.sort(side), GRID) for side in (scores, scores[labels]))
    return GRID[stats.binom.sf(right - 1, acted, FLOOR) <= (1 - CONFIDENCE) / len(GRID)].min(initial=np.inf)


def simulate(method, population, rows, objective=PRECISION, samples=SAMPLES):
    """The share of samples whose threshold truly keeps the constraints or never acts, and the mean true act rate."""
    random = np.random.default_rng(rows)
    thresholds = np.array([method(*population.sample(random, rows)) for _ in range(samples)])
    tp, fp = population.shares(thresholds)
    wrong = 1 - population.prevalence
    true = {
        "precision": tp / np.maximum(tp + fp, 1e-300),
        "recall": tp / population.prevalence,
        "fpr": fp / wrong,
        "accuracy": tp + wrong - fp,
        "wrong_rate": fp,
        "act_rate": tp + fp,
    }
    kept = [true[name] >= bound for name, bound in objective.get("at_least", {}).items()]
    kept += [true[name] <= bound for name, bound in objective.get("at_most", {}).items()]
    return np.mean(np.all(kept, axis=0) | np.isinf(thresholds)), np.mean(tp + fp)
