"""How much a sample says about a share of rows, when rows have weights or come in groups.

The answer is an effective number of trials, which binomial tests and intervals then use (Korn and Graubard, 1998).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.core.locate import locator
from threshold_tasks.core.metrics import CELLS, PROPORTIONS, Proportion
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.rows import Rows, Source, chunks, is_grouped, is_weighted
from threshold_tasks.core.tally import BUCKETS, above, join_edges, rank_edges, tally
from threshold_tasks.core.thresholds import Thresholds

# With fewer rows than these in a cell, the figure is taken from the nearest cut that has enough.
_ROWS_FOR_WEIGHT, _ROWS_FOR_CORRELATION = 5, 20
_LARGE, _MOST_OF_A_CELL = 50_000, 0.01


@dataclass(frozen=True, eq=False)
class Units:
    """How much weight makes one independent hit, and one independent miss.

    If the true share is not the `observed` one, the hits or misses that the sample lacks may be its heaviest rows.
    """

    hit: Any = 1.0
    miss: Any = 1.0
    heavy_hit: Any = 1.0
    heavy_miss: Any = 1.0
    observed: Any = 0.5

    def at(self, cuts: Any) -> Units:
        return Units(*(values[cuts] for values in vars(self).values()))

    def trials(self, weight: Any, share: Any) -> Any:
        """The effective number of trials in this weight, if this is the true share of hits."""
        lacking = (share - self.observed) / np.maximum(np.where(share > self.observed, share, 1 - share), 1e-300)
        hit = self.hit + (self.heavy_hit - self.hit) * np.maximum(lacking, 0)
        miss = self.miss + (self.heavy_miss - self.miss) * np.maximum(-lacking, 0)
        return weight / (hit + share * (miss - hit))

    def interval(self, weight: Any, share: Any, binomial: Callable[[Any], Any]) -> tuple[Any, Any]:
        """`binomial` gives the interval for a number of trials. Each end gets the number that would hold there."""
        low = high = share
        for _ in range(1 if np.all(self.hit == self.heavy_miss) and np.all(self.miss == self.heavy_hit) else 12):
            before = low, high
            low, high = binomial(self.trials(weight, low))[0], binomial(self.trials(weight, high))[1]
            if np.max(abs(low - before[0]) + abs(high - before[1])) < 1e-9:
                break
        return low, high


@dataclass(frozen=True, eq=False)
class Sample:
    """Sums over the rows in the four cells, shaped (cells, cuts): of the weights, their squares and cubes, and ones."""

    weight: Floats
    squares: Floats
    cubes: Floats
    rows: Floats
    by_bucket: Floats | None
    """If rows come in groups, the weight again, shaped (cells, buckets, cuts)."""
    cumulative: bool

    @classmethod
    def of(cls, source: Source, edges: Floats, objective: CompiledObjective, cumulative: bool = True) -> Self | None:
        """None for independent rows of weight 1. Unless `cumulative`, each interval is acted on by itself."""

        def cells(sums: Floats) -> Floats:
            sums = objective.padded(sums)
            acted = above(sums) if cumulative else sums[..., :-1, :]
            return np.maximum(objective.cells(acted, sums.sum(axis=-2, keepdims=True)), 0)

        if not ((grouped := is_grouped(source)) or is_weighted(source)):
            return None
        weight, squares, cubes, rows = cells(source.total(partial(_powers, edges))).swapaxes(0, 1)
        by_bucket = cells(tally(source, edges, "bucket", BUCKETS).sums) if grouped else None
        return cls(weight, squares, cubes, rows, by_bucket, cumulative)

    def typical_weights(self, heavy: bool = False) -> Floats:
        """What a row of each cell weighs, or what a `heavy` one does. An empty cell might have held such a row."""
        nearest = np.array([_nearest_with(rows, _ROWS_FOR_WEIGHT) for rows in self.rows])
        powers = (self.squares, self.cubes) if heavy else (self.weight, self.squares)
        lower, higher = (np.take_along_axis(sums, nearest, 1) for sums in powers)
        overall = np.full_like(lower, powers[1].sum() / powers[0].sum())
        return np.divide(higher, lower, out=overall, where=lower > 0)

    def units(self, proportion: Proportion) -> Units:
        typical, heavy, ratio = self.typical_weights(), self.typical_weights(heavy=True), self._wrong_over_right()
        # A heavy row at these scores might have had the other label.
        heavy = np.maximum(heavy, heavy[[1, 0, 3, 2]] * np.array([[1 / ratio], [ratio], [ratio], [1 / ratio]]))
        weight, sides, inflation = self.weight + typical, _hits_and_misses(proportion), self.design_effect(proportion)
        means = [cells @ (weight * unit) / (cells @ weight) * inflation for unit in (typical, heavy) for cells in sides]
        hits, misses = (cells @ self.weight for cells in sides)
        return Units(*means, observed=hits / np.maximum(hits + misses, 1e-300))  # type: ignore[misc]

    def _wrong_over_right(self) -> float:
        """How many times as much a wrong row weighs as a right one of about the same score."""
        weight, rows = self.weight[:2], self.rows[:2]
        if self.cumulative:
            cuts = np.linspace(0, rows.shape[1] - 1, 33).astype(int)
            weight, rows = np.diff(weight[:, cuts]), np.diff(rows[:, cuts])
        right, wrong = weight[:, (both := rows.all(axis=0))] / rows[:, both]
        return float(np.median(wrong / right)) if both.any() else 1.0

    def design_effect(self, proportion: Proportion) -> Floats:
        """How many times the variance is that of independent rows, with Student's allowance for few groups."""
        if self.by_bucket is None:
            return np.ones(self.weight.shape[1])
        hits, misses = _hits_and_misses(proportion)
        hit, miss = (np.tensordot(cells, self.by_bucket, 1) for cells in (hits, misses))
        trials = hit + miss
        with np.errstate(all="ignore"):
            share, groups = hit.sum(axis=0) / trials.sum(axis=0), effective_count(trials)
            independent = (1 - share) ** 2 * (hits @ self.squares) + share**2 * (misses @ self.squares)
            effect = ((hit - share * trials) ** 2).sum(axis=0) / independent * groups / np.maximum(groups - 1, 1)
            size = np.fmax((trials**2).sum(axis=0) / ((hits + misses) @ self.squares), 1)
        fewer = np.minimum(hits @ self.rows, misses @ self.rows)
        # If all rows agree, the rows of a group may be copies of each other.
        effect = np.fmax(np.where(fewer > 0, effect, size), 1) * student_factor(groups) ** 2
        # An effect that is borrowed from another cut shrinks with the number of rows that a group has at this one.
        nearest = _nearest_with(fewer, _ROWS_FOR_CORRELATION)
        return np.asarray(1 + (effect[nearest] - 1) * np.minimum((size - 1 + 1e-9) / (size[nearest] - 1 + 1e-9), 1))


