"""Metrics of the four outcome shares. An undefined one, such as precision without acting, is NaN."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from threshold_tasks.core.formula import Formula

CELLS = ("tp", "fp", "tn", "fn")

Proportion = tuple[tuple[str, ...], tuple[str, ...]]
"""A metric that is a share of some rows: the cells counted, and the cells that they are counted among."""

PROPORTIONS: dict[str, Proportion] = {
    **{cell: ((cell,), CELLS) for cell in CELLS},
    "act_rate": (("tp", "fp"), CELLS),
    "correct_rate": (("tp",), CELLS),
    "wrong_rate": (("fp",), CELLS),
    "accuracy": (("tp", "tn"), CELLS),
    "precision": (("tp",), ("tp", "fp")),
    "recall": (("tp",), ("tp", "fn")),
    "specificity": (("tn",), ("tn", "fp")),
    "fpr": (("fp",), ("tn", "fp")),
    "npv": (("tn",), ("tn", "fn")),
}
# The same for one action, as if it alone were acting. Its npv is the share of its rows on which acting would be wrong.
OF_ONE_ACTION: dict[str, Proportion] = {
    "rate": PROPORTIONS["act_rate"],
    "npv": (("fp",), ("tp", "fp")),
    **{name: PROPORTIONS[name] for name in ("precision", "recall", "correct_rate", "wrong_rate")},
}
_COUNTED = np.array([[cell in counted for cell in CELLS] for counted, _ in PROPORTIONS.values()], float)
_OF_ALL = np.array([[among is CELLS] for _, among in PROPORTIONS.values()], float)
_AMONG = np.array([[cell in among for cell in CELLS] for _, among in PROPORTIONS.values()]) * (1 - _OF_ALL)


@dataclass(frozen=True)
class Shares:
    """Shares of all rows: acted on and right (tp) or wrong (fp), left alone and right (fn) or wrong (tn)."""

    tp: Any
    fp: Any
    tn: Any
    fn: Any

    def sum(self, cells: tuple[str, ...]) -> Any:
        return sum((getattr(self, cell) for cell in cells[1:]), getattr(self, cells[0]))

    def metrics(self) -> Any:
        """Every metric, in the order of METRICS, along a new first axis."""
        cells = np.array([self.tp, self.fp, self.tn, self.fn])
        with np.errstate(all="ignore"):
            return np.concatenate(
                [(_COUNTED @ cells) / (_AMONG @ cells + _OF_ALL), [f(self) for f in _OTHERS.values()]]
            )

    def metric(self, name: str) -> Any:
        counted, among = PROPORTIONS.get(name, ((), ()))
        if among is CELLS:
            return self.sum(counted)
        with np.errstate(all="ignore"):
            return np.divide(self.sum(counted), self.sum(among)) if counted else _OTHERS[name](self)


def _mcc(s: Shares) -> Any:
    spread = np.sqrt((s.tp + s.fp) * (s.tp + s.fn) * (s.tn + s.fp) * (s.tn + s.fn))
    return np.where(spread > 0, np.divide(s.tp * s.tn - s.fp * s.fn, spread), 0.0)


_OTHERS: dict[str, Callable[[Shares], Any]] = {
    "youden": lambda s: s.metric("recall") - s.metric("fpr"),
    "mcc": _mcc,
    "f1": lambda s: np.divide(2 * s.tp, 2 * s.tp + s.fp + s.fn),
    # The harmonic mean of tp / (tp + fp) and tp, simplified.
    "answer_f1": lambda s: 2 * s.tp / (1 + s.tp + s.fp),
}
METRICS = (*PROPORTIONS, *_OTHERS)
# These need no label from a row that is not acted on.
OF_ACTED_ROWS = ("tp", "fp", "act_rate", "correct_rate", "wrong_rate", "precision", "answer_f1")

# A formula over metrics, or a function called with the arrays tp, fp, tn and fn by keyword.
Utility = Formula | Callable[..., Any]


def evaluate(utility: Utility, shares: Shares) -> Any:
    if isinstance(utility, Formula):
        return utility(shares.metric)
    with np.errstate(all="ignore"):
        try:
            return np.broadcast_to(np.asarray(utility(**vars(shares)), float), np.shape(shares.tp))
        except TypeError, ValueError:  # Written for single numbers, with `if` or `math`.
            one = np.vectorize(lambda *cells: utility(**dict(zip(CELLS, map(np.float64, cells), strict=True))), "d")
            return one(*vars(shares).values())


def is_linear(utility: Utility) -> bool:
    """Whether the utility is the same as one reward for each of the four cells."""
    return (
        isinstance(utility, Formula)
        and utility.is_linear
        and all(name in PROPORTIONS and PROPORTIONS[name][1] is CELLS for name in utility.names)
    )
