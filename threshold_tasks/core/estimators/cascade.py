"""The estimator for cascades. Their stages have different scores, so it works on rows, and not on a tally."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from threshold_tasks.core.arrays import Floats
from threshold_tasks.core.buckets import with_buckets
from threshold_tasks.core.certify import p_values
from threshold_tasks.core.chain import Chain
from threshold_tasks.core.estimators.base import Estimator, Fit
from threshold_tasks.core.metrics import Shares
from threshold_tasks.core.objective import CompiledObjective, Constraint
from threshold_tasks.core.rows import Rows, Source
from threshold_tasks.core.thresholds import Thresholds
from threshold_tasks.core.variance import Units, sample_at, units_of

_STARTS = 12
_SAMPLE = 10_000  # On more rows, the starts and the bootstrap use a sample of this size.
_PRICES = np.geomspace(30, 0.01, 24)  # Of the constraints, in standard deviations of the reward.
_TO_LEARN = 0.4  # The share of rows that a guarantee learns its candidates on. The others test them.


@dataclass(frozen=True, eq=False)
class Problem:
    """`values` has each row's reward under each action, and then what it adds to each constraint's slack."""

    rows: Rows
    objective: CompiledObjective
    chain: Chain
    values: Floats

    @classmethod
    def of(cls, rows: Rows, objective: CompiledObjective) -> Self:
        assert rows.stages is not None and objective.rewards is not None
        values = [by_row(rows, objective.rewards)]
        for constraint in objective.constraints:
            hits, trials = (by_row(rows, marks) for marks in _marks(constraint, objective))
            slack = (hits - constraint.bound * trials) * (1 if constraint.at_least else -1)
            values.append(slack * (values[0].std() or 1) / (slack.std() or 1))
        return cls(rows, objective, Chain.of(rows.stages), np.array(values)[:, None])

    def scaled(self, factor: Floats) -> Self:
        return replace(self, rows=self.rows.scaled(factor), values=self.values * factor)

    def search(self) -> Floats:
        """Ascend from several starts. Constraints are first given a price, since single moves stick on their edge."""
        starts = self.chain.starts(_STARTS)
        return self.best(np.vstack([starts, self.priced()]) if self.objective.constraints else starts)

    def priced(self) -> Floats:
        """Thresholds that are best when slack is worth each of several prices, from the highest down."""
        mixed = self.values[0] + _PRICES[:, None, None] * self.values[1:].sum(axis=0)
        free = self.chain.ascend(self.chain.starts(_STARTS), self.values[:1])
        start = free[self.chain.totals(free, self.values[:1])[0].argmax()]
        return self.chain.ascend(np.tile(start, (len(_PRICES), 1)), mixed[None])

    def best(self, starts: Floats) -> Floats:
        found = self.chain.ascend(starts, self.values)
        totals = self.chain.totals(found, self.values)
        missed = np.maximum(-totals[1:] - 1e-9, 0).sum(axis=0)
        return np.asarray(found[np.where(missed <= missed.min(), totals[0], -np.inf).argmax()])


@dataclass(frozen=True)
class Cascade(Estimator):
    confidence: float | None = None

    replicates = 64

    def choose(self, source: Source, objective: CompiledObjective) -> Fit:
        assert isinstance(source, Rows)
        problem, stages = (
            Problem.of(with_buckets(source) if self.confidence else source, objective),
            len(objective.actions) - 1,
        )
        exact = stages == 1 or (stages == 2 and not objective.constraints)
        if self.confidence:
            found = self._proven(problem, _units(problem))
        elif exact and stages == 2:
            found = problem.chain.best_pair(problem.values[0, 0])
        elif len(source.score) > _SAMPLE:
            found = problem.best(Problem.of(sample(source), objective).search()[None])
        else:
            found = problem.search()
        thresholds = Thresholds(np.full(stages, np.inf) if found is None else found)
        taken = thresholds.bands(source)
        if found is None or not objective.meets_constraints(taken):
            never = Thresholds(np.full(stages, np.inf))
            return Fit("infeasible", never, never.bands(source), problem.search() if found is None else found)
        return replace(Fit.feasible(thresholds, taken), approximate=not (exact or self.confidence))

    def refit(self, source: Source, objective: CompiledObjective, fit: Fit, weights: Floats) -> tuple[Floats, float]:
        """On a sample of the rows, the replicates' deviations shrink to what they would be on all."""
        assert isinstance(source, Rows)
        problem, found = Problem.of(rows := sample(source), objective), []
        units = _units(problem) if self.confidence else []
        for by_bucket in weights:
            replicate = problem.scaled(by_bucket[rows.codes("bucket")])
            cuts = self._proven(replicate, units) if self.confidence else None
            cuts = replicate.best(fit.thresholds.common[None]) if cuts is None else cuts
            found.append(Thresholds(cuts).bands(replicate.rows))
        shrunk = (np.array(found) - found[0]) * (len(source.score) / len(rows.score)) ** 0.5
        return (fit.bands + shrunk)[:, None], 0.0

    def like_for_like(self, *fits: Fit) -> Estimator:
        return Cascade()

    def _proven(self, problem: Problem, units: list[Units]) -> Floats | None:
        """Learn candidates on some rows, and test them on the others in a fixed order, from the safest."""
        assert self.confidence
        learns = problem.rows.codes("bucket") % 10 < 10 * _TO_LEARN
        candidates = problem.scaled(learns * 1.0).priced()
        learned, tested = (_tails(problem, candidates, side, units) for side in (learns, ~learns))
        start = int(learned.argmin())
        passed = start + np.flatnonzero(np.logical_and.accumulate(tested[start:] <= 1 - self.confidence))
        if not passed.size:
            return None
        return np.asarray(candidates[passed[problem.chain.totals(candidates[passed], problem.values[:1])[0].argmax()]])