def units_of(sample: Sample | None, proportion: Proportion, cuts: Any = slice(None)) -> Units:
    """The units of a metric that is a share of rows, at these cuts."""
    return Units() if sample is None else sample.units(proportion).at(cuts)


def sample_at(
    source: Source, objective: CompiledObjective, thresholds: Thresholds, action: int | None = None
) -> tuple[Sample | None, int]:
    """The sample, and the cut in it that acts on the same rows as these thresholds, or as one of their actions."""
    if not (is_weighted(source) or is_grouped(source)):
        return None, 0

    def whether_acted(rows: Rows) -> Rows:
        taken = thresholds.actions(rows)
        return replace(rows, score=(taken < len(thresholds.common) if action is None else taken == action) * 1.0)

    last = thresholds.common[-1:]
    if thresholds.own or action is not None or objective.costs is not None:
        source, last = source.map(whether_acted), np.ones(1)
    edges = join_edges(rank_edges(source), last)
    return Sample.of(source, edges, objective.judged_by(action or 0)), int(np.count_nonzero(edges >= last))


def large_sample(
    source: Source, objective: CompiledObjective, thresholds: Thresholds, bands: Floats, action: int | None
) -> Sample | None:
    """The sample with one cut, at these thresholds, if there are many weighted rows and none matters much to its cell.

    No figure is then borrowed from another cut, so this saves the sort and the tallies of `sample_at`.
    """
    if source.extent.size < _LARGE or not is_weighted(source) or is_grouped(source):
        return None

    def by_cell(taken: Floats) -> Floats:
        shares = objective.shares_for(action, taken := objective.padded(taken))
        return np.array(list(vars(shares).values()))[:, None] * objective.weight(taken).sum()

    def measure(rows: Rows) -> list[tuple[Floats, float, float]]:
        found = []
        for chunk in map(rows.take, chunks(len(rows.score))):
            squared = replace(chunk, weight=np.square(weights := chunk.weights), amounts=None)
            found.append(
                (thresholds.bands(squared), float(np.einsum("i,i", weights, squared.weights)), float(weights.max()))
            )
        return found

    taken, cubes, heaviest = zip(*source.total(measure), strict=True)
    weight, squares = by_cell(bands), by_cell(np.sum(taken, axis=0))
    if max(heaviest) ** 2 > _MOST_OF_A_CELL * squares.min():
        return None
    heavy = np.maximum(sum(cubes) / squares.sum(), squares / weight)
    return Sample(weight, squares, squares * heavy, weight**2 / squares, None, cumulative=False)


