"""The smoothed estimator: each threshold lies where two actions break even on a curve fitted to nearby rows."""

from functools import cache

import numpy as np

from threshold_tasks.core.arrays import Floats, Ints, Mask
from threshold_tasks.core.estimators.base import Estimator, Fit
from threshold_tasks.core.estimators.exact import Exact
from threshold_tasks.core.moments import Moments, needs_moments, with_moments
from threshold_tasks.core.objective import TOLERANCE, CompiledObjective
from threshold_tasks.core.optimum import optimum, permitted
from threshold_tasks.core.rows import LOWEST, Source
from threshold_tasks.core.search import refined_while_sketching
from threshold_tasks.core.tally import (
    Tally,
    bands,
    bucket_tally,
    coarse_edges,
    join_edges,
    rank_edges,
    rank_edges_between,
    tally,
)
from threshold_tasks.core.thresholds import Thresholds

_COARSE, _FINE = 256, 128
_ZOOM = 8  # How many coarse intervals on each side of an exact threshold are split into the fine ones.

# Distances are in standard deviations of the exact optimum. These constants were set by simulation.
_KERNEL_WIDTH = 8.0
_STEP_WIDTH = 2.0
_SHAPE_PRIOR = np.log([0.3, 0.4, 0.2, 0.1])  # A line, a bent line, one step, two steps.
_KNOTS = np.linspace(-7.5, 7.5, 11)
_BEND = 0.45  # The prior deviation of the bend at each knot, in log odds.
_LINE = 30.0  # The same for the level and the slope: vague, but finite when the labels separate.

_NO_TRADE_OFF = 1e-6  # A gain or a loss this small beside the other is rounding error in the gradient.
_DRAWS = 128
_SECOND_STEPS = (np.arange(32) + 0.5) / 32  # The quantiles at which a second step may lie.


class Smoothed(Estimator):
    replicates = 128

    def choose(self, source: Source, objective: CompiledObjective) -> Fit:
        exact = Exact().best_of(counts := refined_while_sketching(source, objective), source, objective)
        if exact.status == "infeasible":
            return exact
        if not (counts.is_exact and len(counts.edges) <= _COARSE) or needs_moments(source):
            counts = tally(with_moments(source), _edges(source, exact.thresholds.common))
        cuts = smoothed_cuts(counts.sums, objective)
        taken = bands(counts.sums[:, : objective.columns], cuts)
        return Fit.feasible(Thresholds(counts.thresholds(cuts)), taken)

    def tally(self, source: Source, objective: CompiledObjective, fit: Fit) -> Tally:
        edges = coarse_edges(source, objective.columns, fit.thresholds.common)
        return bucket_tally(with_moments(source), edges)

    def cuts(self, tally: Tally, objective: CompiledObjective, source: Source) -> Ints:
        return np.array([[smoothed_cuts(replicate[0], objective)] for replicate in tally.sums])

    def like_for_like(self, *fits: Fit) -> Estimator:
        return Exact()


def _edges(source: Source, exact: Floats) -> Floats:
    """Scores at fixed ranks, closer together around the exact thresholds."""
    coarse = rank_edges(source, _COARSE)
    padded = np.concatenate([np.full(_ZOOM, np.inf), coarse, np.full(_ZOOM + 1, LOWEST)])
    near = [
        rank_edges_between(source, padded[at + 2 * _ZOOM], padded[at], _FINE)
        for at in np.unique(np.searchsorted(-coarse, -exact))
    ]
    return join_edges(coarse, exact, *near)


