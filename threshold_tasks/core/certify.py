"""Tests that prove constraints for fresh data, at every cut of a tally."""

import numpy as np

from threshold_tasks.core.arrays import Floats, Mask
from threshold_tasks.core.metrics import CELLS, Proportion, Shares
from threshold_tasks.core.objective import CompiledObjective, Constraint
from threshold_tasks.core.rows import Source
from threshold_tasks.core.tally import above
from threshold_tasks.core.variance import Sample, Units, units_of

_EVEN_STARTS = 16
_LAST_START = 0.7  # As a share of all rows: a start that acts on nearly everything seldom passes.
_ACTED, _LEFT = ("tp", "fp"), ("fn", "tn")


def constraint_units(source: Source, edges: Floats, objective: CompiledObjective) -> dict[str, Units]:
    """The units of each constrained metric, at each cut."""
    judges = {constraint.action or 0 for constraint in objective.constraints}
    samples = {action: Sample.of(source, edges, objective.judged_by(action)) for action in judges}
    return {c.name: units_of(samples[c.action or 0], _cells(c, objective)) for c in objective.constraints}


def certified(
    sums: Floats, objective: CompiledObjective, confidence: float, units: dict[str, Units], first: bool = False
) -> Mask:
    """With probability `confidence`, every cut marked meets every constraint.

    These are the marks for the last cut or, with `first`, for the first of several. Leading axes are separate sets,
    which must be of about the same size.
    """
    acted = above(sums)
    total = acted[..., -1:, :] + sums[..., -1:, :]
    constraints = [c for c in objective.constraints if c.bound != (0 if c.at_least else 1)]
    # Constraints that tighten in the same direction can fail first at one threshold only, so they share a risk.
    families = {(_trend(c, objective) or c, objective.binds_last_cut(c)) for c in constraints}
    risk, passed = (1 - confidence) / max(1, len(families)), np.ones(sums.shape[:-1], bool)
    for constraint in (c for c in constraints if objective.binds_last_cut(c) != first):
        cells, weights = _cells(constraint, objective), objective.judged_by(constraint.action or 0).cells(acted, total)
        hits, trials = (units[constraint.name].trials(Shares(*weights).sum(side), constraint.bound) for side in cells)
        if _trend(constraint, objective):
            passed &= p_values(constraint, hits, trials, risk) <= risk
            continue
        # The rows below a cut are tested from the lowest score up.
        order = np.s_[..., :: -1 if set(cells[1]) == set(_LEFT) else 1]
        hits, trials = hits[order], trials[order]
        reached = objective.weight(acted) if cells[1] == CELLS else np.maximum.accumulate(trials, axis=-1)
        starts = _starts(constraint, float(reached.max()), risk)
        proven = _in_sequence(p_values(constraint, hits, trials, risk / len(starts)), reached + 1e-6, starts, risk)
        passed &= (proven | ((reached < 1e-6) & (constraint.action is not None)))[order]
    return passed


def _cells(constraint: Constraint, objective: CompiledObjective) -> Proportion:
    """The constraint's cells at a cut. The last action's rows are those that the cut leaves."""
    assert constraint.proportion
    if constraint.action != len(objective.actions) - 1:
        return constraint.proportion
    mirrored = dict(zip(_ACTED + _LEFT, _LEFT + _ACTED, strict=True))
    counted, among = (tuple(cell for cell in CELLS if mirrored[cell] in side) for side in constraint.proportion)
    return counted, among


def _trend(constraint: Constraint, objective: CompiledObjective) -> int:
    """1 if acting on more can only help the constraint, -1 if it can only harm it, and otherwise 0."""
    counted, among = map(set, _cells(constraint, objective))
    if among in (set(_ACTED), set(_LEFT)) or counted == {"tp", "tn"}:
        return 0
    return 1 if (counted <= set(_ACTED)) == constraint.at_least else -1


def p_values(constraint: Constraint, hits: Floats, trials: Floats, least: float) -> Floats:
    """The binomial chance of a sample this good if the constraint only just fails. Below `least`, an upper bound."""
    from scipy.special import betainc

    hits, bound = (hits, constraint.bound) if constraint.at_least else (trials - hits, 1 - constraint.bound)
    excess = np.maximum(hits - bound * trials, 0)
    with np.errstate(invalid="ignore"):
        # Bernstein's inequality settles most cuts, at a small part of the exact tail's cost.
        found = np.where(excess > 0, np.exp(-(excess**2) / 2 / (bound * (1 - bound) * trials + excess / 3)), 1.0)
    near = (excess > 0) & (found > least)
    found[near] = betainc(hits[near], trials[near] - hits[near] + 1, bound)
    return found


def _starts(constraint: Constraint, rows: float, risk: float) -> Floats:
    """The numbers of rows acted on at which testing starts afresh. They must not depend on the labels."""
    from scipy.special import bdtrin

    if not (constraint.at_least and constraint.proportion and constraint.proportion[1] != CELLS):
        return np.linspace(0, rows, _EVEN_STARTS, endpoint=False)
    # A test is strongest at the fewest rows that let it pass with some number wrong: 0, 2, 8, 26 and so on.
    for count in range(int(np.log(rows + 1)) + 1, 0, -1):
        starts = np.ceil(bdtrin(3.0 ** np.arange(count) - 1, risk / count, 1 - constraint.bound))
        if starts[-1] <= _LAST_START * rows:
            break
    return starts


def _in_sequence(tails: Floats, acted: Floats, starts: Floats, risk: float) -> Mask:
    """Wiens's fallback procedure. Test from each start until a cut fails; a clean stage passes its risk on."""
    stage = np.searchsorted(starts, acted, side="right") - 1
    passed, level = np.zeros(tails.shape, bool), np.zeros((*tails.shape[:-1], 1))
    for index in range(len(starts)):
        level += risk / len(starts)
        here = stage == index
        unbroken = np.logical_and.accumulate((tails <= level) | ~here, axis=-1)
        passed |= unbroken & here
        level *= unbroken[..., -1:]
    return passed
