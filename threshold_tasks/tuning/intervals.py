"""A 95% interval for a metric at fixed thresholds."""

from functools import partial

import numpy as np

from threshold_tasks.core.arrays import Floats
from threshold_tasks.core.metrics import Shares, evaluate
from threshold_tasks.core.objective import CompiledObjective, Constraint
from threshold_tasks.core.rows import Source
from threshold_tasks.core.thresholds import Thresholds
from threshold_tasks.core.variance import Sample, effective_count, large_sample, sample_at, units_of
from threshold_tasks.tuning.posterior import DRAWS, bucket_draws, drawn_bands

_Z95 = 1.959963984540054


def metric_interval(
    constraint: Constraint, source: Source, objective: CompiledObjective, thresholds: Thresholds, bands: Floats
) -> tuple[float, float]:
    """Wilson's interval for a share of rows. For any other metric, quantiles of posterior draws."""
    if constraint.name == "cost":
        low, high = np.quantile(objective.cost(drawn_bands(source, thresholds)[:, 0]), [0.025, 0.975])
        return low, high
    shares, weight = objective.shares_for(constraint.action, bands), float(objective.weight(bands).sum())
    large = large_sample(source, objective, thresholds, bands, constraint.action)
    sample, cut = (large, 0) if large else sample_at(source, objective, thresholds, constraint.action)
    if constraint.proportion is None:
        drawn = _cell_draws(np.array(list(vars(shares).values())) * weight, sample, cut)
        low, high = np.quantile(evaluate(constraint.measure, Shares(*(drawn / drawn.sum(axis=0)))), [0.025, 0.975])
        return low, high
    hits, trials = (float(shares.sum(cells)) * weight for cells in constraint.proportion)
    if trials <= 0:
        return 0.0, 1.0
    return units_of(sample, constraint.proportion, cut).interval(trials, hits / trials, partial(_wilson, hits / trials))


def _wilson(share: float, trials: float) -> tuple[float, float]:
    centre, size = share * trials + _Z95**2 / 2, trials + _Z95**2
    reach = _Z95 * (max(0.0, share * (1 - share) * trials) + _Z95**2 / 4) ** 0.5
    return max(0.0, (centre - reach) / size), min(1.0, (centre + reach) / size)


def _cell_draws(cells: Floats, sample: Sample | None, cut: int) -> Floats:
    """The weight of the four cells, shaped (cells, draws). The prior is one row in each."""
    random, unit = np.random.default_rng(0), sample.typical_weights()[:, [cut]] if sample else np.ones((4, 1))
    if sample is None or sample.by_bucket is None:
        return unit * random.standard_gamma(cells[:, None] / unit + 1, (4, DRAWS))
    by_bucket = sample.by_bucket[..., cut]
    draws = bucket_draws(random, DRAWS, effective_count(by_bucket.sum(axis=0)))
    return np.asarray(by_bucket @ draws.T + unit * random.standard_exponential((4, DRAWS)))
