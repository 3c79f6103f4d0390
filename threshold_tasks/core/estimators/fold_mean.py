"""The fold_mean estimator: the mean of the cross-validation folds' best thresholds."""

from statistics import mean

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.core.categories import category_sizes
from threshold_tasks.core.estimators.base import Estimator, Fit
from threshold_tasks.core.estimators.exact import Exact
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.optimum import optimum
from threshold_tasks.core.rows import Source
from threshold_tasks.core.search import category_optima
from threshold_tasks.core.tally import Tally, bucket_tally, coarse_edges
from threshold_tasks.core.thresholds import Thresholds


class FoldMean(Estimator):
    def choose(self, source: Source, objective: CompiledObjective) -> Fit:
        folds = category_optima(source, objective, "fold", np.flatnonzero(category_sizes(source, "fold"))).values()
        best = np.array([fold.thresholds for fold in folds]).reshape(len(folds), len(objective.actions) - 1)
        thresholds = Thresholds(_mean(best, np.array([fold.highest_score for fold in folds])))
        return Fit.feasible(thresholds, thresholds.bands(source))

    def tally(self, source: Source, objective: CompiledObjective, fit: Fit) -> Tally:
        folds = len(category_sizes(source, "fold"))
        edges = coarse_edges(source, folds * objective.columns, fit.thresholds.common)
        return bucket_tally(source, edges, "fold", folds)

    def cuts(self, tally: Tally, objective: CompiledObjective, source: Source) -> Ints:
        best = tally.thresholds(optimum(tally.sums, objective).cuts)
        occupied = objective.weight(tally.sums[..., :-1, :]) > 0
        highest, has_scores = tally.edges[occupied.argmax(axis=-1)], occupied.any(axis=-1)
        means = [_mean(best[r, folds], highest[r, folds]) for r, folds in enumerate(has_scores)]
        return tally.cuts(np.array(means))[:, None]

    def like_for_like(self, *fits: Fit) -> Estimator:
        return Exact()


def _mean(best: Floats, highest: Floats) -> Floats:
    """Average thresholds shaped (folds, thresholds).

    A fold that never takes an action counts as its highest score, unless no fold takes that action.
    """
    finite = np.minimum(best.T, highest)
    # statistics.mean rounds only once, so folds that agree on a score give exactly that score, and act on it.
    return np.array([mean(row.tolist()) if np.isfinite(best[:, i]).any() else np.inf for i, row in enumerate(finite)])
