"""Estimate what live rows earn from their scores, under each of two readings of how traffic has drifted.

By one, each score is right as often as before. By the other, each label's scores look as before, and the share of right
rows has moved. Arrays have a first axis of draws: the estimate itself, and then a Bayesian bootstrap of both sets.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.core.buckets import with_buckets
from threshold_tasks.core.categories import split
from threshold_tasks.core.locate import locate
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.rows import Joined, Rows, Source
from threshold_tasks.core.tally import BUCKETS, join_edges, rank_edges, tally
from threshold_tasks.core.thresholds import Thresholds
from threshold_tasks.core.variance import design_effect, effective_groups, effective_rows
from threshold_tasks.data.compile import CompiledSet
from threshold_tasks.tuning.calibration import expected_columns
from threshold_tasks.tuning.posterior import bucket_draws

WRONG, RIGHT, UNKNOWN = range(3)
"""The kinds of live row."""
MIN_LABELS = 10
"""The labels that an action needs before they correct the estimate for its other rows."""
_BIN_ROWS = 25
_NUMBERS = 4_000_000  # The most to draw for the bins. Many segments mean fewer draws.


@dataclass(frozen=True, eq=False)
class Readings:
    """The column sums of the rows that each action gets. `live` has the two readings along a further first axis."""

    expected: Floats
    live: Floats
    with_luck: Floats
    """`live`, with the chance in the labels that are not known."""


@dataclass(frozen=True, eq=False)
class _Bins:
    """Score bins for one part of the accepted rows, whose scores mean the same. `objective` has its label."""

    rows: Source
    objective: CompiledObjective
    edges: Floats
    has_unanswered: bool

    @classmethod
    def of(cls, rows: Source, objective: CompiledObjective, cuts: Floats) -> Self:
        ranked = rank_edges(rows, int(2 * rows.extent.size ** (1 / 3)) + 8)
        reached = np.cumsum(tally(rows.unweighted(), ranked).sums.sum(axis=1)[:-1])
        edges = join_edges(ranked[np.diff(reached // _BIN_ROWS, prepend=0) > 0], ranked[-1:], cuts)
        occupied = tally(rows, edges).sums.sum(axis=1) > 0
        return cls(rows, objective, edges[occupied[:-1]], bool(occupied[-1]))

    @property
    def count(self) -> int:
        return len(self.edges) + self.has_unanswered

    def index(self, rows: Rows) -> Ints:
        """A score below every accepted one goes to the lowest bin."""
        found = np.minimum(locate(rows.score, self.edges), len(self.edges) - 1)
        return np.where(rows.score == -np.inf, self.count - 1, found)

    def chance(self) -> Floats:
        """A monotone chance of being right in each bin, which is never 0 or 1."""
        objective = self.objective
        chance = (
            expected_columns(tally(self.rows, self.edges), objective, self.rows.extent.size) @ objective.right[:, 0]
        )
        return np.append(chance, chance[-1:])[: self.count].clip(1e-9, 1 - 1e-9)

    def outcomes(self) -> Floats:
        """The accepted rows' column sums, shaped (buckets, bins, wrong and right, columns)."""
        is_right = self.objective.right[:, 0].astype(int)
        sums = self.rows.total(
            lambda rows: rows.count(lambda x: 2 * self.index(x) + is_right[x.kind], 2 * self.count, "bucket", BUCKETS)
        )
        return sums.reshape(BUCKETS, self.count, 2, -1)

    def weights(self, source: Source, thresholds: Thresholds, accepted: CompiledSet) -> Floats:
        """The weight of each kind of row, shaped (buckets, actions, bins, kinds)."""
        actions = len(thresholds.common) + 1

        def cell(rows: Rows) -> Ints:
            return thresholds.actions(rows).astype(int) * self.count + self.index(accepted.reweighting.moved(rows))

        sums = source.total(
            lambda rows: replace(rows, amounts=None).count(cell, actions * self.count, "bucket", BUCKETS)
        )
        return sums.reshape(BUCKETS, actions, self.count, -1)


