"""The best cuts of a tally. Ties and constraints are settled here alone. Leading axes are separate tallies."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints, Mask
from threshold_tasks.core.bounds import formula_range
from threshold_tasks.core.formula import Formula
from threshold_tasks.core.metrics import Shares, evaluate
from threshold_tasks.core.objective import TOLERANCE, CompiledObjective, Constraint
from threshold_tasks.core.tally import above

Window = tuple[Ints, Ints]
"""For each cut below an action's rows, the lowest and the highest cut that may lie above them."""


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where no cut is feasible, `cuts` never act and `closest` is the cut that misses by least."""

    cuts: Ints
    feasible: Mask
    closest: Ints

    @property
    def nearest_feasible(self) -> Ints:
        """The cuts, with `closest` where they are infeasible. A replicate that barely misses should still act."""
        last = np.where(self.feasible, self.cuts[..., -1], self.closest)
        return np.concatenate([self.cuts[..., :-1], last[..., None]], axis=-1)


@dataclass(frozen=True, eq=False)
class _Curve:
    """For each cut: what each threshold adds to the value there, and how far the constraints are missed."""

    gains: list[Floats]
    shortfall: Floats
    tolerance: Any
    may_never_act: Any


def optimum(
    sums: Floats, objective: CompiledObjective, allowed: Mask | None = None, allowed_first: Mask | bool = True
) -> Optimum:
    """The best cuts that meet the constraints. Among equally good ones, those that act least.

    The last cut must be `allowed`, and with several, the first `allowed_first`.
    """
    curve = _curve(sums, objective)
    met = curve.shortfall == 0 if allowed is None else (curve.shortfall == 0) & allowed
    feasible = met.any(axis=-1)
    # Precision is undefined without acting. Such a constraint allows never acting, but that is not called feasible.
    met[..., 0] |= curve.may_never_act
    gains, windows, position = list(curve.gains), _windows(sums, objective), np.arange(sums.shape[-2])
    if on_first := [c for c in objective.constraints if c.action == 0 and len(gains) > 1]:
        acted, total = _acted_and_total(sums)
        holds = np.all([_shortfall(c, objective, acted, total) == 0 for c in on_first], axis=0)
        gains[0] = np.where(holds & allowed_first, gains[0], -np.inf)
    profiles = _profiles(gains, windows)
    if on_first or windows:
        feasible = feasible & (met & np.isfinite(profiles[-1])).any(axis=-1)
    cuts = [_first_best(np.where(met, profiles.pop(), -np.inf), curve.tolerance, met)]
    while profiles:
        within = position <= cuts[0][..., None]
        if window := windows.get(len(profiles)):
            low, high = (np.take_along_axis(end, cuts[0][..., None], -1) for end in window)
            within &= (low <= position) & (position <= high)
        cuts.insert(0, _first_best(np.where(within, profiles.pop(), -np.inf), curve.tolerance, within))
    closest = np.zeros_like(cuts[0])
    if not feasible.all():
        closest = _first_best(-np.where(np.isnan(curve.shortfall), np.inf, curve.shortfall), TOLERANCE)
    return Optimum(np.stack(cuts, axis=-1), feasible, closest)


def permitted(sums: Floats, objective: CompiledObjective) -> Mask:
    """The cuts that no constraint forbids."""
    curve = _curve(sums, objective)
    met = curve.shortfall == 0
    met[..., 0] = curve.may_never_act
    return met


def can_bound(objective: CompiledObjective) -> bool:
    """Whether an interval's sums give an upper bound on the value of every threshold inside it."""
    is_function = objective.rewards is None and not isinstance(objective.utility, Formula)
    return not is_function and all(c.action is None for c in objective.constraints)


def contenders(sums: Floats, objective: CompiledObjective) -> Mask:
    """The intervals that may hold a best threshold, because their upper bound reaches the best value at any edge."""
    curve = _curve(sums, objective)
    inside, total = sums[..., :-1, :], sums.sum(axis=-2, keepdims=True)
    least_shortfall = np.zeros(inside.shape[:-1])
    if objective.constraints or objective.rewards is None:
        right = objective.right[:, 0]
        steps = np.array([inside * marks for marks in (0, right, 1 - right, 1)])
        corners = objective.shares_by_cut(above(sums)[..., :-1, :] + steps, total)
        for constraint in objective.constraints:
            least_shortfall += constraint.shortfall(formula_range(constraint.measure, corners)[constraint.at_least])
    least = np.fmin.reduce(curve.shortfall, axis=-1, keepdims=True, initial=np.inf)
    best = np.max(_profiles(curve.gains)[-1], axis=-1, keepdims=True, where=curve.shortfall == 0, initial=-np.inf)
    if objective.rewards is None:
        assert isinstance(objective.utility, Formula)
        reach = np.fmax(formula_range(objective.utility, corners)[1], -np.inf)
        reach = np.where(least_shortfall <= TOLERANCE, reach, np.nan)
    else:
        rises = np.maximum(-np.diff(objective.rewards), 0).T
        weight = np.maximum(objective.weight(total), np.finfo(float).tiny)
        bounds = [gain[..., :-1] + inside @ rise / weight for gain, rise in zip(curve.gains, rises, strict=True)]
        bounds[-1] = np.where(least_shortfall == 0, bounds[-1], -np.inf)
        reach = _best_with_a_cut_inside(bounds)
    # If no cut is feasible, the search is for the one that misses by least.
    may_be_best = np.where(least > 0, least_shortfall <= least + TOLERANCE, reach >= best - curve.tolerance)
    return np.asarray(may_be_best & (objective.weight(inside) > 0))


