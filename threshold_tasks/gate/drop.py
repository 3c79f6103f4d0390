"""How much worse one model is than another, and the standard error of that drop."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.core.bootstrap import Bootstrap
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.rows import Source, is_grouped
from threshold_tasks.core.tally import BUCKETS
from threshold_tasks.core.thresholds import Thresholds
from threshold_tasks.core.variance import effective_count, student_factor


@dataclass(frozen=True)
class Drop:
    old: float
    new: float
    size: float
    """`old` less `new`. Between samples of different sizes, it is corrected for the optimism of tuning."""
    standard_error: float


def quality(objective: CompiledObjective, bands: Floats) -> Any:
    """What models are compared on: the value. Any model meets the act-rate rule, so there it is the correct rate."""
    value = objective.shares(bands).tp if objective.is_act_rate_rule else objective.value(bands)
    return np.nan_to_num(value, posinf=1e100, neginf=-1e100)


def quality_of(
    thresholds: Thresholds, source: Source, objective: CompiledObjective, bands: Floats | None = None
) -> float:
    """The same for thresholds on some rows, whose `bands` may be known. This also gives a macro average."""
    if objective.macro:
        return objective.macro_value(thresholds, source)
    return float(quality(objective, thresholds.bands(source) if bands is None else bands))


def measure_drop(old: Bootstrap, new: Bootstrap, objective: CompiledObjective, paired: bool) -> Drop:
    before, after = (quality_of(side.fit.thresholds, side.rows, objective, side.fit.bands) for side in (old, new))
    values = (
        objective.overall(s.bands) if objective.macro else quality(objective, s.bands.sum(axis=1)) for s in (old, new)
    )
    old_errors, new_errors = (side[1:] - side[0] for side in values)
    if paired:
        return Drop(before, after, before - after, _downside_variance(old_errors - new_errors) ** 0.5)
    variances = np.array([_downside_variance(old_errors), _downside_variance(-new_errors)])
    sizes = np.array([old.rows.extent.size, new.rows.extent.size])
    # A value tuned on n rows is too high by a multiple of n ** (-2/3), so a small set gains more than a large one.
    optimism = np.max(np.array([old_errors.mean(), new_errors.mean()]) * sizes ** (2 / 3)) / sizes ** (2 / 3)
    size = before - after - (optimism[0] - optimism[1])
    return Drop(before, after, float(size), float(between_samples(variances, sizes)))


def _downside_variance(errors: Floats) -> float:
    """A variance from only the replicates that make the drop smaller, since the others cannot excuse it."""
    return float(2 * np.mean(np.minimum(errors - max(float(np.median(errors)), 0), 0) ** 2))


def between_samples(variances: Floats, sizes: Any) -> Floats:
    """The standard error of a difference. A few rows can all be right by luck, so both use the larger variance."""
    return np.sqrt(np.max(variances * sizes, axis=0) * np.sum(1 / sizes, axis=0))


def critical_value(alpha: float, rows: Floats | Ints, groups: Floats | None = None) -> Floats:
    """How many jackknife standard errors are beyond chance. Student's t is by its first-order expansion for rows."""
    normal = NormalDist().inv_cdf(1 - alpha)
    if groups is not None:
        return np.asarray(normal * student_factor(groups, alpha))
    return normal * (1 + (normal**2 + 1) / (4 * np.clip(rows, 1, BUCKETS)))


def groups_in(bands: Floats, source: Source, objective: CompiledObjective) -> Floats | None:
    """The effective number of groups in each segment of `bucket_bands`, or None if rows are independent."""
    return effective_count(objective.weight(bands).sum(axis=-1)) if is_grouped(source) else None