def design_effect(source: Source, objective: CompiledObjective) -> float:
    """One figure for how much groups add to the variance: that for the labels or for the scores, whichever is more."""
    if not is_grouped(source) or not len(edges := rank_edges(source, 64)):
        return 1.0
    sample = Sample.of(source.unweighted(), edges, objective)
    assert sample is not None
    middle = np.abs(sample.rows[:2].sum(axis=0) - source.extent.size / 2).argmin()
    shares = [PROPORTIONS["act_rate"], *[(("tp", "fn"), CELLS)] * bool(sample.rows[[0, 3]].any())]
    return max(float(sample.design_effect(share)[middle]) for share in shares)


def effective_rows(source: Source, objective: CompiledObjective) -> float:
    """How many independent rows of equal weight would say as much about the distribution of scores."""
    weight, squares = weight_sums(source)
    return float(weight / squares * weight) / design_effect(source, objective)


def weight_sums(source: Source) -> Floats:
    """The sum of the rows' weights, and that of their squares."""
    if not is_weighted(source):
        return np.full(2, float(source.extent.size))
    return source.total(lambda rows: np.array([(weights := rows.weights).sum(), weights @ weights]))


def effective_groups(source: Source) -> float:
    """How many groups the buckets' variance rests on. It is infinite if there are no groups."""
    if not is_grouped(source):
        return np.inf
    return float(effective_count(tally(source.unweighted(), np.empty(0), "bucket", BUCKETS).sums.sum(axis=(1, 2))))


def effective_count(weights: Floats | Ints) -> Any:
    """How many equal weights would say as much as these, along the first axis (Kish's effective size)."""
    return weights.sum(axis=0) ** 2 / np.maximum((weights**2).sum(axis=0), np.finfo(float).tiny)


def student_factor(groups: Any, alpha: float = 0.025) -> Any:
    """Student's t over the normal quantile, for a variance that is estimated from this many groups."""
    from scipy.special import ndtri, stdtrit

    return stdtrit(np.maximum(groups - 1, 1), alpha) / ndtri(alpha)


def _powers(edges: Floats, rows: Rows) -> Floats:
    """Tallies of the weights, their squares, their cubes and ones, with each score located only once."""
    interval, sums = locator(edges, len(rows.score)), np.zeros((4, len(edges) + 1, rows.kinds))
    for part in chunks(len(rows.score)):
        cell, weight = interval(rows.score[part]) * rows.kinds + rows.kind[part], rows.take(part).weights
        for total, power in zip(sums, (weight, weight * weight, weight * weight * weight, None), strict=True):
            total += np.bincount(cell, power, total.size).reshape(total.shape)
    return sums


def _hits_and_misses(proportion: Proportion) -> tuple[Floats, Floats]:
    counted, among = (np.array([cell in cells for cell in CELLS], float) for cells in proportion)
    return counted, among - counted


def _nearest_with(rows: Floats, enough: int) -> Ints:
    """For each cut, the nearest one that has enough rows, or else as many as any has."""
    found = np.flatnonzero(rows >= min(enough, float(rows.max())))
    return np.asarray(found[np.rint(np.interp(np.arange(len(rows)), found, np.arange(len(found)))).astype(int)])
