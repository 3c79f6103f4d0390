"""Thresholds as arrays, and the action that they give each row."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.core.rows import Category, Rows, Source


@dataclass(frozen=True, eq=False)
class Thresholds:
    """A threshold for each action but the last. Some segments or classes, as `by` says, may have their own.

    They descend, unless the rows are a cascade's: each then applies to its own stage's score.
    """

    common: Floats
    own: Mapping[int, Floats] = field(default_factory=dict)
    by: Category = "segment"

    def actions(self, rows: Rows) -> Ints:
        """The number of each row's action."""
        thresholds, action = self.common, np.full(len(rows.score), len(self.common), np.int8)
        if rows.stages is not None:
            for stage in reversed(range(len(thresholds))):
                action[replace(rows, score=rows.stages[stage]).reaches(thresholds[stage])] = stage
            return action
        if self.own and (codes := getattr(rows, self.by)) is not None:
            # The last row is for the code -1, which a category that is not known has.
            table = np.tile(self.common, (max(*self.own, int(codes.max(initial=0))) + 2, 1))
            table[list(self.own)] = list(self.own.values())
            thresholds = table.T.take(codes, axis=1)
        for threshold in thresholds:
            action -= rows.reaches(threshold).view(np.int8)
        return action

    def bands(self, source: Source, by: Category | None = None, categories: int = 1) -> Floats:
        """What each action takes: ([categories,] actions, columns)."""
        return source.total(lambda rows: rows.count(self.actions, len(self.common) + 1, by, categories))


def share_tolerance(share: float) -> float:
    """How far an action's share of rows may move unremarked: 3 points, or a quarter of a small share."""
    return min(0.03, share / 4)
