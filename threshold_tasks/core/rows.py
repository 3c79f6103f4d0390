"""Compiled rows: a score, categories, and the additive columns that every tally sums."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Literal, Protocol, Self, TypeVar

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints, Mask

T = TypeVar("T")
P_co = TypeVar("P_co", covariant=True)
Category = Literal["segment", "predicted", "fold", "bucket"]

# Below every real score, but above the -inf that marks a row which the model left unanswered.
LOWEST = float(np.finfo(np.float64).min)
_CHUNK = 1 << 16  # Rows whose temporaries fit in cache.
_SKETCH = 1 << 18
_FEW_SUMS, _LANES = 1024, 8
_LANE = np.arange(_CHUNK, dtype=np.int32) % _LANES


def chunks(size: int) -> list[slice]:
    """Slices that fit in the processor's cache. Several steps on one slice then read it from memory only once."""
    return [slice(start, start + _CHUNK) for start in range(0, size, _CHUNK)]


@dataclass(frozen=True)
class Extent:
    """How many rows there are, and the range of their scores. Extents add up."""

    size: int
    low: float
    high: float

    @classmethod
    def of(cls, score: Floats) -> Self:
        if not len(score):
            return cls(0, np.inf, -np.inf)
        lows, highs = zip(*((score[part].min(), score[part].max()) for part in chunks(len(score))), strict=True)
        return cls(len(score), float(np.min(lows)), float(np.max(highs)))

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(self.size + other.size, min(self.low, other.low), max(self.high, other.high))


class Parts(Protocol[P_co]):
    """One value for each partition of a set, in this process or on a cluster."""

    def total(self, function: Callable[[P_co], T]) -> T:
        """Apply the function to each value, and add up the results with `+`."""

    def map(self, function: Callable[[P_co], "Rows"]) -> "Source":
        """Make rows of each value."""


@dataclass
class _Known:
    """What has been worked out about some scores, so that no pass is made twice."""

    extent: Extent | None = None
    sketch: Floats | None = None


