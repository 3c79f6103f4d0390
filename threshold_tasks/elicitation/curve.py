"""The outcomes at every possible threshold, and what each threshold earns under given rewards."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints, Mask
from threshold_tasks.core.direction import Direction, oriented
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.optimum import optimum, permitted
from threshold_tasks.core.tally import Tally, above

Cuts = tuple[int, ...]
"""A cut of the tally for each boundary, where boundary b is the threshold between action b and action b + 1."""


@dataclass(frozen=True, eq=False)
class OutcomeCurve:
    """Like a ROC curve, but for any number of outcomes. A `rewards` argument has one number for each outcome."""

    tally: Tally
    objective: CompiledObjective
    indicators: Floats
    """Shaped (outcomes, kinds, actions): 1 where that action on that kind of row gives that outcome."""
    direction: Direction = "higher"
    """The user's. In the tally, a higher score always means act."""
    listed: Mask | None = None
    """If the tally comes from a table of outcomes, the cuts that are rows of that table."""

    def oriented(self, scores: Iterable[float]) -> list[float]:
        """Convert scores from the user's direction to the tally's, or back."""
        return [oriented(float(score) + 0.0, self.direction) for score in scores]

    def cuts_at(self, thresholds: Iterable[float]) -> Cuts:
        return tuple(self.tally.cuts(np.array(self.oriented(thresholds))).tolist())

    def thresholds_at(self, cuts: Iterable[int]) -> list[float]:
        return self.oriented(self.tally.edges[cut - 1] if cut else np.inf for cut in cuts)

    @property
    def boundaries(self) -> int:
        return len(self.objective.actions) - 1

    @cached_property
    def total(self) -> Floats:
        return self.tally.sums.sum(axis=0)

    @cached_property
    def acted(self) -> Floats:
        """The weight of the rows that each cut acts on, shaped (cuts, kinds)."""
        return above(self.tally.sums)

    @cached_property
    def act_rate(self) -> Floats:
        return self.objective.weight(self.acted) / self.total.sum()

    @cached_property
    def allowed(self) -> Ints:
        """The cuts that the last boundary may take. Constraints apply to that boundary alone."""
        return np.flatnonzero(permitted(self.tally.sums, self.objective) if self.listed is None else self.listed)

    def rivals(self, boundary: int) -> Ints:
        """All the cuts that this boundary may take."""
        return self.allowed if boundary == self.boundaries - 1 else np.arange(len(self.acted))

    def outcome_change(self, boundary: int, cut: int, rivals: Ints) -> Floats:
        """How much more of each outcome the cut has than each rival, shaped (rivals, outcomes)."""
        return (self.acted[cut] - self.acted[rivals]) @ self._crossing(boundary).T

    def lead(self, boundary: int, cut: int, rivals: Ints, rewards: Floats) -> Floats:
        """How much more the cut earns than each rival. For many rivals, this is faster than `outcome_change`."""
        earned = self.acted @ (rewards @ self._crossing(boundary))
        return earned[cut] - earned[rivals]

    def bands(self, cuts: Cuts) -> Floats:
        """The share of all rows that each action takes, shaped (actions, kinds)."""
        return np.diff(self.acted[list(cuts)], axis=0, prepend=0.0, append=self.total[None]) / self.total.sum()

    def distance(self, one: Cuts, other: Cuts) -> float:
        """The share of rows that get a different action under the two sets of cuts."""
        low, high = np.sort(self.act_rate[np.array([one, other])], axis=0)
        return float((high - np.maximum(low, np.append(0, high[:-1]))).sum())

    def average(self, several: Sequence[Cuts]) -> Cuts:
        """The cuts that act on the mean of these cuts' shares, so that the scale of the scores does not matter."""
        wanted = self.act_rate[np.array(several)].mean(axis=0)
        rivals = map(self.rivals, range(self.boundaries))
        return tuple(
            int(cuts[np.abs(self.act_rate[cuts] - share).argmin()]) for cuts, share in zip(rivals, wanted, strict=True)
        )

    def best_cuts(self, rewards: Floats) -> Cuts:
        """The exact optimum under the rewards."""
        objective = replace(self.objective, rewards=np.tensordot(rewards, self.indicators, 1))
        cuts = optimum(self.tally.sums, objective, self.listed).cuts
        cuts[objective.dominant_action(self.total) :] = self.allowed[-1] if len(self.allowed) else 0
        return tuple(cuts.tolist())

    def reward_range(self, cuts: Cuts, rewards: Floats, outcome: int) -> tuple[float, float]:
        """The range of one outcome's reward in which the cuts stay best, while the other rewards are held."""
        unit = np.eye(len(rewards))[outcome]
        base, slope = (
            np.concatenate([self.lead(boundary, cut, self.rivals(boundary), part) for boundary, cut in enumerate(cuts)])
            for part in (rewards * (1 - unit), unit)
        )
        return indifference_points(base, slope)

    def _crossing(self, boundary: int) -> Floats:
        """How the outcomes change when a row moves up across the boundary, shaped (outcomes, kinds)."""
        return self.indicators[..., boundary] - self.indicators[..., boundary + 1]


def indifference_points(base: Floats, slope: Floats) -> tuple[float, float]:
    """The lowest and highest x at which every base + slope * x >= 0. If there is no such x, low exceeds high."""
    with np.errstate(all="ignore"):
        roots = -base / slope + 0.0
    return float(roots.max(where=slope > 0, initial=-np.inf)), float(roots.min(where=slope < 0, initial=np.inf))
