"""Thompson sampling, the default strategy: each round acts by a threshold drawn from the posterior.

The model is a logistic regression of the label on the normal score of the score's rank, plus a random walk.
The line lets a few labels inform all scores. The walk lets many labels bend the curve into any shape.
Whether a request is acted on depends only on its score, so every label can be used without bias.
"""

import math
from typing import Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt
from scipy.linalg.lapack import dptsv
from scipy.special import expit, ndtri

from threshold_tasks.core.arrays import Floats
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.optimum import optimum
from threshold_tasks.streams.strategy import Strategy, StrategyState

DRAWS = 8  # Thresholds drawn at each refit. Each round uses one of them at random.
# Refit when the number of events has grown by this share, but within these limits on the number of new events.
REFIT_GROWTH, MIN_REFIT_EVENTS, MAX_REFIT_EVENTS = 0.06, 2, 1024

# Two kinds of forced exploration guard against a posterior that is confident and wrong. Both decay as
# 1 / sqrt(rounds). First, some rounds act whatever the score. Early draws explore enough by themselves, so the
# share of such rounds has a cap that rises to MAX_FORCED over RAMP_ROUNDS.
MAX_FORCED, RAMP_ROUNDS = 0.004, 15_000
# Second, one draw acts on at least the top PROBE / sqrt(rounds) of the scores, where labels cost least.
PROBE, MAX_PROBE = 2.0, 0.03

# The prior, in log odds: the mean slope, and the standard deviations of the slope, the level and the walk.
SLOPE, SLOPE_SD, LEVEL_SD, WALK_SD = 2.0, 0.9, 5.0, 0.45
WALK_GROWS_AT = 3000  # After this many requests the walk's variance grows, so that a sharp bend is learned sooner.
# Where every label was wrong, a normal approximation overstates the chance of a right one, so draws are narrowed.
DRAW_SCALE = 0.5


class ThompsonState(StrategyState):
    strategy: Literal["thompson"] = "thompson"
    best: float = -math.inf
    drawn: list[float] = Field(default=[-math.inf], min_length=1)
    waiting: list[tuple[FiniteFloat, NonNegativeInt]] = []
    """The events since the last refit, each as a score and its column in the sketch."""


class Thompson(Strategy):
    """`best` is the best threshold at the posterior mode, and `drawn` holds the best for each posterior draw."""

    def __init__(self, objective: CompiledObjective, window: int | None, state: ThompsonState) -> None:
        super().__init__(objective, window, state)
        self.best, self.drawn, self.waiting = state.best, state.drawn, list(state.waiting)
        rewards = objective.rewards
        gains = objective.right[:, 0] if rewards is None else rewards[:, 0] - rewards[:, 1]
        self.kinds_worst_first = np.argsort(gains, kind="stable")
        self._schedule_refit()

    def threshold(self) -> float:
        return self.best

    def decide(self, score: float, rounds: int) -> tuple[bool, bool]:
        uniform = self.random.random()
        # The cap is lifted for a learner that would never act, since it has no other way to get labels.
        forced = uniform < self._decay(rounds) / 2 and (
            uniform < MAX_FORCED * min(1, rounds / RAMP_ROUNDS) or self.best == math.inf
        )
        act = forced or score >= self.drawn[int(uniform * len(self.drawn))]
        exploring = act and score < self.best
        self.observe(score, self.objective.kinds, rounds)  # The column after the labels' counts requests.
        return act, exploring

    def observe(self, score: float, kind: int, rounds: int) -> None:
        self.waiting.append((score, kind))
        if len(self.waiting) >= self.refit_after:
            self.refit(rounds)

    def refit(self, rounds: int) -> None:
        if not self.waiting:
            return
        scores, columns = zip(*self.waiting, strict=True)
        self._count(np.array(scores), np.array(columns), rounds)
        self.waiting = []
        self._schedule_refit()

        requests, order = self.sketch.requests, self.kinds_worst_first
        probabilities = _label_probabilities(requests, self.sketch.labels[:, order], self.random)
        # The search takes tallies that descend by score, and end with an interval that no threshold reaches.
        tallies = np.zeros((1 + DRAWS, len(requests) + 1, self.objective.kinds))
        tallies[:, :-1, order] = (probabilities * requests[:, None])[:, ::-1]
        cuts = optimum(tallies, self.objective).cuts[:, 0]  # How many intervals each curve acts on.
        # A draw that acts less than the mode gains no labels. It is only of use under a constraint,
        # where it offsets the draws that act more.
        if not self.objective.constraints:
            cuts = np.maximum(cuts, cuts[0])
        probed = requests.sum() * min(MAX_PROBE, PROBE * self._decay(rounds))
        cuts[-1] = max(cuts[-1], requests[::-1].cumsum().searchsorted(probed) + 1)
        thresholds = np.concatenate([[np.inf], self.sketch.low[:0:-1], [-np.inf]])
        self.best, *self.drawn = thresholds.take(cuts, mode="clip").tolist()

    def state(self) -> ThompsonState:
        return ThompsonState(**self._common_state(), best=self.best, drawn=self.drawn, waiting=self.waiting)

    def _decay(self, rounds: int) -> float:
        """Return 1 / sqrt(rounds), counting no more rounds than the window holds."""
        return 1 / math.sqrt(max(1, min(rounds, self.window or rounds)))

    def _schedule_refit(self) -> None:
        self.refit_after = min(max(MIN_REFIT_EVENTS, int(REFIT_GROWTH * self.sketch.sums.sum())), MAX_REFIT_EVENTS)


