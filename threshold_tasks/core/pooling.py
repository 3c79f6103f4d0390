"""The chance of being right in each class: one curve over the score, with a shrunken offset and slope for each."""

import numpy as np

from threshold_tasks.core.arrays import Floats
from threshold_tasks.core.objective import CompiledObjective

_KNOTS = np.linspace(-2.5, 3.5, 7)  # In normal scores of the ranks.
_LINE, _BEND = 10.0, 0.7  # Prior deviations of the curve's coefficients, in log odds.
_PRIOR_VARIANCE, _PRIOR_CLASSES = np.array([0.1, 0.05]), 1.0  # Of the offsets and slopes, and how much that counts.
_ITERATIONS = 30


def expected_sums(sums: Floats, objective: CompiledObjective, row: float) -> Floats:
    """The column sums that the pooled curves expect, shaped (classes, intervals, columns).

    `sums` may have further columns, for the amounts of the right rows alone. `row` is the weight of a typical row.
    Every cell gets a trace of weight, so that a threshold can lie where its class has no rows.
    """
    from scipy.special import ndtri

    plain, is_right = sums[..., : objective.columns], objective.right[:, 0]
    weight, right = objective.weight(plain[:, :-1]), plain[:, :-1] @ is_right
    share = (weight.sum(axis=0) + row * 1e-3) / (weight.sum() + row * 1e-3 * weight.shape[1])
    chance = _chances(right / row, weight / row, -ndtri(np.cumsum(share) - share / 2))[..., None]

    of_right = plain.sum(axis=1) * is_right
    of_right[:, objective.kinds :] = sums[..., objective.columns :].sum(axis=1)
    if_right, if_wrong = (
        _mean_row(totals, marks, plain.sum(axis=1), objective)[:, None]
        for totals, marks in ((of_right, is_right), (plain.sum(axis=1) - of_right, objective.wrong[:, 0]))
    )
    expected = plain.copy()
    expected[:, :-1] = (weight + row * 1e-3 * share)[..., None] * (chance * if_right + (1 - chance) * if_wrong)
    return expected


def _mean_row(totals: Floats, marks: Floats, everything: Floats, objective: CompiledObjective) -> Floats:
    """The mean columns of each class's right rows, or of its wrong ones. One that has none takes after the others."""
    weight, kinds = objective.weight(totals)[:, None], objective.kinds
    overall = totals.sum(axis=0) + 1e-12 * marks
    overall = np.tile(overall / objective.weight(overall), (len(totals), 1))
    # It keeps its own rewards, which are those of the kinds that its rows have.
    tier = everything[:, :kinds].argmax(axis=1) // (kinds // objective.tiers)
    by_label = overall[0, :kinds].reshape(objective.tiers, -1).sum(axis=0)
    overall[:, :kinds] = np.kron(np.eye(objective.tiers)[tier], by_label)
    return np.where(weight > 0, totals / np.maximum(weight, 1e-300), overall)


def _chances(right: Floats, rows: Floats, position: Floats) -> Floats:
    """Penalised logistic regression by Newton's method. MacKay's rule sets how much the classes may differ."""
    from scipy.special import expit, logit

    curve = np.vstack([np.full_like(position, _LINE), _LINE * position, _BEND * np.tanh(position - _KNOTS[:, None])]).T
    # The slopes turn about the scores at which the labels are mixed, where the thresholds will lie.
    mixed = right.sum(axis=0) * (1 - right.sum(axis=0) / np.maximum(rows.sum(axis=0), 1e-300)) + 1e-9
    own = np.column_stack([np.ones_like(position), position - position @ mixed / mixed.sum()])
    own_own, own_curve = ((own[:, :, None] * other[:, None]).reshape(len(own), -1) for other in (own, curve))
    shared, effects, variance = np.zeros(curve.shape[1]), np.zeros((len(rows), 2)), _PRIOR_VARIANCE
    shared[0] = logit(float(right.sum() + 0.5) / float(rows.sum() + 1)) / _LINE
    for _ in range(_ITERATIONS):
        chance = expit(curve @ shared + effects @ own.T)
        residual, information = right - rows * chance, rows * chance * (1 - chance)
        inverse = np.linalg.inv((information @ own_own).reshape(-1, 2, 2) + np.diag(1 / variance))
        cross = (information @ own_curve).reshape(len(rows), 2, -1)
        alone, coupled = (inverse @ (residual @ own - effects / variance)[..., None])[..., 0], inverse @ cross
        curvature = (curve.T * information.sum(axis=0)) @ curve + np.eye(len(shared))
        move = np.linalg.solve(
            curvature - np.tensordot(cross, coupled, ((0, 1), (0, 1))),
            residual.sum(axis=0) @ curve - shared - np.tensordot(alone, cross, 2),
        )
        own_move = alone - coupled @ move
        largest = np.abs(curve @ move)[mixed > 1e-6].max(initial=0) + np.abs(own_move).max()
        damping = min(1.0, 4 / max(largest, 1e-300))
        shared, effects = shared + damping * move, effects + damping * own_move
        determined = (1 - np.diagonal(inverse, axis1=1, axis2=2) / variance).sum(axis=0)
        variance = ((effects**2).sum(axis=0) + _PRIOR_CLASSES * _PRIOR_VARIANCE) / (determined + _PRIOR_CLASSES)
        if largest < 0.01:
            break
    return np.minimum.accumulate(expit(curve @ shared + effects @ own.T), axis=1)
