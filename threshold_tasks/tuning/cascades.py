"""What a cascade's stages do, what its value costs, and whether it would be better without some of them."""

from dataclasses import replace

import numpy as np

from threshold_tasks.config import Objective
from threshold_tasks.core.arrays import Floats
from threshold_tasks.core.estimators import Estimator
from threshold_tasks.core.estimators.cascade import Problem, by_row, sample
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.rows import Rows
from threshold_tasks.core.thresholds import Thresholds
from threshold_tasks.data.compile import CompiledSet
from threshold_tasks.results import Shorter, StageFigures
from threshold_tasks.tuning.figures import defined

_PRICES = np.append(0, np.geomspace(0.1, 30, 15))  # Multiples of the costs.


def stage_figures(compiled: CompiledSet, objective: Objective, bands: Floats) -> dict[str, StageFigures]:
    core, count = compiled.objective, len(bands)
    weight, right = core.weight(bands), (bands * core.right.T).sum(axis=1)
    reached, paid = np.cumsum(weight[::-1])[::-1], np.tril(bands[:, -count:]).sum(axis=0)
    return {
        action.name: StageFigures(
            score=action.score,
            direction=action.direction,
            reached=reached[place] / reached[0],
            share=weight[place] / reached[0],
            precision=defined(right[place] / weight[place])
            if weight[place] and isinstance(action.rewards, dict)
            else None,
            cost=paid[place] / reached[0],
        )
        for place, action in enumerate(objective.all_actions)
    }


def frontier(compiled: CompiledSet, served: Thresholds) -> tuple[tuple[float, float], ...]:
    """Tune as if the costs were lower or higher, and give what those thresholds really cost and earn."""
    rows, objective = compiled.rows, replace(compiled.objective, constraints=())
    assert isinstance(rows, Rows) and objective.costs is not None
    problem = Problem.of(some := sample(rows), objective)
    values = problem.values[0] + (1 - _PRICES)[:, None, None] * by_row(some, objective.costs)
    found = problem.chain.ascend(np.tile(served.common, (len(_PRICES), 1)), values[None])
    taken = np.array([Thresholds(one).bands(rows) for one in np.unique([*found, served.common], axis=0)])
    return tuple(sorted(zip(objective.cost(taken).tolist(), objective.value(taken).tolist(), strict=True)))


def shorter(compiled: CompiledSet, value: float) -> Shorter | None:
    """Drop stages one at a time, for as long as that earns more. A stage that a constraint names stays."""
    rows, objective, found = compiled.rows, compiled.objective, None
    assert isinstance(rows, Rows)
    while len(objective.actions) > 2:
        stages = set(range(len(objective.actions) - 1)) - {c.action for c in objective.constraints}
        options = [_without(stage, rows, objective) for stage in sorted(stages)]
        if not options:
            break
        # The stages are compared on a sample, and only the best of them on all rows.
        rows, objective = max(options, key=lambda option: _value(compiled.estimator, sample(option[0]), option[1]))
        if (better := _value(compiled.estimator, rows, objective)) <= value + 1e-9 * abs(value):
            break
        value, gone = better, (name for name in compiled.objective.actions if name not in objective.actions)
        found = Shorter(without=tuple(gone), value=value)
    return found


def _value(estimator: Estimator, rows: Rows, objective: CompiledObjective) -> float:
    fit = estimator.fit(rows, objective)
    return -np.inf if fit.status == "infeasible" else float(objective.value(fit.bands))


def _without(stage: int, rows: Rows, objective: CompiledObjective) -> tuple[Rows, CompiledObjective]:
    assert rows.stages is not None and rows.amounts is not None
    assert objective.rewards is not None and objective.costs is not None
    column = objective.columns - len(objective.actions) + stage
    right, rewards, costs = (
        np.delete(np.delete(marks, stage, axis=1), column, axis=0)
        for marks in (objective.right, objective.rewards, objective.costs)
    )
    constraints = tuple(
        c if c.action is None else replace(c, action=c.action - (c.action > stage)) for c in objective.constraints
    )
    actions = objective.actions[:stage] + objective.actions[stage + 1 :]
    return (
        replace(
            rows,
            stages=np.delete(rows.stages, stage, axis=0),
            amounts=np.delete(rows.amounts, column - rows.kinds, axis=0),
        ),
        replace(objective, actions=actions, right=right, rewards=rewards, costs=costs, constraints=constraints),
    )