def sample(rows: Rows) -> Rows:
    return rows.take(slice(None, None, -(-len(rows.score) // _SAMPLE)))


def by_row(rows: Rows, marks: Floats) -> Floats:
    """What each row adds under each action, for marks shaped (columns, actions)."""
    found = marks[rows.kind].T * rows.weights
    return found if rows.amounts is None else found + marks[rows.kinds :].T @ rows.amounts


def _marks(constraint: Constraint, objective: CompiledObjective) -> tuple[Floats, Floats]:
    """What counts toward the numerator of a constraint's measure, and what toward its denominator."""
    if constraint.proportion is None:
        assert objective.costs is not None
        return objective.costs, objective.right + objective.wrong
    numbers = np.arange(len(objective.actions))
    acts = numbers < numbers[-1] if constraint.action is None else numbers == constraint.action
    judge = objective if constraint.action is None else objective.judged_by(constraint.action)
    cells = Shares(judge.right * acts, judge.wrong * acts, judge.wrong * ~acts, judge.right * ~acts)
    return cells.sum(constraint.proportion[0]), cells.sum(constraint.proportion[1])


def _units(problem: Problem) -> list[Units]:
    """Each constraint's units, at thresholds that just meet the constraints."""
    rows, objective = problem.rows, problem.objective
    thresholds, found = Thresholds(Problem.of(sample(rows), objective).search()), []
    for constraint in objective.constraints:
        assert constraint.proportion
        drawn, cut = sample_at(rows, objective, thresholds, constraint.action)
        found.append(units_of(drawn, constraint.proportion, cut))
    return found


def _tails(problem: Problem, candidates: Floats, among: np.ndarray, units: list[Units]) -> Floats:
    """Each candidate's largest p-value over the constraints, on some of the rows."""
    found = []
    for constraint, unit in zip(problem.objective.constraints, units, strict=True):
        values = np.array([by_row(problem.rows, marks) * among for marks in _marks(constraint, problem.objective)])
        hits, trials = unit.trials(problem.chain.totals(candidates, values[:, None]), constraint.bound)
        found.append(p_values(constraint, hits, trials, 0))
    return np.asarray(np.max(found, axis=0))