def smoothed_cuts(sums: Floats, objective: CompiledObjective, allowed: Mask | None = None) -> Ints:
    """The cuts for a tally with moments. Among those that are `allowed` and meet the constraints, the nearest.

    A utility that is not linear is replaced by its gradient at the exact optimum.
    """
    if objective.rewards is not None and not objective.constraints and allowed is None:
        return _cuts(sums, objective)
    plain = sums[:, : objective.columns]
    best = optimum(plain, objective, allowed)
    if not (best.feasible and best.cuts[-1]):
        return best.nearest_feasible
    linear = objective.linearized(taken := bands(plain, best.cuts))
    assert linear.rewards is not None
    step = linear.rewards[:, -2] - linear.rewards[:, -1]
    if len(best.cuts) == 1 and min(step.max(), -step.min()) <= _NO_TRADE_OFF * np.abs(step).max():
        return best.cuts
    cuts = _cuts(sums, linear)
    met = np.flatnonzero((permitted(plain, objective) & (True if allowed is None else allowed))[1:]) + 1
    cuts[-1] = met[np.abs(met - cuts[-1]).argmin()]
    cuts = np.minimum(cuts, cuts[-1])
    # The gradient holds only nearby, and a constraint may force a long move. So keep the loss within chance.
    between = Moments.of(sums[slice(*sorted([cuts[-1], best.cuts[-1]]))], objective)
    chance = np.sqrt(between.squares.sum(axis=0) @ step**2) / objective.weight(taken).sum()
    loss = objective.value(taken) - objective.value(bands(plain, cuts))
    fine = objective.meets_constraints(bands(plain, cuts)) and (len(cuts) > 1 or loss <= 3 * chance)
    return cuts if fine else best.cuts


def _cuts(sums: Floats, objective: CompiledObjective) -> Ints:
    """Where two cuts would cross, the action between them gets no rows, and its neighbours meet."""
    moments = Moments.of(sums[:-1], objective)
    kept: list[tuple[int, int]] = []  # The higher action of each boundary so far, and its cut.
    for lower in range(1, len(objective.actions)):
        upper = lower - 1
        cut = _cut_between(upper, lower, moments, objective)
        while kept and cut < kept[-1][1]:
            upper = kept.pop()[0]
            cut = _cut_between(upper, lower, moments, objective)
        kept.append((upper, cut))
    cuts = np.empty(len(objective.actions) - 1, int)
    for upper, cut in kept:
        cuts[upper:] = cut
    return cuts


def _cut_between(upper: int, lower: int, moments: Moments, objective: CompiledObjective) -> int:
    assert objective.rewards is not None
    step = objective.rewards[:, upper] - objective.rewards[:, lower]
    gain_and_loss = np.maximum([step, -step], 0).T
    used = np.flatnonzero(moments.rows)
    cut = _break_even(moments.rows[used], moments.sums[used] @ gain_and_loss, moments.squares[used] @ gain_and_loss**2)
    return int(used[cut - 1]) + 1 if cut else 0


def _break_even(rows: Floats, sums: Floats, squares: Floats) -> int:
    """The cut with the most reward on the fitted curve. `sums` and `squares` have two columns: gains and losses."""
    from scipy.special import ndtri

    value = np.append(0, np.cumsum(sums[:, 0] - sums[:, 1]))
    exact = int(np.argmax(value >= value.max() - TOLERANCE * sums.sum()))
    separated = not (sums[:exact, 1].any() or sums[exact:, 0].any())
    if separated or not squares.sum(axis=0).all():
        return exact
    # Work on normal scores of the ranks: no rescaling moves them, and they spread out the tails.
    acted = np.append(0, np.cumsum(rows))
    at_cut, at_interval = (ndtri((rank + 0.5) / (acted[-1] + 1)) for rank in (acted, acted[1:] - rows / 2))
    # A multiplier bootstrap shows how far the exact optimum wanders, which sets the width of the window.
    drawn = value[1:] + np.cumsum(_noise(len(rows)) * np.sqrt(squares.sum(axis=1)), axis=1)
    optima = at_cut[np.where(drawn.max(axis=1) > 0, drawn.argmax(axis=1) + 1, 0)]
    if optima.min() == optima.max():
        return exact
    at_cut, at_interval = ((at - optima.mean()) / optima.std() for at in (at_cut, at_interval))

    # In units of a typical gain and loss, the sums are counts; with weights or amounts, effective counts.
    unit = squares.sum(axis=0) / sums.sum(axis=0)
    kernel = np.exp(-((at_interval / _KERNEL_WIDTH) ** 2) / 2)
    wins, losses = (sums / unit).T * kernel
    prior = np.exp(-((at_cut / _STEP_WIDTH) ** 2) / 2) * np.gradient(acted)
    chance = _averaged(at_interval, wins, losses, prior / prior.sum())
    # A threshold also accepts fresh scores in the gap above it, which lie half a row higher on average.
    chance[1:] -= np.diff(chance) / rows[1:] / 2
    return int(np.append(0, np.cumsum(rows * kernel * (chance * unit[0] - (1 - chance) * unit[1]))).argmax())


