"""The per_segment estimator: a segment gets its own thresholds where leave-one-out validation shows a gain."""

from dataclasses import dataclass, replace

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints, Mask
from threshold_tasks.core.categories import categories, category_sizes
from threshold_tasks.core.estimators.base import Estimator, Fit
from threshold_tasks.core.estimators.exact import Exact
from threshold_tasks.core.estimators.smoothed import Smoothed, smoothed_cuts
from threshold_tasks.core.moments import Moments, with_moments
from threshold_tasks.core.objective import TOLERANCE, CompiledObjective
from threshold_tasks.core.optimum import optimum
from threshold_tasks.core.rows import Source
from threshold_tasks.core.search import refined_tallies, refined_while_sketching
from threshold_tasks.core.tally import (
    Tally,
    bands,
    bucket_tally,
    coarse_edges,
    join_edges,
    rank_edges,
    tally,
)
from threshold_tasks.core.thresholds import Thresholds
from threshold_tasks.core.variance import design_effect

MIN_ROWS = 30
FALSE_DISCOVERY_RATE = 0.05
_INTERVALS = 128
_MAX_SUMS = 1 << 20  # With many segments there are fewer intervals, to keep the tally near this size.


@dataclass(frozen=True)
class PerSegment(Estimator):
    own: tuple[int, ...] | None = None
    """The segments that get their own thresholds, if that is not left to validation."""
    smoothed: bool = False

    replicates = 128

    def choose(self, source: Source, objective: CompiledObjective) -> Fit:
        if self.smoothed:
            shared = Smoothed().choose(source, objective)
        else:
            shared = Exact().best_of(refined_while_sketching(source, objective), source, objective)
        common, sizes = shared.thresholds.common, category_sizes(source, "segment")
        candidates, renumbered = self._candidates(source, sizes)
        if not candidates.size or source.extent.high == -np.inf:
            return shared
        linear = objective.linearized(shared.bands)
        intervals = np.clip(_MAX_SUMS // (len(candidates) * objective.columns), 32, min(_INTERVALS, int(sizes.max())))
        edges = join_edges(rank_edges(source, int(intervals)), common)
        counts = tally(with_moments(renumbered), edges, "segment", len(candidates) + 1)
        chosen = np.flatnonzero(
            self._chosen(counts.sums, counts.cuts(common), linear, design_effect(source, objective))
        )
        chosen = chosen[counts.sums[chosen, :-1].any(axis=(1, 2))]  # A segment with no score has no threshold to find.
        if not chosen.size:
            return shared
        if self.smoothed:
            segments = categories(renumbered, "segment", chosen.tolist())
            own = [Smoothed().choose(rows, linear).thresholds.common for rows in segments]
        else:
            plain = Tally(edges, counts.sums[..., : objective.columns])
            refined = refined_tallies(renumbered, linear, plain, "segment", chosen)
            own = [one.thresholds(optimum(one.sums, linear).cuts) for one in refined]
        thresholds = Thresholds(common, dict(zip(candidates[chosen].tolist(), own, strict=True)))
        return Fit.feasible(thresholds, thresholds.bands(source))

    def tally(self, source: Source, objective: CompiledObjective, fit: Fit) -> Tally:
        candidates, renumbered = self._candidates(source, category_sizes(source, "segment"))
        count = len(candidates) + 1
        edges = coarse_edges(source, count * objective.columns, fit.thresholds.common)
        return bucket_tally(with_moments(renumbered), edges, "segment", count)

    def cuts(self, tally: Tally, objective: CompiledObjective, source: Source) -> Ints:
        found, effect = [], design_effect(source, objective)
        for replicate in tally.sums:
            pooled = replicate.sum(axis=0)
            common = self._cuts(pooled[None], objective)[0]
            linear = objective.linearized(bands(pooled[:, : objective.columns], common))
            cuts = np.tile(common, (len(replicate), 1))
            if (chosen := self._chosen(replicate, common, linear, effect)).any():
                cuts[chosen] = self._cuts(replicate[chosen], linear)
            found.append(cuts)
        return np.array(found)

    def like_for_like(self, *fits: Fit) -> Estimator:
        own = tuple(sorted({segment for fit in fits for segment in fit.thresholds.own}))
        return PerSegment(own) if own else Exact()

    def _candidates(self, source: Source, sizes: Ints) -> tuple[Ints, Source]:
        """The segments that may get their own thresholds, and the rows renumbered so that all others come last."""
        candidates = np.flatnonzero(sizes >= MIN_ROWS if self.own is None else np.isin(range(len(sizes)), self.own))
        if len(candidates) == len(sizes):
            return candidates, source
        category = np.full(len(sizes), len(candidates), np.int32)
        category[candidates] = np.arange(len(candidates))
        return candidates, source.map_columns(lambda rows: replace(rows, segment=category.take(rows.codes("segment"))))

    def _cuts(self, sums: Floats, objective: CompiledObjective) -> Ints:
        """The cuts of each of several tallies."""
        if self.smoothed:
            return np.array([smoothed_cuts(one, objective) for one in sums])
        return optimum(sums[..., : objective.columns], objective).cuts

    def _chosen(self, sums: Floats, common: Ints, objective: CompiledObjective, effect: float) -> Mask:
        """Which categories get their own thresholds. The last never does. `effect` is the groups' design effect."""
        if self.own is not None:
            return np.arange(len(sums)) < len(sums) - 1
        gain, variance = held_out_gains(Moments.of(sums[:-1], objective), common, objective)
        return np.append(_beyond_chance(gain, variance * effect), False)


def _beyond_chance(gain: Floats, variance: Floats) -> Mask:
    """The gains that are significant by the Benjamini-Hochberg procedure."""
    from scipy.special import ndtr

    p_values = ndtr(-gain / np.sqrt(np.maximum(variance, np.finfo(float).tiny)))
    ranked = np.sort(p_values)
    passing = ranked[ranked <= FALSE_DISCOVERY_RATE * np.arange(1, len(ranked) + 1) / max(len(ranked), 1)]
    return p_values <= passing.max(initial=-1)


def held_out_gains(moments: Moments, common: Ints, objective: CompiledObjective) -> Floats:
    """Each segment's total gain over the common cuts, and its variance, when every row in turn is held out.

    Rows of one interval and column are alike, so one of them stands for all. With weights or amounts it
    has their typical size.
    """
    assert objective.rewards is not None
    rewards = objective.rewards - objective.rewards[:, -1:]
    best = _best_given_action(moments.sums @ rewards)
    segment, interval, column = cells = np.nonzero(moments.sums)
    sums, squares = moments.sums[cells], moments.squares[cells]
    # Shaped (actions, cells), and from the last action to the first, so that argmax breaks ties by acting least.
    without_row = (best[segment, interval] - rewards[column] * (squares / sums)[:, None]).T[::-1].copy()
    top = without_row.max(axis=0)
    action = len(without_row) - 1 - (without_row >= top - TOLERANCE * np.abs(top)).argmax(axis=0)
    gain = rewards[column, action] - rewards[column, np.searchsorted(common, interval, side="right")]
    return np.array([np.bincount(segment, part, len(best)) for part in (sums * gain, squares * gain**2)], float)


def _best_given_action(rewards: Floats) -> Floats:
    """The most that a segment can earn if one interval must get one action: (segments, intervals, actions)."""
    answered = rewards[:, :-1]
    best = _best_so_far(answered) + _best_so_far(answered[:, ::-1, ::-1])[:, ::-1, ::-1] - answered
    unanswered = np.full_like(rewards[:, -1:], -np.inf)
    unanswered[..., -1] = 0
    return np.concatenate([best, unanswered], axis=1)


def _best_so_far(rewards: Floats) -> Floats:
    """The most that an interval and those above it can earn, given its action. Actions follow in order."""
    best = np.cumsum(rewards, axis=1)
    for action in range(1, rewards.shape[-1]):
        before = best[:, :-1, :action].max(axis=-1) - best[:, :-1, action]
        best[:, 1:, action] += np.maximum.accumulate(np.maximum(before, 0), axis=1)
    return best
