"""Work on an evaluation set in parts, with the same code for one part in this process and for many on a cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from threshold_tasks.core.rows import Parts, Rows, Source
from threshold_tasks.data.evaluation import EvaluationSet


@dataclass(frozen=True, eq=False)
class Whole[P]:
    """The only part of a set that is in this process."""

    value: P

    def total[T](self, function: Callable[[P], T]) -> T:
        return function(self.value)

    def map(self, function: Callable[[P], Rows]) -> Source:
        return function(self.value)


@runtime_checkable
class Partitioned(Protocol):
    """An EvaluationSet whose rows are on a cluster. Its frame is empty, but has every column and category."""

    def each[T](self, function: Callable[..., T], *others: EvaluationSet) -> Parts[T]: ...


def each[T](function: Callable[..., T], evaluation: EvaluationSet, *others: EvaluationSet) -> Parts[T]:
    """Apply the function to each part of the set, together with the parts of `others` that hold the same ids.

    Example:
        rows = each(lambda part: part.rows, evaluation).total(int)
    """
    if isinstance(evaluation, Partitioned):
        return evaluation.each(function, *others)
    return Whole(function(evaluation, *others))