def _averaged(position: Floats, wins: Floats, losses: Floats, prior: Floats) -> Floats:
    """Each interval's chance of a win: the mean of four shapes, each weighed by how well it fits."""
    line = _LINE * np.stack([np.ones_like(position), position / _KERNEL_WIDTH])
    bends = _BEND * np.tanh(position - _KNOTS[:, None])
    straight_fit, straight, line_cost = _logistic(line, wins, losses)
    bent_fit, bent, bent_cost = _logistic(np.vstack([line, bends]), wins, losses)
    trials = np.append(0, np.cumsum(wins + losses))
    step_fit, step = _steps(wins, losses, prior, np.array([0]))
    stair_fit, stair = _steps(wins, losses, prior, np.searchsorted(trials, trials[-1] * _SECOND_STEPS))
    # The shapes have equally many free parameters but for the bends, so only the bends are penalised.
    fits = [straight_fit, bent_fit - (bent_cost - line_cost), step_fit, stair_fit]
    odds = np.exp(_SHAPE_PRIOR + fits - max(fits))
    return np.asarray(odds @ np.array([straight, bent, step, stair]) / odds.sum())


def _logistic(design: Floats, wins: Floats, losses: Floats) -> tuple[float, Floats, float]:
    """Logistic regression with standard normal priors. Returns its log-likelihood, chances and Laplace penalty."""
    from scipy.special import expit

    trials, effects = wins + losses, np.zeros(len(design))
    for _ in range(25):
        chance = expit(effects @ design)
        curvature = (design * (trials * chance * (1 - chance))) @ design.T + np.eye(len(design))
        move = np.linalg.solve(curvature, design @ (wins - trials * chance) - effects)
        effects += move
        if np.abs(move).max() < 1e-6:
            break
    logit = effects @ design
    likelihood = -wins @ np.logaddexp(0, -logit) - losses @ np.logaddexp(0, logit)
    return float(likelihood), np.asarray(expit(logit)), float(effects @ effects + np.linalg.slogdet(curvature)[1]) / 2


def _steps(wins: Floats, losses: Floats, prior: Floats, seconds: Ints) -> tuple[float, Floats]:
    """Fit step functions with a step at any cut and one at any of `seconds`. Returns log-likelihood and chances."""
    won, lost = np.append(0, np.cumsum(wins)), np.append(0, np.cumsum(losses))
    cuts = np.arange(len(prior))
    upper, lower = np.minimum(cuts, seconds[:, None]), np.maximum(cuts, seconds[:, None])
    top_fit, top = _level(won, lost)
    won_between, lost_between = won - won[seconds, None], lost - lost[seconds, None]
    middle_fit, middle = _level(np.abs(won_between), np.abs(lost_between))
    bottom_fit, bottom = _level(won[-1] - won, lost[-1] - lost)
    with np.errstate(divide="ignore"):
        fits = top_fit.take(upper) + middle_fit + bottom_fit.take(lower) + np.log(prior / len(seconds))
    odds = np.exp(np.maximum(fits - fits.max(), -700))  # Below that, exp underflows slowly.

    def at(cut: Ints, values: Floats) -> Floats:
        return np.asarray(np.bincount(cut.ravel(), values.ravel(), len(prior)), float) / odds.sum()

    leaves_top, middle = at(upper, odds) * top, middle * odds
    jumps = at(upper, middle) - leaves_top + at(lower, odds) * bottom - at(lower, middle)
    return float(fits.max() + np.log(odds.sum())), leaves_top.sum() + np.cumsum(jumps)[:-1]


def _level(won: Floats, lost: Floats) -> tuple[Floats, Floats]:
    """The log-likelihood of rows that share one chance of a win, and that chance."""
    trials = won + lost
    of_won, of_lost, of_trials = (count * np.log(count + 1e-300) for count in (won, lost, trials))
    return of_won + of_lost - of_trials, (won + 0.5) / (trials + 1)


def _noise(intervals: int) -> Floats:
    """Standard normal draws, shaped (draws, intervals). They are fixed, so the estimator is deterministic."""
    return _normals(1 << intervals.bit_length())[:, :intervals]


@cache
def _normals(size: int) -> Floats:
    half = np.random.default_rng(0).standard_normal((size, _DRAWS // 2)).T
    return np.ascontiguousarray(np.concatenate([half, -half]))
