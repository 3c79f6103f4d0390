"""The guaranteed estimator: the best thresholds among those whose constraints are proven to hold on fresh data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.core.certify import certified, constraint_units
from threshold_tasks.core.estimators.base import Estimator, Fit
from threshold_tasks.core.estimators.smoothed import smoothed_cuts
from threshold_tasks.core.moments import with_moments
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.optimum import Optimum, optimum
from threshold_tasks.core.rows import Source
from threshold_tasks.core.tally import Tally, bands, bucket_tally, join_edges, rank_edges, tally
from threshold_tasks.core.thresholds import Thresholds
from threshold_tasks.core.variance import Units

_CANDIDATES = 4096
_MAX_GROWTH = 1000


@dataclass(frozen=True)
class Guaranteed(Estimator):
    confidence: float
    smoothed: bool = False
    """Whether to take the proven threshold nearest to the smoothed one, in place of the best."""

    def choose(self, source: Source, objective: CompiledObjective) -> Fit:
        # The candidates lie at fixed ranks, because choosing them by the labels would void the tests.
        counts = self._counted(source, partial(tally, edges=rank_edges(source, _CANDIDATES)))
        sums, units = counts.sums[:, : objective.columns], constraint_units(source, counts.edges, objective)
        cuts = (proven := self.optimum(sums, objective, units)).cuts * proven.feasible
        if cuts[-1] and self.smoothed:
            cuts = smoothed_cuts(counts.sums, objective, certified(sums, objective, self.confidence, units))
        thresholds, taken = Thresholds(counts.thresholds(cuts)), bands(sums, cuts)
        if cuts[-1]:
            return Fit.feasible(thresholds, taken)
        unproven = optimum(sums, objective)
        if unproven.feasible and not unproven.cuts[-1]:
            return Fit.feasible(thresholds, taken)
        # A set that is only just large enough falls short on most fresh samples, so ask for more confidence.
        stricter = Guaranteed(1 - (1 - self.confidence) / 10)
        for growth in np.geomspace(1, _MAX_GROWTH, 50)[1:]:
            if cut := stricter.optimum(sums * growth, objective, units).cuts[-1]:
                return Fit("infeasible", thresholds, taken, float(counts.thresholds(cut)), growth * source.extent.size)
        return Fit("infeasible", thresholds, taken, float(counts.thresholds(unproven.cuts[-1] or unproven.closest)))

    def tally(self, source: Source, objective: CompiledObjective, fit: Fit) -> Tally:
        return self._counted(source, partial(bucket_tally, edges=join_edges(rank_edges(source), fit.thresholds.common)))

    def cuts(self, tally: Tally, objective: CompiledObjective, source: Source) -> Ints:
        sums, units = tally.sums[..., : objective.columns], constraint_units(source, tally.edges, objective)
        if not self.smoothed:
            return self.optimum(sums, objective, units).nearest_feasible
        pairs = zip(tally.sums[:, 0], certified(sums[:, 0], objective, self.confidence, units), strict=True)
        return np.array([[smoothed_cuts(replicate, objective, proven)] for replicate, proven in pairs])

    def like_for_like(self, *fits: Fit) -> Estimator:
        return Guaranteed(self.confidence)

    def optimum(self, sums: Floats, objective: CompiledObjective, units: dict[str, Units]) -> Optimum:
        """The best of the proven cuts. Leading axes are separate sets, which must be of about the same size."""
        last, first = (certified(sums, objective, self.confidence, units, first) for first in (False, True))
        return optimum(sums, objective, last, first)

    def _counted(self, source: Source, count: Callable[[Source], Tally]) -> Tally:
        return count(with_moments(source) if self.smoothed else source)
