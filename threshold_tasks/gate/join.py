"""Find the ids that two sets share."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from threshold_tasks.core.arrays import Ints
from threshold_tasks.data import strings
from threshold_tasks.data.strings import TEXT

_JOINED = 500_000


def join(old: pd.Series, new: pd.Series) -> tuple[Ints | slice, Ints | slice]:
    """The positions of the shared ids in each set."""
    if old.dtype != new.dtype:
        old, new = old.astype(TEXT), new.astype(TEXT)
    left, right = (pa.table({"id": ids})["id"] for ids in (old, new))
    if left.equals(right):
        return slice(None), slice(None)
    found = _positions(left, right)
    shared = slice(None) if (found >= 0).all() else np.flatnonzero(found >= 0)
    return found[shared], shared


def _positions(left: pa.ChunkedArray, right: pa.ChunkedArray) -> Ints:
    """Where each id of `right` is in `left`, or -1."""
    if pa.types.is_integer(left.type) and len(left) and len(right):
        old, new = left.to_numpy(), right.to_numpy()
        low, high = int(min(old.min(), new.min())), int(max(old.max(), new.max()))
        if low >= 0 and high - low < 4 * len(old):  # Close together, they can index a table themselves.
            table = np.full(high - low + 1, -1, np.int32)
            table[old - low] = np.arange(len(old), dtype=np.int32)
            return table.take((new - low).astype(np.intp, copy=False))
    # A share of the ids at a time, since a hash table of them all would be several times their size.
    found, shares = np.full(len(right), -1, np.int32), len(left) // _JOINED + 1
    in_left, in_right = (
        (
            (ids.to_numpy() if pa.types.is_integer(ids.type) else strings.fingerprints(ids) >> 32) % np.uint16(shares)
        ).astype(np.uint16)
        for ids in (left, right)
    )
    for share in range(shares):
        here, there = np.flatnonzero(in_left == share), np.flatnonzero(in_right == share)
        at = pc.index_in(right.filter(in_right == share), value_set=left.filter(in_left == share))
        found[there] = np.append(here, -1)[at.fill_null(-1).to_numpy()]
    return found
