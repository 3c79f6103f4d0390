"""An objective, compiled to linear maps over a tally's additive columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from threshold_tasks.core.arrays import Floats
from threshold_tasks.core.categories import category_sizes
from threshold_tasks.core.formula import Formula
from threshold_tasks.core.metrics import Proportion, Shares, Utility, evaluate
from threshold_tasks.core.rows import Source
from threshold_tasks.core.thresholds import Thresholds

# Differences below this share of a quantity's scale are rounding error.
TOLERANCE = 1e-12


@dataclass(frozen=True)
class Constraint:
    """A bound on a measure. For a constraint on one `action`, the four cells are as if it alone were acting."""

    name: str
    measure: Formula
    bound: float
    at_least: bool
    proportion: Proportion | None = None
    """Set if the measure is a share of rows."""
    action: int | None = None
    in_each: bool = False
    """Whether it must hold in every segment, or every class."""

    def shortfall(self, value: Any) -> Any:
        """How far a value is on the wrong side of the bound: 0 where it holds, NaN where undefined.

        An action that takes no rows breaks no constraint on a share of them.
        """
        gap = (self.bound - value) * (1 if self.at_least else -1)
        holds = (gap <= TOLERANCE * max(1.0, abs(self.bound))) | (np.isnan(gap) & (self.action is not None))
        return np.where(holds, 0.0, gap)


@dataclass(frozen=True, eq=False)
class CompiledObjective:
    """`right` and `rewards` are shaped (columns, actions).

    `right` is 1 where that action is right for that kind of row. `rewards` is None for a utility that is
    not linear. Methods take `bands`: the column sums of the rows that each action gets, (..., actions, columns).
    """

    actions: tuple[str, ...]
    kinds: int
    right: Floats
    rewards: Floats | None
    utility: Utility | None = None
    constraints: tuple[Constraint, ...] = ()
    labelled: bool = True
    costs: Floats | None = None
    """In a cascade, what a row that gets each action has paid on its way there."""
    macro: bool = False
    """Whether the utility is averaged over the classes: see `overall`."""
    tiers: int = 1
    """How many sets of rewards there are for classes. Each has its own run of kinds."""

    @property
    def columns(self) -> int:
        """The number of additive columns: a weight for each kind of row, then the amounts."""
        return len(self.right)

    @property
    def metric(self) -> str | None:
        """The name of the metric, when the objective maximises just one."""
        return str(self.utility.tree) if isinstance(self.utility, Formula) and self.utility.is_name else None

    @property
    def is_act_rate_rule(self) -> bool:
        return self.metric == "act_rate" and all(c.measure.names == ("act_rate",) for c in self.constraints)

    @cached_property
    def _is_kind(self) -> Floats:
        return (np.arange(len(self.right)) < self.kinds).astype(float)

    @cached_property
    def wrong(self) -> Floats:
        return self._is_kind[:, None] - self.right

    def weight(self, sums: Floats) -> Any:
        return sums @ self._is_kind

    def padded(self, sums: Floats) -> Floats:
        """The sums of rows that have no amounts, with zeros for those."""
        return np.pad(sums, [(0, 0)] * (sums.ndim - 1) + [(0, self.columns - sums.shape[-1])])

    def shares(self, bands: Floats) -> Shares:
        """The shares of true and false positives and negatives. Every action but the last counts as acting."""
        right, wrong = ((bands * marks.T).sum(axis=-1) for marks in (self.right, self.wrong))
        with np.errstate(all="ignore"):
            total = (right + wrong).sum(axis=-1, keepdims=True)
            right, wrong = right / total, wrong / total
        return Shares(right[..., :-1].sum(-1), wrong[..., :-1].sum(-1), wrong[..., -1], right[..., -1])

    def shares_by_cut(self, acted: Floats, total: Floats) -> Shares:
        """The four shares at each cut of the last threshold, when one label judges every action."""
        weight = self.weight(total)
        with np.errstate(all="ignore"):
            return Shares(*(cell / weight for cell in self.cells(acted, total)))

    def cells(self, acted: Floats, total: Floats) -> tuple[Floats, ...]:
        """The weight of tp, fp, tn and fn."""
        tp, fp, right, wrong = (s @ m[:, 0] for s in (acted, total) for m in (self.right, self.wrong))
        return tp, fp, wrong - fp, right - tp

    def judged_by(self, action: int) -> Self:
        """An objective in which this action's label says what is right for all."""
        return replace(self, right=self.right[:, [action] * len(self.actions)])

    def binds_last_cut(self, constraint: Constraint) -> bool:
        return constraint.action in (None, len(self.actions) - 1) or len(self.actions) == 2

    def measured(self, constraint: Constraint, bands: Floats) -> Any:
        """The value of a constraint's measure."""
        if constraint.name == "cost":
            return self.cost(bands)
        return evaluate(constraint.measure, self.shares_for(constraint.action, bands))

    def shares_for(self, action: int | None, bands: Floats) -> Shares:
        """The four shares as if only this action were acting, or else as they are."""
        if action is None:
            return self.shares(bands)
        return self.judged_by(action).shares_by_cut(bands[..., action, :], bands.sum(axis=-2))

    def meets_constraints(self, bands: Floats) -> Any:
        """A measure that is undefined breaks none."""
        broken = [c.shortfall(self.measured(c, bands)) > 0 for c in self.constraints]
        return ~np.any(broken, axis=0) & np.ones(bands.shape[:-2], bool)

    def cost(self, bands: Floats) -> Any:
        """The mean cost of a request."""
        assert self.costs is not None
        with np.errstate(all="ignore"):
            return (bands * self.costs.T).sum(axis=(-2, -1)) / self.weight(bands).sum(axis=-1)

    def overall(self, by_class: Floats) -> Any:
        """The value, from bands by class. A macro average leaves out the classes that have no right row."""
        if not self.macro:
            return self.value(by_class.sum(axis=-3))
        counts = by_class.sum(axis=-2) @ self.right[:, 0] > 0
        return np.where(counts, self.value(by_class), 0).sum(axis=-1) / np.maximum(counts.sum(axis=-1), 1)

    def macro_value(self, thresholds: Thresholds, source: Source) -> float:
        return float(self.overall(thresholds.bands(source, "predicted", len(category_sizes(source, "predicted")))))

    def linearized(self, bands: Floats) -> Self:
        """An objective whose rewards agree with this one's utility near these bands: they are its gradient."""
        if self.rewards is not None:
            return self
        assert self.utility is not None
        cells = np.array(list(vars(self.shares(bands)).values()))
        step = 1e-6 * (cells[0] + cells[1] or 1)
        values = evaluate(self.utility, Shares(*(cells[:, None] + step * np.eye(4, 5))))
        with np.errstate(invalid="ignore"):
            tp, fp, tn, fn = np.nan_to_num((values[:4] - values[4]) / step, posinf=0, neginf=0)
        return replace(self, rewards=np.where(self.right == 1, [tp, fn], [fp, tn]))

    def value(self, bands: Floats) -> Any:
        """The mean reward per row, or the utility."""
        if self.rewards is None:
            assert self.utility is not None
            return evaluate(self.utility, self.shares(bands))
        with np.errstate(all="ignore"):
            return (bands * self.rewards.T).sum(axis=(-2, -1)) / self.weight(bands).sum(axis=-1)

    def stake(self, total: Floats) -> float:
        """The scale for tolerances: a perfect scorer's value less that of never acting, or 1 for a metric."""
        if self.metric:
            return 1.0
        if self.rewards is None:
            right = total * self.right[:, 0]
            stake = self.value(np.array([right, total - right])) - self.value(np.array([0 * total, total]))
            return float(stake) if 0 < stake < np.inf else 1.0
        gains = self.rewards.max(axis=1) - self.rewards[:, -1]
        stake = float(total @ gains / self.weight(total))
        caps = [c.bound for c in self.constraints if c.measure.tree == "act_rate" and not c.at_least]
        return min([stake, *(cap * float(gains.max()) for cap in caps if len(gains) == self.kinds)])

    def dominant_action(self, total: Floats) -> int:
        """The first action that is at least as good as all later ones for every label, and so needs no threshold."""
        last = len(self.actions) - 1
        if self.constraints or self.costs is not None:
            return last
        if self.rewards is None:
            return 0 if self.metric == "recall" else last
        rewards = self.rewards
        if len(rewards) > self.kinds and total[: self.kinds].all():
            rewards = rewards[total > 0]  # With rewards by row, only the gains and losses that occur count.
        return next(a for a in range(last + 1) if (rewards[:, a, None] >= rewards[:, a:]).all())
