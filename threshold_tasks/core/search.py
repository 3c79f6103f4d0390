"""Branch and bound, to avoid a full sort: count scores into bins, and split only those that may hold the optimum."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.core.categories import categories, split
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.optimum import can_bound, contenders, optimum
from threshold_tasks.core.rows import LOWEST, Category, Extent, Rows, Source
from threshold_tasks.core.tally import Tally, exact_tally, rank_edges, tally

BINS = 2048
SORT_BELOW = 16_384
GATHER_UP_TO = 4_000_000
_FINE_INTERVALS = 1 << 16
_SAMPLE = 4096
_THREAD_FROM = 200_000
_SEARCH_UP_TO = 16  # With more categories than this, sorting all their rows is quicker than a search in each.


@dataclass(frozen=True, eq=False)
class CategoryOptimum:
    thresholds: Floats
    highest_score: float


@dataclass(frozen=True, eq=False)
class _Part:
    """The rows with low <= score < high. The next round looks among them, and not among all rows."""

    low: float
    high: float
    rows: Source


def is_exact(source: Source, objective: CompiledObjective) -> bool:
    """Without bounds, the search needs every distinct score in one process, and a cluster may hold too many."""
    return isinstance(source, Rows) or source.extent.size <= GATHER_UP_TO or can_bound(objective)


def refined_tally(source: Source, objective: CompiledObjective) -> Tally:
    """A tally that is fine enough near the optimum to give the same thresholds as `exact_tally`, if `is_exact`."""
    if not is_exact(source, objective):
        return tally(source, rank_edges(source, _FINE_INTERVALS))
    if source.extent.size <= SORT_BELOW or not can_bound(objective):
        return exact_tally(source)
    whole = source.extent.low > -np.inf
    edges = np.array([LOWEST])
    current = _split(source, BINS) if whole else tally(source, edges)
    done = np.full(len(current.edges), single := current.is_exact)
    bins, last_size, parts = BINS, source.extent.size, list[_Part]()
    while not single and (found := np.flatnonzero(contenders(current.sums, objective) & ~done)).size:
        size, single, earlier, parts = 0, True, parts, []
        for start, stop in reversed(_spans(found, len(current.edges))):
            low, high = current.thresholds(np.array([stop, start]))
            among = next((part.rows for part in earlier if part.low <= low and high <= part.high), source)
            parts.append(_Part(low, high, among.map(partial(Rows.between, low=low, high=high)).kept()))
            finer = _split(parts[-1].rows, bins)
            size, single = size + parts[-1].rows.extent.size, single and finer.is_exact
            current = current.with_finer(start, stop, finer)
            done = np.concatenate([done[:start], np.full(len(finer.edges), finer.is_exact), done[stop:]])
        # If the value curve is flat, few bins are ruled out, so the next round uses many more.
        bins, last_size = bins * (8 if 2 * size > last_size else 1), size
    return current


def refined_while_sketching(source: Source, objective: CompiledObjective) -> Tally:
    """The same, for a caller that needs the sketch next. numpy sorts without the GIL, so a thread makes that."""
    if not isinstance(source, Rows) or source.extent.size < _THREAD_FROM:
        return refined_tally(source, objective)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: source.sketch)
        return refined_tally(source, objective)


def category_optima(
    source: Source, objective: CompiledObjective, by: Category, codes: Ints
) -> dict[int, CategoryOptimum]:
    """The exact optimum of each of these folds or segments, on its own rows. Categories with no score are left out."""
    if len(codes) <= _SEARCH_UP_TO:
        each = zip(codes.tolist(), categories(source, by, codes.tolist()), strict=True)
        found = [
            (code, refined_tally(rows, objective), high) for code, rows in each if (high := rows.extent.high) > -np.inf
        ]
    else:
        tallies = exact_tallies(source, by, codes.tolist())
        found = [(code, counts, counts.edges[0]) for code, counts in tallies.items() if len(counts.edges)]
    return {
        code: CategoryOptimum(counts.thresholds(optimum(counts.sums, objective).cuts), high)
        for code, counts, high in found
    }


def refined_tallies(
    source: Source, objective: CompiledObjective, coarse: Tally, by: Category, codes: Ints
) -> list[Tally]:
    """A `refined_tally` for each of these categories, from a tally by category that leaves out no answered row.

    One pass takes each category's rows from its first contending interval to its last.
    """
    tallies = {code: Tally(coarse.edges, coarse.sums[code]) for code in codes.tolist()}
    found = contenders(coarse.sums[codes], objective)
    starts, stops = found.argmax(axis=1), found.shape[1] - found[:, ::-1].argmax(axis=1)
    lows, highs = np.zeros((2, len(coarse.sums)))
    lows[codes], highs[codes] = coarse.thresholds(stops), coarse.thresholds(starts)
    near = source.map(partial(Rows.between, low=lows, high=highs, by=by))
    finer = exact_tallies(near, by, codes.tolist())
    return [
        counts.with_finer(start, stop, finer[code]) if code in finer else counts
        for (code, counts), start, stop in zip(tallies.items(), starts, stops, strict=True)
    ]


def exact_tallies(source: Source, by: Category, codes: list[int]) -> dict[int, Tally]:
    """An exact tally for each of these categories that has rows."""

    def of_partition(rows: Rows) -> list[tuple[int, Tally]]:
        parts = zip(codes, split(rows, by, codes), strict=True)
        return [(code, exact_tally(part)) for code, part in parts if len(part.score)]

    tallies: dict[int, Tally] = {}
    for code, part in source.total(of_partition):
        tallies[code] = tallies[code] + part if code in tallies else part
    return tallies


def _spans(found: Ints, intervals: int) -> list[tuple[int, int]]:
    """Runs of intervals, joined across small gaps, since each run costs a pass over the rows."""
    runs = np.split(found, np.flatnonzero(np.diff(found) > intervals // 16 + 1) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs]


def _split(source: Source, bins: int) -> Tally:
    """Tally the rows in about this many bins or, where that costs no more, by single scores."""
    extent = source.extent
    if extent.low == extent.high:
        return replace(tally(source, np.array([extent.low])), is_exact=True)
    scale = _scale(extent, bins)
    if scale is None or extent.size <= SORT_BELOW * bins // BINS:
        return exact_tally(source)
    first, last = math.floor(extent.low * scale), math.floor(extent.high * scale)
    first = 0 if 0 < first < bins else first  # Some empty bins cost less than a subtraction for every row.
    if tied := _tied(source, scale, first, last - first + 1):
        return replace(tied, is_exact=True)
    sums = source.total(lambda rows: rows.count(lambda chunk: _bin(chunk.score, scale, first), last - first + 1))
    return _descending(np.maximum(np.arange(first, last + 1) / scale, extent.low), sums)


def _tied(source: Source, scale: float, first: int, bins: int) -> Tally | None:
    """The exact tally in one pass, if a sample shows few distinct scores and the full set has no others."""
    step = source.extent.size // _SAMPLE + 1
    common = np.unique(np.concatenate(source.total(lambda rows: [rows.score[::step].copy()])))
    if len(common) > _SAMPLE // 16:
        return None
    scores = np.full(bins, np.nan, common.dtype)
    scores[_bin(common, scale, first)] = common

    def cell(rows: Rows) -> Ints:
        found = _bin(rows.score, scale, first)
        return found if (scores.take(found) == rows.score).all() else np.full_like(found, bins)

    sums = source.total(lambda rows: rows.count(cell, bins + 1))
    return None if sums[-1].any() else _descending(scores.astype(float), sums[:-1])


def _descending(edges: Floats, sums: Floats) -> Tally:
    used = np.flatnonzero(sums @ np.ones(sums.shape[1]))[::-1]
    return Tally(edges[used], np.concatenate([sums.take(used, axis=0), np.zeros_like(sums[:1])]))


def _scale(extent: Extent, bins: int) -> float | None:
    """The factor from scores to bin numbers. It is a power of two, so that the bins' edges are exact."""
    width = extent.high - extent.low
    if not 1e-25 < width < 1e25 or max(-extent.low, extent.high) / width * bins > 2**50:
        return None
    return 2.0 ** math.ceil(math.log2(bins / width))


def _bin(score: Floats, scale: float, first: int) -> Ints:
    scaled = score * scale
    if first:
        scaled = np.subtract(np.floor(scaled, out=scaled), first, dtype=float)
    return scaled.astype(np.int32)
