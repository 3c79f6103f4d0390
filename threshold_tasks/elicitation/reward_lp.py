"""The linear program for the rewards that prefer given cuts by the widest margin."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy.optimize import linprog

from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.elicitation.curve import Cuts, OutcomeCurve

# These three are multiples of `scale`.
_MIN_GAP, _MAX_REWARD, _ZERO_MARGIN = 0.01, 1e5, 1e-7
_MAX_ROUNDS = 60


def max_margin_rewards(
    curve: OutcomeCurve,
    cuts: Cuts,
    rivals: Sequence[Ints],
    ranked: Sequence[Sequence[int]],
    start: Floats,
    pinned: Mapping[int, float],
    scale: float,
) -> Floats | None:
    """Maximise the least lead of the cuts over any rival, per row that the rival treats differently.

    This uses constraint generation: it begins with the given `rivals` of each boundary, and each round adds those
    that come closest to the last solution. The rewards keep the order in `ranked`, and ties go to those nearest
    to `start`. Returns None if the `pinned` rewards break that order.
    """
    eye = np.eye(len(start))
    pairs = [*pairwise(own[0] for own in ranked), *(pair for own in ranked[:-1] for pair in pairwise(own))]
    order = np.array([eye[better] - eye[worse] for better, worse in pairs])
    gaps = np.array([0 if set(pair) <= pinned.keys() else _MIN_GAP for pair in pairs])
    bounds = [(pinned[o] / scale,) * 2 if o in pinned else (-_MAX_REWARD, _MAX_REWARD) for o in range(len(start))]
    leads = _leads_per_row(curve, cuts, rivals)
    for _ in range(_MAX_ROUNDS):
        answer = _solve(leads, order, gaps, bounds, start / scale)
        if answer is None:
            return None
        rewards, margin = answer
        rivals = [_closest_rivals(curve, boundary, cut, rewards) for boundary, cut in enumerate(cuts)]
        closest = _leads_per_row(curve, cuts, rivals)
        least = (closest @ rewards).min(initial=margin)
        if least >= margin - abs(margin) / 10 - _ZERO_MARGIN / 10:
            break
        leads = np.vstack([leads, closest])
    # Keep enough digits that rounding costs only a fraction of the margin.
    digits = max(4, int(-np.log10(least / 20)) + 1) if least > _ZERO_MARGIN else 4
    rewards = np.round(rewards * scale, digits - int(np.floor(np.log10(scale)))) + 0.0
    rewards[list(pinned)] = list(pinned.values())
    return rewards


def _leads_per_row(curve: OutcomeCurve, cuts: Cuts, rivals: Sequence[Ints]) -> Floats:
    """The change in outcomes from each rival, per row that it treats differently. Shaped (rivals, outcomes)."""
    leads = []
    for boundary, (cut, others) in enumerate(zip(cuts, rivals, strict=True)):
        rows = np.abs((curve.acted[cut] - curve.acted[others]).sum(axis=1))
        leads.append(curve.outcome_change(boundary, cut, others[rows > 0]) / rows[rows > 0, None])
    return np.vstack(leads)


def _closest_rivals(curve: OutcomeCurve, boundary: int, cut: int, rewards: Floats) -> Ints:
    """The rival that the cut leads by least per row among those that act less, and among those that act more."""
    rivals = curve.rivals(boundary)
    apart = curve.act_rate[rivals] - curve.act_rate[cut]
    lead = curve.lead(boundary, cut, rivals, rewards)
    masks = (mask for mask in (apart < 0, apart > 0) if mask.any())
    return np.array([rivals[mask][(lead[mask] / np.abs(apart[mask])).argmin()] for mask in masks], int)


def _solve(
    leads: Floats, order: Floats, gaps: Floats, bounds: list[tuple[float, float]], start: Floats
) -> tuple[Floats, float] | None:
    """Return the rewards and the margin. The variables are the rewards, their distances from `start` and the margin."""
    count, eye = len(start), np.eye(len(start))
    matrix = np.block(
        [
            [-leads, 0 * leads, np.ones((len(leads), 1))],  # leads @ rewards >= margin
            [-order, 0 * order, np.zeros((len(order), 1))],  # order @ rewards >= gaps
            [eye, -eye, np.zeros((count, 1))],  # distances >= rewards - start
            [-eye, -eye, np.zeros((count, 1))],  # distances >= start - rewards
        ]
    )
    limits = np.concatenate([np.zeros(len(leads)), -gaps, start, -start])
    cost = np.concatenate([np.zeros(count), np.ones(count), [-1e5]])
    answer = linprog(cost, matrix, limits, bounds=[*bounds, *[(0.0, np.inf)] * count, (-np.inf, 0.1)])
    return None if answer.x is None else (answer.x[:count], float(answer.x[-1]))
