"""Find the interval that each score lies in."""

from collections.abc import Callable
from functools import partial

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints

_TABLE_FROM = 2000


def locate(score: Floats, edges: Floats) -> Ints:
    """How many of the descending edges lie above each score."""
    return len(edges) - np.searchsorted(edges[::-1], score, side="right")


def locator(edges: Floats, rows: int) -> Callable[[Floats], Ints]:
    """A faster `locate` for many rows. A lookup table narrows most scores down to one edge to compare with."""
    if rows < _TABLE_FROM or len(edges) < 8 or not 1e-100 < edges[0] / 2 - edges[-1] / 2 < 1e100:
        return partial(locate, edges=edges)
    high, low = edges[0], np.nextafter(edges[-1], -np.inf)
    margin = max((high - low) * 2.0**-30, 4 * np.spacing(max(high, -low)))

    def key(score: Floats) -> Ints:
        # A float's bits approximate its logarithm, so this is about a logit: finest at the ends, where scores pile up.
        inside = np.clip(score, low, high)
        bits = (high + margin - inside).view(np.int64)
        inside -= low - margin
        bits -= inside.view(np.int64)
        bits >>= 43
        return bits

    keys = key(np.append(edges, low))
    table = np.repeat(np.arange(len(keys), dtype=np.intp), np.diff(keys, prepend=keys[0] - 1))
    crowded = keys[:-2][keys[:-2] == keys[1:-1]]
    table[crowded - keys[0]] = -1
    padded = np.append(edges, -np.inf)

    def look_up(score: Floats) -> Ints:
        score = score.astype(float, copy=False)
        found = key(score)
        found -= keys[0]
        interval = table.take(found, mode="wrap")  # No index is out of range, and this mode checks fastest.
        interval += score < padded.take(interval, mode="wrap")
        near = np.flatnonzero(interval < 0)
        interval[near] = locate(score[near], edges)
        return interval

    return look_up
