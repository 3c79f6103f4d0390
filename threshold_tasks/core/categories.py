"""The rows of each segment, class, fold or bucket, and how many there are."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from threshold_tasks.core.arrays import Ints
from threshold_tasks.core.rows import Category, Rows, Source, chunks


def split(rows: Rows, by: Category, codes: Sequence[int]) -> list[Rows]:
    """The rows of each of these categories, with one sort in place of a pass for each."""
    rows = rows.take(np.isin(rows.codes(by), codes))
    rows = rows.take(np.argsort(rows.codes(by), kind="stable"))
    starts, stops = (np.searchsorted(rows.codes(by), codes, side) for side in ("left", "right"))
    return [rows.take(slice(start, stop)) for start, stop in zip(starts, stops, strict=True)]


def categories(source: Source, by: Category, codes: Sequence[int]) -> Iterable[Source]:
    """The rows of each of these categories, wherever they are."""
    if isinstance(source, Rows):
        return split(source, by, codes)
    return (source.map(partial(Rows.of_category, by=by, code=code)).kept() for code in codes)


def category_sizes(source: Source, by: Category, count: int = 0) -> Ints:
    """The number of rows in each category. Knowing the `count` of categories saves a pass."""
    count = count or max(source.total(lambda rows: [int(rows.codes(by).max(initial=0))])) + 1
    return source.total(lambda rows: _sizes(rows.codes(by), count))


def _sizes(codes: Ints, count: int) -> Ints:
    sizes = np.zeros(count, int)
    for part in chunks(len(codes)):
        sizes += np.bincount(codes[part], minlength=count)
    return sizes
