"""The least and the most that a formula over metrics can be while tp and fp each stay within a range."""

from functools import partial, reduce
from typing import Any

import numpy as np

from threshold_tasks.core.formula import Call, Formula, Node
from threshold_tasks.core.metrics import Shares, evaluate, is_linear

Range = tuple[Any, Any]


def formula_range(formula: Formula, corners: Shares) -> Range:
    """`corners` has the four corners of each range along its first axis. NaN means undefined throughout.

    A single metric or a linear formula has its extremes at the corners. Any other is bounded by interval
    arithmetic, which may give a wider range than the true one, but never a narrower one.
    """
    if formula.is_name or is_linear(formula):
        return _extremes(evaluate(formula, corners))
    with np.errstate(all="ignore"):
        return _range(formula.tree, {name: _extremes(corners.metric(name)) for name in formula.names})


def _extremes(values: Any) -> Range:
    return np.fmin.reduce(values), np.fmax.reduce(values)


def _range(node: Node, metrics: dict[str, Range]) -> Range:
    if not isinstance(node, Call):
        return metrics[node] if isinstance(node, str) else (np.float64(node), np.float64(node))
    ranges = [_range(argument, metrics) for argument in node.arguments]
    return (
        _unary(node.function, *ranges[0]) if node.function.nin == 1 else reduce(partial(_binary, node.function), ranges)
    )


def _unary(function: np.ufunc, low: Any, high: Any) -> Range:
    """Each of these functions is monotone on either side of zero."""
    return _extremes([function(low), function(high), function(np.clip(0.0, low, high))])


def _binary(function: np.ufunc, left: Range, right: Range) -> Range:
    values = np.array(np.broadcast_arrays(*(function(x, y) for x in left for y in right)))
    unbounded = np.isnan(values).any(axis=0)
    if function is np.divide:
        unbounded = unbounded | ((right[0] <= 0) & (right[1] >= 0))
    if function is np.power:  # A negative base is safe only if it stays negative, under a fixed exponent.
        fixed = right[0] == right[1]
        unbounded = unbounded | ((left[0] <= 0) & ~fixed) | ((left[0] <= 0) & (left[1] >= 0) & (right[0] < 0))
        values = np.concatenate([values, [np.broadcast_to(np.clip(0.0, *left) ** right[0], values.shape[1:])]])
    return np.where(unbounded, -np.inf, values.min(axis=0)), np.where(unbounded, np.inf, values.max(axis=0))
