"""Deal rows into the buckets that the bootstrap resamples."""

from dataclasses import replace

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.core.rows import Category, Rows, Source
from threshold_tasks.core.tally import BUCKETS
from threshold_tasks.core.thresholds import Thresholds

_SORT_BELOW = 100_000


def buckets(*sets: Rows) -> Ints:
    """A random bucket for each row of sets that hold the same requests in the same order.

    Small sets are dealt in order of score, so that neither the order of a file nor a rescaling matters.
    """
    if sets[0].grouped:
        return sets[0].codes("bucket")
    size = len(sets[0].score)
    dealt = np.random.default_rng(size).integers(BUCKETS, size=size, dtype=np.uint8)
    if size <= _SORT_BELOW:
        columns = (
            c
            for s in sets
            for c in (s.stages, s.predicted, s.fold, s.segment, s.amounts, s.weight, s.kind, s.score)
            if c is not None
        )
        keys = [key for column in columns for key in np.atleast_2d(column)]
        dealt[np.lexsort(keys)] = dealt.copy()
    return dealt


def group_buckets(hashes: Ints) -> Ints:
    """A bucket for each row, from a 64-bit hash of its group. It is the same in every partition and every set."""
    return (hashes % np.uint64(BUCKETS)).astype(np.uint8)


def with_buckets(rows: Rows) -> Rows:
    return rows if rows.bucket is not None else replace(rows, bucket=buckets(rows))


def bucket_bands(source: Source, thresholds: Thresholds, by: Category, count: int) -> Floats:
    """What each action takes, shaped (buckets, categories, actions, columns). With a `count` of 0, there is one."""
    actions, categories = len(thresholds.common) + 1, max(count, 1)

    def cell(rows: Rows) -> Ints:
        first = rows.codes(by).astype(np.intp) * actions if count else 0
        return first + thresholds.actions(rows)

    sums = source.total(lambda rows: rows.count(cell, categories * actions, "bucket", BUCKETS))
    return sums.reshape(BUCKETS, categories, actions, -1)
