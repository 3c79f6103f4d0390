"""The tally: additive columns summed over score intervals. Everything else is a function of tallies."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.core.locate import locate, locator
from threshold_tasks.core.rows import Category, Rows, Source

INTERVALS = 512
BUCKETS = 128
_COARSE_INTERVALS, _COARSE_SUMS = 128, 1 << 15


@dataclass(frozen=True, eq=False)
class Tally:
    """Interval i holds the scores from edges[i] up to edges[i - 1]; the edges descend.

    `sums` is shaped ([categories,] edges + 1, columns): its last interval holds the rows below every edge,
    which no threshold reaches. Cut k acts on the first k intervals, so cut 0 never acts.
    """

    edges: Floats
    sums: Floats
    is_exact: bool = False
    """Whether it is known that every distinct score has an interval to itself."""

    def __add__(self, other: Tally) -> Tally:
        """Add tallies with the same edges, or tallies of single scores."""
        if np.array_equal(self.edges, other.edges):
            return Tally(self.edges, self.sums + other.sums)
        edges = np.union1d(self.edges, other.edges)[::-1]
        sums = np.zeros((*self.sums.shape[:-2], len(edges) + 1, self.sums.shape[-1]))
        for part in (self, other):
            sums[..., np.append(locate(part.edges, edges), len(edges)), :] += part.sums
        return Tally(edges, sums)

    @property
    def pooled(self) -> Tally:
        """The categories added together."""
        return Tally(self.edges, self.sums.sum(axis=0))

    def with_finer(self, start: int, stop: int, finer: Tally) -> Tally:
        """Replace these intervals with a finer tally of their rows."""
        edges = np.concatenate([self.edges[:start], finer.edges, self.edges[stop:]])
        return Tally(edges, np.concatenate([self.sums[:start], finer.sums[:-1], self.sums[stop:]]))

    def thresholds(self, cuts: Ints) -> Floats:
        return np.concatenate([[np.inf], self.edges])[cuts]

    def cuts(self, thresholds: Floats) -> Ints:
        """The cuts that act on the intervals lying wholly at or above the thresholds."""
        return np.searchsorted(-self.edges, -np.asarray(thresholds), side="right")


def above(sums: Floats) -> Floats:
    """The sums of the rows that each cut acts on, in the same shape as `sums`."""
    result = np.zeros_like(sums)
    np.cumsum(sums[..., :-1, :], axis=-2, out=result[..., 1:, :])
    return result


def bands(sums: Floats, cuts: Ints) -> Floats:
    """The sums of the rows that each action gets, shaped (..., actions, columns). `cuts` is (..., thresholds)."""
    acted = above(sums)
    if sums.ndim == 2 and cuts.ndim == 1:  # The same as below, without the cost of broadcasting.
        reached = np.concatenate([acted[:1], acted[cuts], acted[-1:] + sums[-1:]])
        return reached[1:] - reached[:-1]
    shape = np.broadcast_shapes(sums.shape[:-2], cuts.shape[:-1])
    index = np.broadcast_to(cuts, (*shape, cuts.shape[-1]))[..., None]
    reached = np.take_along_axis(np.broadcast_to(acted, shape + sums.shape[-2:]), index, axis=-2)
    total = np.broadcast_to(acted[..., -1:, :] + sums[..., -1:, :], (*shape, 1, sums.shape[-1]))
    return np.diff(reached, axis=-2, prepend=0.0, append=total)


def tally(source: Source, edges: Floats, by: Category | None = None, categories: int = 1) -> Tally:
    """Sum the additive columns between these descending edges, and for each category if `by` is given."""

    def one(rows: Rows) -> Floats:
        interval = locator(edges, len(rows.score))
        return rows.count(lambda chunk: interval(chunk.score), len(edges) + 1, by, categories)

    return Tally(edges, source.total(one))


def bucket_tally(source: Source, edges: Floats, by: Category | None = None, categories: int = 1) -> Tally:
    """A tally for the bootstrap, shaped (buckets, categories, intervals, columns)."""
    if by is not None:
        source = source.map_columns(
            lambda rows: replace(rows, bucket=rows.codes("bucket").astype(np.int32) * categories + rows.codes(by))
        )
    sums = tally(source, edges, "bucket", BUCKETS * categories).sums
    return Tally(edges, sums.reshape(BUCKETS, categories, *sums.shape[1:]))


def exact_tally(source: Source) -> Tally:
    """An interval for every distinct score."""

    def one(rows: Rows) -> Tally:
        scores, position = np.unique(rows.score, return_inverse=True)
        edges = scores[scores > -np.inf][::-1].astype(float)
        return Tally(edges, rows.sums(len(scores) - 1 - position, len(edges) + 1))

    return replace(source.total(one), is_exact=True)


def rank_edges(source: Source, intervals: int = INTERVALS) -> Floats:
    """Descending scores at fixed ranks, so that no rescaling moves a row to another interval.

    If there are few distinct scores, these are all of them. Otherwise the ranks are evenly spaced, with more
    at the top, where a policy that seldom acts has its threshold.
    """
    return _at_ranks(source.sketch, intervals)


def rank_edges_between(source: Source, low: float, high: float, intervals: int) -> Floats:
    """The same for the rows with low <= score < high. They are read again only if the sketch has few of them."""
    rising = source.sketch[::-1]
    scores = rising[slice(*np.searchsorted(rising, [low, high]))][::-1]
    if len(scores) < 16 * intervals and len(rising) < source.extent.size:
        scores = source.map(partial(Rows.between, low=low, high=high)).sketch
    return _at_ranks(scores, intervals)


def edges_around(source: Source, thresholds: Floats) -> Floats:
    """Scores on both sides of each threshold, whose ranks lie closer together the nearer they are to it."""
    rising = source.sketch[::-1]
    steps = np.geomspace(len(rising) / 8192, len(rising) / 32, 32).round().astype(int)
    ranks = np.searchsorted(rising, thresholds[np.isfinite(thresholds)])[:, None] + np.append(steps, -steps)
    return rising[ranks[(ranks >= 0) & (ranks < len(rising))]]


def _at_ranks(scores: Floats, intervals: int) -> Floats:
    some = scores[:: len(scores) // (4 * intervals) + 1]
    if any(np.count_nonzero(part[1:] != part[:-1]) >= intervals for part in (some, scores)):
        even = np.linspace(0, len(scores), intervals - intervals // 4 + 1)[1:]
        top = np.geomspace(1, len(scores) / 16 + 1, intervals // 4)
        scores = scores[np.ceil(np.concatenate([even, top]) - 1e-6).astype(int) - 1]
    return join_edges(scores[np.append(True, scores[1:] != scores[:-1])[: len(scores)]])


def coarse_edges(source: Source, sums_per_interval: int, thresholds: Floats) -> Floats:
    """The thresholds and a few scores at fixed ranks, for estimators that are costly to fit on every replicate."""
    intervals = int(np.clip(_COARSE_SUMS // sums_per_interval, 8, _COARSE_INTERVALS))
    return join_edges(rank_edges(source, intervals), thresholds)


def join_edges(*scores: Floats) -> Floats:
    edges = np.unique(np.concatenate(scores))[::-1]
    return edges[np.isfinite(edges)]