class Source(ABC):
    """Partitions of rows. This is all that the core knows of where rows are."""

    @abstractmethod
    def total(self, function: Callable[["Rows"], T]) -> T:
        """Apply the function to each partition, and add up the results with `+`."""

    @abstractmethod
    def map(self, function: Callable[["Rows"], "Rows"]) -> "Source":
        """Make other rows of each partition."""

    @abstractmethod
    def kept(self) -> "Source":
        """The same rows, held in memory for many passes. Otherwise a cluster makes them again in each."""

    @abstractmethod
    def head(self) -> "Source":
        """The first partition, which is enough to tell what columns the rows have."""

    def map_columns(self, function: Callable[["Rows"], "Rows"]) -> "Source":
        """Like `map`, for a function that keeps every row and its score. The extent and the sketch carry over."""
        changed = self.map(function)
        vars(changed)["_known"] = self._known
        return changed

    def unweighted(self) -> "Source":
        """Rows whose tally counts them."""
        return self.map_columns(lambda rows: replace(rows, weight=None, amounts=None))

    @property
    def extent(self) -> Extent:
        if self._known.extent is None:
            self._known.extent = self.total(lambda rows: Extent.of(rows.score))
        return self._known.extent

    @property
    def sketch(self) -> Floats:
        """The answered rows' scores, descending. Of a large set, only some at evenly spaced ranks."""
        if self._known.sketch is None:
            step = -(-self.extent.size // _SKETCH) or 1
            runs = self.total(lambda rows: [_every_nth_rank(rows.score, step)])
            merged = np.sort(np.concatenate(runs), kind="stable") if runs[1:] else runs[0]
            self._known.sketch = merged[::-1]
        return self._known.sketch

    @cached_property
    def _known(self) -> _Known:
        return _Known()


def _every_nth_rank(score: Floats, step: int) -> Floats:
    ranked = np.sort(score)
    return ranked[np.searchsorted(ranked, -np.inf, side="right") :: step].astype(float)


@dataclass(frozen=True, eq=False)
class Rows(Source):
    """One partition. The additive columns are the weight of each kind of row, then the amounts.

    A kind is a combination of labels. Amounts, shaped (amounts, rows), carry rewards that differ from row
    to row; they are never negative, and already weighted. If the rows are `grouped`, those of one group are
    correlated, and share a bucket.
    """

    score: Floats
    kind: Ints
    kinds: int
    weight: Floats | None = None
    amounts: Floats | None = None
    segment: Ints | None = None
    fold: Ints | None = None
    bucket: Ints | None = None
    grouped: bool = False
    predicted: Ints | None = None
    """The class that each row is a decision on, where thresholds are by class."""
    stages: Floats | None = None
    """In a cascade, each stage's score, shaped (stages, rows). `score` is then the first."""
    moments: bool = False
    """Whether the additive columns are followed by their squares, and by a count of the rows."""

    def total(self, function: Callable[["Rows"], T]) -> T:
        return function(self)

    def map(self, function: Callable[["Rows"], "Rows"]) -> "Rows":
        return function(self)

    def kept(self) -> "Rows":
        return self

    def head(self) -> "Rows":
        return self

    def take(self, which: Ints | Mask | slice) -> "Rows":
        which = np.flatnonzero(which) if isinstance(which, np.ndarray) and which.dtype == bool else which
        taken: dict[str, Any] = {
            name: array[..., which] if isinstance(which, slice) else array.take(which, axis=-1)
            for name, array in vars(self).items()
            if isinstance(array, np.ndarray)
        }
        return replace(self, **taken)

    def codes(self, by: Category) -> Ints:
        """Each row's segment, class, fold or bucket."""
        codes: Ints | None = getattr(self, by)
        assert codes is not None
        return codes

    @property
    def weights(self) -> Floats:
        return np.ones(len(self.score)) if self.weight is None else self.weight

    def of_category(self, by: Category, code: int) -> "Rows":
        return self.take(self.codes(by) == code)

    def scaled(self, factor: Floats | float) -> "Rows":
        """Rows that each weigh this many times as much."""
        return replace(
            self, weight=self.weights * factor, amounts=None if self.amounts is None else self.amounts * factor
        )

    def reaches(self, threshold: float | Floats) -> Mask:
        return self.score >= self._bound(threshold)

    def _bound(self, threshold: float | Floats) -> Any:
        bound = np.maximum(threshold, LOWEST)
        if self.score.dtype == np.float32:
            # Round the threshold up to a float32. That gives the same decisions as widening every score.
            with np.errstate(over="ignore"):
                near = bound.astype(np.float32)
            bound = np.where(near < bound, np.nextafter(near, np.float32(np.inf)), near)
        return bound

    def between(self, low: float | Floats, high: float | Floats, by: Category | None = None) -> "Rows":
        """The rows with low <= score < high. With `by`, each category has its own two bounds."""
        inside, bounds = np.empty(len(self.score), bool), np.array([self._bound(low), self._bound(high)])
        for part in chunks(len(inside)):
            lows, highs = bounds if by is None else bounds.take(self.codes(by)[part], axis=1)
            np.greater(self.score[part] >= lows, self.score[part] >= highs, inside[part])
        return self.take(inside)

    def count(
        self, cell_of: Callable[["Rows"], Ints], cells: int, by: Category | None = None, categories: int = 1
    ) -> Floats:
        """Like `sums`, but `cell_of` finds the cells one chunk at a time, which is faster and needs little memory."""
        if len(self.score) < _CHUNK:
            return self.sums(cell_of(self), cells, by, categories)
        size = categories * cells * self._columns
        # An addition waits for the last one to the same sum. So if sums are few, rows take turns among copies of them.
        lanes = _LANES if size <= _FEW_SUMS else 1
        totals, lane = np.zeros(lanes * size), _LANE * size if lanes > 1 else None
        for part in chunks(len(self.score)):
            chunk = self.take(part)
            first = chunk._first_sums(cell_of(chunk), cells, by, size)
            if lane is not None:
                first += lane[: len(first)]
            chunk._add(totals, first)
        return self._shaped(totals.reshape(lanes, size).sum(axis=0) if lanes > 1 else totals, cells, by)

    def sums(self, cell: Ints, cells: int, by: Category | None = None, categories: int = 1) -> Floats:
        """Sum the additive columns by each row's cell: (cells, columns), or (categories, cells, columns)."""
        totals = np.zeros(categories * cells * self._columns)
        self._add(totals, self._first_sums(cell, cells, by, len(totals)))
        return self._shaped(totals, cells, by)

    @property
    def _additive(self) -> int:
        return self.kinds + (0 if self.amounts is None else len(self.amounts))

    @property
    def _columns(self) -> int:
        return 2 * self._additive + 1 if self.moments else self._additive

    def _shaped(self, totals: Floats, cells: int, by: Category | None) -> Floats:
        return totals.reshape((cells, -1) if by is None else (-1, cells, self._columns))

    def _first_sums(self, cell: Ints, cells: int, by: Category | None, size: int) -> Ints:
        """Where each row's columns start, in a flat array of this many sums."""
        narrow = np.int32 if size < 2**31 else np.int64
        first: Any = np.multiply(cell, self._columns, dtype=narrow)
        if by is not None:
            first += np.multiply(self.codes(by), cells * self._columns, dtype=narrow)
        return np.asarray(first)

    def _add(self, totals: Floats, first: Ints) -> None:
        def add_at(place: Ints, values: Floats | float) -> None:
            np.add.at(totals, place := place.astype(np.intp), values)
            if self.moments:
                np.add.at(totals[self._additive :], place, values * values)

        if self.moments:
            np.add.at(totals[self._columns - 1 :], first, 1.0)
        for column, amount in enumerate(() if self.amounts is None else self.amounts, self.kinds):
            add_at(first + column, amount)
        first += self.kind
        add_at(first, 1.0 if self.weight is None else self.weight)


@dataclass(frozen=True, eq=False)
class Joined(Source):
    """Several sources as one."""

    parts: Sequence[Source]

    def total(self, function: Callable[[Rows], T]) -> T:
        return reduce(add, (part.total(function) for part in self.parts))

    def map(self, function: Callable[[Rows], Rows]) -> "Joined":
        return Joined([part.map(function) for part in self.parts])

    def kept(self) -> "Joined":
        return Joined([part.kept() for part in self.parts])

    def head(self) -> "Joined":
        return Joined([part.head() for part in self.parts])


def is_grouped(source: Source) -> bool:
    return bool(source.head().total(lambda rows: rows.grouped))


def is_weighted(source: Source) -> bool:
    return bool(source.head().total(lambda rows: rows.weight is not None))
