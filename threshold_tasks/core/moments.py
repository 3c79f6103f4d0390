"""Tallies that also hold sums of squares and row counts, for estimators that need to know the noise in a sum."""

from dataclasses import dataclass, replace
from typing import Self

from threshold_tasks.core.arrays import Floats
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.rows import Source


@dataclass(frozen=True, eq=False)
class Moments:
    """`sums` and `squares` are shaped (..., intervals, columns), and `rows` (..., intervals)."""

    sums: Floats
    squares: Floats
    rows: Floats

    @classmethod
    def of(cls, sums: Floats, objective: CompiledObjective) -> Self:
        """Take apart the sums of a tally of rows `with_moments`."""
        columns = objective.columns
        if sums.shape[-1] == columns:
            return cls(sums, sums, sums.sum(axis=-1))
        return cls(sums[..., :columns], sums[..., columns:-1], sums[..., -1])


def with_moments(source: Source) -> Source:
    """Rows whose tallies have further columns, if they need them: the sums of squares, and the number of rows."""
    return source.map_columns(lambda rows: replace(rows, moments=True)) if needs_moments(source) else source


def needs_moments(source: Source) -> bool:
    """Without weights or amounts, a sum is also a sum of squares and a number of rows."""
    return bool(source.head().total(lambda rows: rows.weight is not None or rows.amounts is not None))
