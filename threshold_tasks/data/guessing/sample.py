"""A sample of a file's rows, and what kind of values each of its columns holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from threshold_tasks.core.arrays import Floats
from threshold_tasks.data import cells, nested
from threshold_tasks.data.labels import MISSING_WORDS, is_yes_no
from threshold_tasks.data.nested import ClassScores
from threshold_tasks.data.table import Table

MAX_GRADES = 12
_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Sample:
    """`frame` has the plain columns and the fields of records, `values` the same as words, and `lists` the rest."""

    table: Table
    frame: pd.DataFrame
    values: dict[str, pd.Categorical]
    lists: dict[str, ClassScores]

    @classmethod
    def of(cls, table: Table) -> Self:
        rows = np.sort(np.random.default_rng(0).permutation(len(table.frame))[:_ROWS])
        named = ~table.frame.columns.duplicated(keep=False) & (table.frame.columns.str.strip() != "")
        frame, lists = nested.flattened(table.frame.iloc[rows, named].reset_index(drop=True))
        values = {name: cells.words(frame[name]) for name in frame.columns}
        return cls(table, frame, {name: column for name, column in values.items() if len(column.categories)}, lists)

    @cached_property
    def numeric(self) -> dict[str, Floats]:
        """The columns in which most cells are numbers. A few words are allowed, since validation will name them."""
        found = {name: cells.numbers(self.frame[name]) for name in self.values if not self.is_yes_no(name)}
        return {name: one for name, one in found.items() if np.isfinite(one).sum() > np.isinf(one).sum()}

    def distinct(self, name: str) -> list[str]:
        """A column's values, without words such as NA."""
        return [value for value in self.values[name].categories if value not in MISSING_WORDS]

    def is_yes_no(self, name: str) -> bool:
        return len(self.values[name].categories) <= MAX_GRADES and is_yes_no(self.distinct(name) or ["none"])

    def whole(self, name: str) -> pd.Series:
        """A column in all of the file's rows."""
        return self.table.with_columns([name]).frame[name]

    def cut(self, name: str, scores: Floats) -> tuple[float, float] | None:
        """If a column has two values, and a cut of the scores gives them, the two scores on either side of that cut."""
        sides = [scores[(self.values[name] == value) & np.isfinite(scores)] for value in self.distinct(name)[:3]]
        if len(sides) != 2 or not all(map(len, sides)):
            return None
        low, high = sorted(sides, key=np.mean)
        return (float(low.max()), float(high.min())) if low.max() <= high.min() and low.min() < high.max() else None