def _label_probabilities(requests: Floats, labels: Floats, random: np.random.Generator) -> Floats:
    """Return the probability of each kind of label in each interval, at the posterior mode and in each draw.

    `labels` is shaped (intervals, kinds), with scores ascending and kinds from worst to best. The result is
    (1 + DRAWS, intervals, kinds). This is a continuation-ratio model: for each kind but the best, one curve
    gives the probability that a label is better than that kind, given that it is no worse.
    """
    probabilities = np.ones((1 + DRAWS, *labels.shape))
    for kind in range(1, labels.shape[1]):
        better = labels[:, kind:].sum(axis=1)
        continues = expit(_log_odds(requests, better, better + labels[:, kind - 1], random))
        probabilities[..., kind] = probabilities[..., kind - 1] * continues
        probabilities[..., kind - 1] -= probabilities[..., kind]
    return probabilities


def _log_odds(requests: Floats, hits: Floats, trials: Floats, random: np.random.Generator) -> Floats:
    """Fit one curve by Laplace's approximation. Return its mode and then its draws: (1 + DRAWS, intervals).

    Given the slope, the precision matrix is tridiagonal, so the cost is linear in the number of intervals.
    """
    if len(requests) == 1:  # LAPACK needs two rows, so add an empty interval.
        requests, hits, trials = np.pad([requests, hits, trials], [(0, 0), (0, 1)])
        return _log_odds(requests, hits, trials, random)[:, :1]
    share = (requests + 1e-9) / (requests + 1e-9).sum()
    position = ndtri(np.clip(share.cumsum() - share / 2, 1e-7, 1 - 1e-7))

    # The prior's precision matrix has `diagonal` on its diagonal, and -`step_precision` beside it.
    walk_variance = WALK_SD**2 * max(1, float(requests.sum()) / WALK_GROWS_AT) ** (2 / 3)
    gaps = np.maximum(np.diff(position), 1e-6)
    step_precision = 1 / (walk_variance * gaps)
    level_precision = share / LEVEL_SD**2
    diagonal: Any = level_precision.copy()
    diagonal[1:] += step_precision
    diagonal[:-1] += step_precision
    slope_precision = gaps.sum() / walk_variance + 1 / SLOPE_SD**2
    # Each solve has two right-hand sides: Newton's, and the coupling of the slope to the curve.
    # The walk's steps telescope, so the slope is coupled only to the curve's two ends.
    right_hand = np.zeros((len(position), 2))
    coupling = right_hand[:, 1]
    coupling[0], coupling[-1] = -1 / walk_variance, 1 / walk_variance

    # Find the mode by Newton's method, as an offset from the prior's line. The slope is eliminated
    # by its Schur complement.
    line, offset = SLOPE * position, np.zeros(len(position))
    for _ in range(50):
        probability = expit(line + offset)
        weight = trials * probability * (1 - probability)
        right_hand[:, 0] = weight * offset + hits - trials * probability
        at_prior_slope, per_slope = dptsv(diagonal + weight, -step_precision, right_hand)[2].T
        slope_variance = 1 / (slope_precision - coupling @ per_slope)
        step = at_prior_slope + per_slope * (coupling @ at_prior_slope * slope_variance) - offset
        size = np.abs(step).max()
        offset += step if size < 2 else step * (2 / size)  # A full step overshoots where the curve is flat.
        if size < 0.05:
            break

    # Sample the posterior: if z ~ N(0, Q), with Q the precision matrix, then Q⁻¹z ~ N(0, Q⁻¹).
    noise = random.standard_normal((DRAWS, len(position))) * np.sqrt(level_precision + weight)
    step_noise = random.standard_normal((DRAWS, len(gaps))) * np.sqrt(step_precision)
    noise[:, 1:] += step_noise
    noise[:, :-1] -= step_noise
    deviations = dptsv(diagonal + weight, -step_precision, noise.T)[2].T
    deviations += per_slope * random.normal(0, np.sqrt(slope_variance), (DRAWS, 1))
    return line + offset + DRAW_SCALE * np.vstack([np.zeros_like(offset), deviations])
