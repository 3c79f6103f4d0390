"""Search for the thresholds of a cascade, in which each stage has a score of its own."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.core.objective import TOLERANCE

_SWEEPS = 20
_UNREACHED = 1e-9  # The weight of the rows that do not reach a stage. They only settle its ties.


@dataclass(frozen=True, eq=False)
class Chain:
    """Each stage's scores, with the order of the rows from the highest down, and where equal scores end in it."""

    scores: Floats
    orders: list[Ints]
    ends: list[Ints]

    @classmethod
    def of(cls, scores: Floats) -> Self:
        scores = scores.astype(float)
        orders: list[Ints] = [np.argsort(-stage) for stage in scores]
        ranked = (np.append(stage[order], -np.inf) for stage, order in zip(scores, orders, strict=True))
        return cls(scores, orders, [np.flatnonzero(stage[:-1] != stage[1:]) for stage in ranked])

    def candidates(self, stage: int) -> Floats:
        """The stage's threshold at each cut."""
        return np.append(np.inf, self.scores[stage][self.orders[stage][self.ends[stage]]])

    def starts(self, count: int) -> Floats:
        """Thresholds at random ranks, the same every time, shaped (starts, stages)."""
        ranks = np.random.default_rng(0).random((len(self.scores), count))
        found = (self.candidates(stage) for stage in range(len(self.scores)))
        return np.array([own[(rank * len(own)).astype(int)] for own, rank in zip(found, ranks, strict=True)]).T

    def totals(self, thresholds: Floats, values: Floats) -> Floats:
        """What each of several sets of thresholds adds up to. `values` is as for `ascend`."""
        taken = values[:, :, -1]
        for stage in reversed(range(len(self.scores))):
            taken = np.where(self.scores[stage] >= thresholds[:, [stage]], values[:, :, stage], taken)
        return np.asarray(taken.sum(axis=-1))

    def ascend(self, thresholds: Floats, values: Floats) -> Floats:
        """Improve each of several sets of thresholds, one stage at a time, until none moves.

        `values` is what each row adds under each action, shaped (quantities, sets or 1, actions, rows). The first
        quantity is maximised. The others must not add up to less than 0, or else should miss that by least.
        """
        thresholds, moving = thresholds.copy(), np.arange(len(thresholds))
        for _ in range(_SWEEPS):
            before = thresholds[moving]
            thresholds[moving] = self._sweep(before, values[:, moving] if values.shape[1] > 1 else values)
            if not (moving := moving[(thresholds[moving] != before).any(axis=1)]).size:
                break
        return thresholds

    def best_pair(self, values: Floats) -> Floats:
        """The exact optimum of two stages, for `values` shaped (actions, rows)."""
        order, kept = self.orders[0], np.append(0, self.ends[0] + 1)
        rank = np.empty_like(order)
        rank[self.orders[1]] = np.searchsorted(self.ends[1], np.arange(len(order)))
        gains = np.where(self.scores[1] > -np.inf, values[1] - values[2], 0)
        # The rows that the first stage passes on, from its lowest score up.
        second = np.append(0, _best_prefixes(rank[order[::-1]], gains[order[::-1]]))[::-1]
        first = np.append(0, np.cumsum((values[0] - values[2])[order]))
        total = (first + second)[kept]
        cut = (total >= total.max() - TOLERANCE * np.abs(values).sum()).argmax()
        return self.ascend(np.array([[self.candidates(0)[cut], np.inf]]), values[None, None])[0]

    def _sweep(self, thresholds: Floats, values: Floats) -> Floats:
        """From the last stage to the first, so that what a row earns if it is passed on is always known."""
        thresholds, accepted = thresholds.copy(), self.scores >= thresholds[..., None]
        passed_on, later = ~np.logical_or.accumulate(accepted, axis=1), values[:, :, -1]
        slack = self.totals(thresholds, values[1:])[..., None]
        tolerance = TOLERANCE * np.abs(values[:, 0]).sum(axis=(1, 2))
        for stage in reversed(range(len(self.scores))):
            gains = np.broadcast_to(values[:, :, stage] - later, (len(values), *passed_on[:, 0].shape))
            if stage:
                unreached = np.where(np.arange(len(values)) == 0, _UNREACHED, 0)[:, None, None]
                gains = gains * np.maximum(passed_on[:, stage - 1], unreached)
            by_cut = np.zeros((*gains.shape[:2], len(self.ends[stage]) + 1))
            by_cut[..., 1:] = gains.take(self.orders[stage], axis=-1).cumsum(axis=-1).take(self.ends[stage], axis=-1)
            worth = by_cut[0]
            if len(values) > 1:
                slack = slack - (gains[1:] * accepted[:, stage]).sum(axis=-1, keepdims=True) + by_cut[1:]
                short = -slack - tolerance[1:, None, None]
                missed = np.maximum(short, 0).sum(axis=0)
                worth = np.where(missed <= missed.min(axis=1, keepdims=True), worth, -np.inf)
            cuts = (worth >= worth.max(axis=1, keepdims=True) - tolerance[0] * 1e-3).argmax(axis=1)
            slack = np.take_along_axis(slack, cuts[None, :, None], 2) if len(values) > 1 else slack
            thresholds[:, stage] = self.candidates(stage)[cuts]
            later = np.where(self.scores[stage] >= thresholds[:, [stage]], values[:, :, stage], later)
        return thresholds


def _best_prefixes(rank: Ints, gains: Floats) -> Floats:
    """After each row is added, the largest sum of the gains up to some rank, among the rows so far.

    This is a segment tree over the ranks, built a level at a time. A node has an entry for each of its rows, in the
    order in which they are added: the sum, and the best prefix, of its rows until then.
    """
    size, place = len(rank), np.arange(len(rank))
    time = np.argsort(rank, kind="stable")
    node, total = rank[time], np.cumsum(gains[time])
    total -= np.append(0, total)[np.maximum.accumulate(np.where(np.diff(node, prepend=-1) > 0, place, 0))]
    best = np.maximum(total, 0)
    while node[-1]:
        order = np.argsort((node >> 1) * size + time, kind="stable")  # Sorted runs, which this merges in linear time.
        is_right, time, node = (node & 1).astype(bool)[order], time[order], node >> 1
        start = np.maximum.accumulate(np.where(np.diff(node, prepend=-1) > 0, place, 0))
        # The latest entry of each child. The place after the last stands for a child that has none yet.
        latest = (np.maximum.accumulate(np.where(side, place, -1)) for side in (~is_right, is_right))
        left, right = (np.where(entry >= start, order[entry], size) for entry in latest)
        total, best = np.append(total, 0), np.append(best, 0)
        total, best = total[left] + total[right], np.maximum(best[left], total[left] + best[right])
    return best