def readings(accepted: CompiledSet, live: Rows, thresholds: Thresholds, stakes: tuple[Source, Rows] | None) -> Readings:
    """Live rows that name no groups are taken to be as correlated as the accepted ones.

    `stakes` has both sets with the amounts that each row stands to gain or lose. The estimates grow as those have.
    """
    objective, random = accepted.objective, np.random.default_rng(0)
    old, live = accepted.rows.map_columns(with_buckets), with_buckets(live)
    parts = list(_parts(old, live, thresholds, objective))
    outcomes = np.concatenate([bins.outcomes() for bins, _ in parts], axis=1)
    then, now = (
        np.concatenate([bins.weights(sides[side], thresholds, accepted) for bins, sides in parts], axis=2)
        for side in (0, 1)
    )
    smooth = np.concatenate([bins.chance() for bins, _ in parts])

    count, effect = int(np.clip(_NUMBERS // outcomes[0].size, 200, 1000)), design_effect(old, objective)
    old_draws = bucket_draws(random, count, effective_groups(old))
    live_draws = bucket_draws(random, count, effective_groups(live), 1 if live.grouped else effect)
    outcomes, then, now = (
        np.tensordot(np.vstack([np.ones(BUCKETS), draws]), sums, 1)
        for draws, sums in ((old_draws, outcomes), (old_draws, then.sum(axis=-1)), (live_draws, now))
    )
    weight = objective.weight(outcomes)
    chance = _ratio(weight[..., RIGHT], weight.sum(axis=-1), smooth)
    means = _mean_columns(outcomes, objective)

    def bands(wrong: Floats, right: Floats) -> Floats:
        return np.asarray(wrong @ means[:, :, WRONG] + right @ means[:, :, RIGHT])

    row = now[0].sum() / effective_rows(replace(live, grouped=False), objective) * effect
    labels = np.bincount(thresholds.actions(live)[live.kind != UNKNOWN], minlength=len(objective.actions))
    from_labels = _fit_to_labels(smooth, now, row, random)
    estimates, with_luck = [], []
    for reading in (chance, _at_live_prevalence(chance, smooth, then.sum(axis=1), now.sum(axis=(1, 3)))):
        by_action = np.where(labels[:, None] >= MIN_LABELS, from_labels, reading[:, None])
        known = bands(now[..., WRONG], now[..., RIGHT])
        wrong, right = now[..., UNKNOWN] * (1 - by_action), now[..., UNKNOWN] * by_action
        estimates.append(known + bands(wrong, right))
        with_luck.append(known + bands(*_with_luck(wrong, right, row, random)))
    expected = bands(then * (1 - chance[:, None]), then * chance[:, None])
    growth = np.ones_like(expected)
    if stakes:
        draws = (np.vstack([np.ones(BUCKETS), side]) for side in (old_draws, live_draws))
        before, after = (_mean_amounts(rows, thresholds, side) for rows, side in zip(stakes, draws, strict=True))
        growth[..., objective.kinds :] = _ratio(after, before, 1)
    return Readings(expected, np.array(estimates) * growth, np.array(with_luck) * growth)


def _parts(
    old: Source, live: Rows, thresholds: Thresholds, objective: CompiledObjective
) -> Iterator[tuple[_Bins, tuple[Source, Source]]]:
    """Bins, with both sets' rows for them: for each stage of a cascade, or for each category with its own thresholds.

    A part that has no accepted row with a score takes the bins of them all.
    """
    if objective.costs is not None:
        last = len(thresholds.common) - 1

        def of_action(action: int, rows: Rows) -> Rows:
            rows = rows.take(thresholds.actions(rows) == action)
            return rows if rows.stages is None else replace(rows, score=rows.stages[min(action, last)])

        for action in range(last + 2):
            then, now = (side.map(partial(of_action, action)) for side in (old, live))
            rows = then if then.extent.high > -np.inf else old
            yield _Bins.of(rows, objective.judged_by(action), np.empty(0)), (then, now)
        return

    def by_category(rows: Rows) -> list[list[Rows]]:
        if not thresholds.own:
            return [[rows]]
        own = sorted(thresholds.own)
        return [[rows.take(~np.isin(rows.codes(thresholds.by), own)), *split(rows, thresholds.by, own)]]

    sides = ([Joined(part) for part in zip(*side.total(by_category), strict=True)] for side in (old, live))
    for code, then, now in zip([-1, *sorted(thresholds.own)], *sides, strict=True):
        cuts = thresholds.own.get(code, thresholds.common)
        yield _Bins.of(then if then.extent.high > -np.inf else old, objective, cuts), (then, now)


def _mean_amounts(source: Source, thresholds: Thresholds, draws: Floats) -> Floats:
    """The mean of each amount in the rows that each action gets."""
    source = source.map(lambda rows: replace(with_buckets(rows), kind=np.zeros_like(rows.kind), kinds=1))
    sums = np.tensordot(draws, thresholds.bands(source, "bucket", BUCKETS), 1)
    return _ratio(sums[..., 1:], sums[..., :1], 0)


def _ratio(part: Floats | Ints, whole: Floats, otherwise: Floats | float) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(whole > 0, part / whole, otherwise)


def _mean_columns(outcomes: Floats, objective: CompiledObjective) -> Floats:
    """Each column for a unit of weight. A bin that lacks right or wrong rows takes those of all bins."""
    total, marks = outcomes.sum(axis=1, keepdims=True), np.stack([objective.wrong[:, 0], objective.right[:, 0]])
    overall = _ratio(total, objective.weight(total)[..., None], marks / marks.sum(axis=1, keepdims=True).clip(1))
    return _ratio(outcomes, objective.weight(outcomes)[..., None], overall)


def _at_live_prevalence(chance: Floats, smooth: Floats, then: Floats, now: Floats) -> Floats:
    """The chance in each bin if only the share of right rows has moved. That share comes from adjusted counts."""
    right, wrong = then * chance, then * (1 - chance)
    live, accepted, of_right, of_wrong = (_ratio(w @ smooth, w.sum(axis=1), 0) for w in (now, then, right, wrong))
    before = (right.sum(axis=1) / then.sum(axis=1)).clip(1e-12, 1 - 1e-12)
    after = (before + _ratio(live - accepted, of_right - of_wrong, 0)).clip(before / 1000, 1 - (1 - before) / 1000)
    odds = (after / before * (1 - before) / (1 - after))[:, None]
    return np.asarray(chance * odds / (chance * odds + 1 - chance))


def _fit_to_labels(smooth: Floats, now: Floats, row: float, random: np.random.Generator) -> Floats:
    """The chance in each action's bins, with the log odds moved until they give the labelled rows' share of right."""
    from scipy.special import expit, logit

    labelled = now[..., WRONG] + now[..., RIGHT]
    if not labelled.any():
        return np.zeros(1)
    prior = row * random.gamma(0.5, 1, (2, *labelled.shape[:2]))
    prior[:, 0] = 0
    share = _ratio(now[..., RIGHT].sum(axis=-1) + prior[0], labelled.sum(axis=-1) + prior.sum(axis=0), 0.5)
    shift, log_odds = np.zeros((*share.shape, 1)), logit(smooth)
    for step in 8 / 2.0 ** np.arange(18):  # Bisection.
        too_low = (labelled * expit(log_odds + shift)).sum(axis=-1) < share * labelled.sum(axis=-1)
        shift += np.where(too_low, step, -step)[..., None]
    return np.asarray(expit(log_odds + shift))


def _with_luck(wrong: Floats, right: Floats, row: float, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Vary the share of each action's rows that are right, as it varies between samples of this size."""
    expected = np.array([side.sum(axis=-1, keepdims=True) for side in (wrong, right)]).clip(0)
    trials = np.ceil(expected.sum(axis=0) / row)
    share = _ratio(random.binomial(trials.astype(int), _ratio(expected[1], expected.sum(axis=0), 0)), trials, 0)
    factors = _ratio(np.array([1 - share, share]) * expected.sum(axis=0), expected, 1)
    return wrong * factors[0], right * factors[1]