def _best_with_a_cut_inside(bounds: list[Floats]) -> Floats:
    """For each interval, the most that all thresholds can add together if any one of them lies in it."""
    before, after = _profiles(bounds), _profiles([bound[..., ::-1] for bound in bounds[::-1]])[::-1]
    reach = before.pop()
    for profile, later in zip(before, after[1:], strict=True):
        reach = np.maximum(reach, profile + np.maximum.accumulate(later, axis=-1)[..., ::-1])
    return reach


def _curve(sums: Floats, objective: CompiledObjective) -> _Curve:
    acted, total = _acted_and_total(sums)
    shortfall, may_never_act = np.zeros(sums.shape[:-1]), np.True_
    if objective.constraints or objective.rewards is None:
        shares = objective.shares_by_cut(acted, total)
        for constraint in filter(objective.binds_last_cut, objective.constraints):
            missed = _shortfall(constraint, objective, acted, total, shares)
            shortfall, may_never_act = shortfall + missed, may_never_act & ~(missed[..., 0] > 0)
    if objective.rewards is None:
        values = _utility(objective, shares)
        best = np.max(values, axis=-1, keepdims=True, where=shortfall == 0, initial=-np.inf)
        return _Curve(
            [values], shortfall, TOLERANCE * np.where(np.isinf(best), 1, np.maximum(1, abs(best))), may_never_act
        )
    weight = np.maximum(objective.weight(total), np.finfo(float).tiny)
    steps = (objective.rewards[:, :-1] - objective.rewards[:, 1:]).T
    scale = total @ np.abs(steps).sum(axis=0) / weight
    return _Curve([acted @ step / weight for step in steps], shortfall, TOLERANCE * scale, may_never_act)


def _acted_and_total(sums: Floats) -> tuple[Floats, Floats]:
    acted = above(sums)
    return acted, acted[..., -1:, :] + sums[..., -1:, :]


def _shortfall(
    constraint: Constraint, objective: CompiledObjective, acted: Floats, total: Floats, shares: Shares | None = None
) -> Any:
    """At each cut, for a constraint on the rows above it or, if it is on the last action, below it."""
    if (action := constraint.action) is not None:
        band = np.maximum(total - acted, 0) if action == len(objective.actions) - 1 else acted
        shares = objective.judged_by(action).shares_by_cut(band, total)
    return constraint.shortfall(evaluate(constraint.measure, shares or objective.shares_by_cut(acted, total)))


def breaks_none(sums: Floats, objective: CompiledObjective) -> Mask:
    """The cuts at which each constraint holds, or is undefined."""
    acted, total = _acted_and_total(sums)
    broken = [_shortfall(constraint, objective, acted, total) > 0 for constraint in objective.constraints]
    return np.asarray(~np.any(broken, axis=0) & np.ones(sums.shape[:-1], bool))


def _windows(sums: Floats, objective: CompiledObjective) -> dict[int, Window]:
    """For each constrained action between the first and the last. Its measure only grows with its band."""
    windows: dict[int, Window] = {}
    for constraint in objective.constraints:
        if (action := constraint.action) is None or action in (0, len(objective.actions) - 1):
            continue
        shares = objective.judged_by(action).shares_by_cut(*_acted_and_total(sums))
        reached = np.maximum.accumulate(np.nan_to_num(evaluate(constraint.measure, shares)), axis=-1)
        low, high = windows.get(action, (np.zeros(reached.shape, int), np.indices(reached.shape)[-1]))
        for one in np.ndindex(reached.shape[:-1]):
            start = reached[one] - constraint.bound
            if constraint.at_least:
                high[one] = np.minimum(high[one], np.searchsorted(reached[one], start + TOLERANCE, "right") - 1)
            else:
                low[one] = np.maximum(low[one], np.searchsorted(reached[one], start - TOLERANCE))
        windows[action] = low, high
    return windows


def _window_max(values: Floats, low: Ints, high: Ints) -> Floats:
    """The largest of values[low], ..., values[high]. Two runs whose length is a power of two cover any window."""
    found, length, last = np.full(values.shape, -np.inf), 1, values.shape[-1] - 1
    while (wanted := high - low + 1 >= length).any():
        ends = (np.take_along_axis(values, np.clip(at, 0, last), -1) for at in (low, high - length + 1))
        found = np.where(wanted, np.maximum(*ends), found)
        values = np.maximum(values, values[..., np.minimum(np.arange(last + 1) + length, last)])
        length *= 2
    return found


def _utility(objective: CompiledObjective, shares: Shares) -> Floats:
    assert objective.utility is not None
    return np.fmax(evaluate(objective.utility, shares), -np.inf)  # An undefined utility counts as the worst.


def _profiles(gains: list[Floats], windows: dict[int, Window] | None = None) -> list[Floats]:
    """For each threshold and cut, the most that it and the higher thresholds can add together."""
    profiles = gains[:1]
    for action, gain in enumerate(gains[1:], 1):
        window = (windows or {}).get(action)
        profiles.append(
            gain + (_window_max(profiles[-1], *window) if window else np.maximum.accumulate(profiles[-1], axis=-1))
        )
    return profiles


def _first_best(values: Floats, tolerance: Any, among: Mask | bool = True) -> Ints:
    return np.asarray(((values >= values.max(axis=-1, keepdims=True) - tolerance) & among).argmax(axis=-1))
