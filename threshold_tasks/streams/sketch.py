"""A quantile sketch that counts requests and labels in a bounded number of score intervals.

As in a t-digest, intervals are sized on an arcsine scale of rank. They are narrow at both ends, where rare
outcomes lie, and the scale of the scores does not matter.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints

CAPACITY = 256  # The most intervals that a sketch holds. It is exact up to this many distinct scores.
_CELLS = 192  # The scale of rank has this many cells. Merging leaves at most one interval in each.
_MAX_WIDTH = 3  # An interval wider than this many cells is split. Merging makes intervals up to 2 wide.


@dataclass(frozen=True, eq=False)
class Sketch:
    """Counts in ascending intervals, each from `low` to `high` inclusive.

    `sums` is shaped (intervals, kinds + 1): a column for each kind of label, and a last one for requests.
    """

    low: Floats
    high: Floats
    sums: Floats

    @property
    def labels(self) -> Floats:
        return self.sums[:, :-1]

    @property
    def requests(self) -> Floats:
        """The requests in each interval. A label implies a request, even one that was never counted."""
        return np.maximum(self.sums[:, -1], self.labels.sum(axis=1))

    def locate(self, scores: Any) -> Any:
        """Return the index of the last interval that starts at or below each score, or -1 if none does."""
        return self.low.searchsorted(scores, side="right") - 1

    def add(self, scores: Floats, columns: Ints, keep: float = 1.0) -> Sketch:
        """Return a sketch with the old counts multiplied by `keep`, and each score counted in its column."""
        sketch = Sketch(self.low, self.high, self.sums * keep)._with_intervals_for(scores)
        flat = sketch.locate(scores) * self.sums.shape[1] + columns
        added = np.bincount(flat, minlength=sketch.sums.size).reshape(sketch.sums.shape)
        sketch = Sketch(sketch.low, sketch.high, sketch.sums + added)
        return sketch if len(sketch.low) <= CAPACITY else sketch._merged()

    def _merged(self) -> Sketch:
        """Merge the intervals whose midpoints lie in the same cell."""
        edges = _edges_in_cells(self.requests)
        starts = np.unique((edges[:-1] + edges[1:]) // 2, return_index=True)[1]
        return Sketch(self.low[starts], np.maximum.reduceat(self.high, starts), np.add.reduceat(self.sums, starts))

    def _with_intervals_for(self, scores: Floats) -> Sketch:
        """Start a new interval at each score that lies in no interval, or in one that is too wide."""
        if not len(self.low):
            low = np.unique(scores)
            return Sketch(low, low, np.zeros((len(low), self.sums.shape[1])))
        index = self.locate(scores)
        inside = (index >= 0) & (scores <= self.high[index])
        edges = _edges_in_cells(self.requests + np.bincount(index[inside], minlength=len(self.low)))
        too_wide = edges[1:] - edges[:-1] > _MAX_WIDTH
        low = np.union1d(self.low, scores[~inside | too_wide[index]])

        parent = self.locate(low)
        has_parent = (parent >= 0) & (low <= self.high[parent])
        high = np.where(has_parent, self.high[parent], low)
        below_next = np.nextafter(low[1:], -np.inf)
        high[:-1] = np.minimum(high[:-1], below_next)
        # Where the old counts lay within a split interval is unknown, so they are divided in proportion to
        # the new scores. The first piece gets one extra, for the old score at which it starts.
        weight = np.bincount(low.searchsorted(scores, side="right") - 1, minlength=len(low))
        weight = (weight + (low == self.low[parent])) * has_parent
        share = weight / np.bincount(parent[has_parent], weight[has_parent], len(self.low))[parent]
        return Sketch(low, high, self.sums[parent] * share[:, None])


def _edges_in_cells(requests: Floats) -> Floats:
    """Return the intervals' edges on the arcsine scale of rank, from 0 to _CELLS: (intervals + 1,)."""
    rank = np.concatenate([[0.0], requests.cumsum()])
    share = rank / max(rank[-1], 1e-300)
    return np.arcsin(np.sqrt(share)) * (2 * _CELLS / np.pi)
