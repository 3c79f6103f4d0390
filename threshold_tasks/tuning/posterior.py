"""How sure a result is: draws from the Dirichlet posterior over outcomes, with a uniform prior."""

from dataclasses import dataclass

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.core.buckets import bucket_bands, with_buckets
from threshold_tasks.core.certify import constraint_units
from threshold_tasks.core.estimators import Guaranteed
from threshold_tasks.core.metrics import evaluate
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.optimum import optimum
from threshold_tasks.core.rows import Source, is_grouped, is_weighted
from threshold_tasks.core.tally import BUCKETS, Tally, above, bands, tally
from threshold_tasks.core.thresholds import Thresholds
from threshold_tasks.core.variance import effective_groups, student_factor
from threshold_tasks.data.compile import CompiledSet

DRAWS = 1000
_CELLS = 4_000_000  # The most numbers to draw; sets with many kinds of row get fewer draws.


@dataclass(frozen=True, eq=False)
class Posterior:
    """`mean`, `low` and `high` follow the last threshold over every cut. `cuts` is each draw's best."""

    mean: Floats
    low: Floats
    high: Floats
    cuts: Ints


def bands_along(sums: Floats, cuts: Ints) -> Floats:
    """The bands for every position of the last threshold. The other thresholds stay, unless it passes them."""
    position = np.arange(sums.shape[-2])[:, None]
    moving = np.hstack([np.minimum(cuts[:-1], position), position])
    return bands(sums[..., None, :, :], moving)


def values_along(sums: Floats, cuts: Ints, objective: CompiledObjective) -> Floats:
    """objective.value(bands_along(...)), computed without the bands, which are large for many draws."""
    acted = above(sums)
    total = acted[..., -1:, :] + sums[..., -1:, :]
    if objective.rewards is None:
        assert objective.utility is not None
        return np.asarray(evaluate(objective.utility, objective.shares_by_cut(acted, total)))
    value = total @ objective.rewards[:, -1] + acted @ (objective.rewards[:, -2] - objective.rewards[:, -1])
    for index, cut in enumerate(cuts[:-1]):
        gain = acted @ (objective.rewards[:, index] - objective.rewards[:, index + 1])
        value += gain[..., np.minimum(cut, np.arange(sums.shape[-2]))]
    return np.asarray(value / objective.weight(total))


def posterior(source: Source, by_bucket: Tally, compiled: CompiledSet, cuts: Ints, credibility: float) -> Posterior:
    """Sample the posterior. Each draw reweights all intervals at once, so it has a whole value curve and a best cut."""
    objective, estimator, kinds = compiled.objective, compiled.estimator, compiled.objective.kinds
    sums, random = by_bucket.pooled.sums, np.random.default_rng(0)
    count = max(50, min(DRAWS, _CELLS // sums.size))
    # The prior is one row of each kind that every threshold acts on, and one that none does.
    prior, weight = np.zeros_like(sums), sums[:, :kinds].sum(axis=0)
    rows = tally(source.unweighted(), np.empty(0)).sums[0] if is_weighted(source) else weight
    prior[[0, -1], :kinds] = np.where(rows > 0, weight / np.maximum(rows, 1), weight.sum() / rows.sum())
    if sums.shape[-1] == kinds and np.array_equal(weight, rows) and not ((sums % 1).any() or is_grouped(source)):
        draws = random.standard_gamma(sums + prior, (count, *sums.shape))
    else:  # These are not counts of independent rows, so weigh whole buckets instead.
        draws = np.tensordot(bucket_draws(random, count, effective_groups(source)), by_bucket.sums, axes=1)
        draws[:, [0, -1]] += prior[[0, -1]] * random.standard_exponential((count, 2, sums.shape[-1]))
    if compiled.data.prevalence and sums.shape[-1] == kinds:  # The share of right rows is known, so it does not vary.
        for marks in (objective.right[:, 0], objective.wrong[:, 0]):
            draws *= 1 + marks * (weight @ marks / (draws.sum(axis=1) @ marks) - 1)[:, None, None]
    values = values_along(draws, cuts, objective)
    mean = values.mean(axis=0) if objective.rewards is None else values_along(sums + prior, cuts, objective)
    # A sort is several times faster than np.quantile here, and puts the NaN of an undefined metric last.
    tail = round((count - 1) * (1 - credibility) / 2)
    low, high = np.sort(values.T)[:, [tail, -1 - tail]].T
    if isinstance(estimator, Guaranteed):
        best = estimator.optimum(draws, objective, constraint_units(source, by_bucket.edges, objective))
    else:
        best = optimum(draws, objective)
    return Posterior(mean, low, high, best.cuts)


def drawn_bands(source: Source, thresholds: Thresholds, classes: int = 0) -> Floats:
    """A Bayesian bootstrap at fixed thresholds, shaped (draws, classes or 1, actions, columns)."""
    by_bucket = bucket_bands(source := source.map_columns(with_buckets), thresholds, "predicted", classes)
    count = max(100, min(DRAWS, _CELLS // by_bucket[0].size))
    return np.tensordot(bucket_draws(np.random.default_rng(0), count, effective_groups(source)), by_bucket, 1)


def bucket_draws(random: np.random.Generator, count: int, groups: float, inflation: float = 1.0) -> Floats:
    """Weights of a Bayesian bootstrap, shaped (draws, buckets). They vary more where few groups show the variance."""
    if groups < np.inf:
        inflation *= student_factor(groups) ** 2 * (groups + 1) / max(groups - 1, 1)
    return random.gamma(1 / inflation, inflation, (count, BUCKETS))
