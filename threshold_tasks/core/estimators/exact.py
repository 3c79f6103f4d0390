"""The exact estimator: the thresholds that are best on the evaluation set itself."""

from dataclasses import replace

import numpy as np

from threshold_tasks.core.arrays import Ints
from threshold_tasks.core.estimators.base import Estimator, Fit
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.optimum import optimum
from threshold_tasks.core.rows import Source
from threshold_tasks.core.search import is_exact, refined_tally
from threshold_tasks.core.tally import Tally, bands
from threshold_tasks.core.thresholds import Thresholds


class Exact(Estimator):
    def choose(self, source: Source, objective: CompiledObjective) -> Fit:
        return self.best_of(refined_tally(source, objective), source, objective)

    def best_of(self, tally: Tally, source: Source, objective: CompiledObjective) -> Fit:
        """The fit, from the source's `refined_tally`."""
        best = optimum(tally.sums, objective)
        thresholds, taken = Thresholds(tally.thresholds(best.cuts)), bands(tally.sums, best.cuts)
        if best.feasible:
            return replace(Fit.feasible(thresholds, taken), approximate=not is_exact(source, objective))
        never = np.zeros_like(best.cuts)
        return Fit(
            "infeasible",
            Thresholds(tally.thresholds(never)),
            bands(tally.sums, never),
            float(tally.thresholds(best.closest)),
            bands_at_closest=bands(tally.sums, np.full_like(never, best.closest)),
        )

    def cuts(self, tally: Tally, objective: CompiledObjective, source: Source) -> Ints:
        return optimum(tally.sums, objective).nearest_feasible
