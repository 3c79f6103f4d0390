"""Is the model worse than its anchor, after steps that were each too small to block?"""

from threshold_tasks.data.compile import compile_set
from threshold_tasks.gate.align import AlignedSets, Incomparable, align
from threshold_tasks.gate.check import Evidence, Finding
from threshold_tasks.gate.checks import regression
from threshold_tasks.gate.checks.regression import allowance, movement
from threshold_tasks.gate.drop import quality_of
from threshold_tasks.gate.pairing import MAX_CORRECTED, Pairs
from threshold_tasks.results import Comparison, Regression
from threshold_tasks.tuning import objective_of

ALPHA = 0.001


def creep(evidence: Evidence) -> Finding:
    """The figures also name the anchor for the next run, unless this run is clearly better and takes its place."""
    baseline, anchor, changes = evidence.baseline, evidence.lineage.anchor, evidence.changes
    sets = _against_anchor(evidence)
    if sets is None and not evidence.sets.new.objective.labelled:
        last = anchor or baseline  # An anchor with labels waits for the next run that has some.
        kept = {"anchor_run_id": last.run_id} if last.config.data.labelled else {}
        return Finding("doubtful", "Not checked: that takes labels.", figures=kept)
    if sets is None or anchor is None:
        found = evidence.sets.regression(evidence.gate, ALPHA)
        figures = _next_anchor(found, baseline.run_id, _cost_of_corrections(evidence.sets))
        return Finding("clear", "The baseline is the anchor, so the regression check covers this.", figures=figures)

    # The anchor keeps its old labels, so value lost to label corrections since then does not count as creep.
    found, corrections = sets.regression(evidence.gate, ALPHA), _cost_of_corrections(evidence.sets) + _earlier(evidence)
    if isinstance(sets.pairs, Pairs) and not sets.pairs.rescored:
        remedy = (
            f"No score has changed since, but over {MAX_CORRECTED:.0%} of labels have. If rightly, approve the run."
        )
    else:
        found = found.model_copy(update={"old": found.old - corrections, "drop": found.drop - corrections})
        remedy = "Losses that passed one at a time have added up. Look at the releases since, or go back to that model."
    if evidence.sets.regression(evidence.gate, regression.ALPHA).regressed:
        remedy = "This includes the drop that the regression check found."
    name = f"version {anchor.model_version}" if anchor.model_version else f"run {anchor.run_id}"
    message = f"Since {name}, {movement(found)}. {allowance(found)}"
    figures = {"creep": found, **_next_anchor(found, anchor.run_id, corrections)}
    if not found.regressed:
        return Finding("clear", message, figures=figures)
    if changes.model is False and changes.labels is False:
        return Finding("doubtful", f"{message} This run changes neither the model nor the labels.", figures=figures)
    return Finding("tripped", message, remedy, figures)


def _next_anchor(found: Regression, run_id: str | None, corrections: float) -> dict[str, object]:
    return {} if -found.drop > found.detectable_drop else {"anchor_run_id": run_id, "cost_of_corrections": corrections}


def _against_anchor(evidence: Evidence) -> AlignedSets | None:
    """None if the anchor can no longer be compared as fairly as the baseline can, and so gives way to it."""
    if (anchor := evidence.lineage.anchor) is None or anchor.evaluation is None:
        return None
    try:
        sets = align(anchor, evidence.new, evidence.judged_as, updated=False)
    except Incomparable:
        return None
    return sets if sets.new.objective.labelled and sets.paired >= evidence.sets.paired else None


def _cost_of_corrections(sets: AlignedSets) -> float:
    """The value that this run's label corrections take from the baseline's model."""
    if not isinstance(sets.pairs, Pairs) or sets.pairs.uncorrected is None:
        return 0.0
    uncorrected = sets.new.estimator.fit(sets.pairs.uncorrected, sets.new.objective)
    return quality_of(uncorrected.thresholds, sets.pairs.uncorrected, sets.new.objective) - sets.drop.new


def _earlier(evidence: Evidence) -> float:
    """What corrections had cost by the baseline's run, on the scale of the objective that applies now."""
    baseline, anchor = evidence.baseline, evidence.lineage.anchor
    if anchor and anchor.evaluation and anchor.evaluation.rescored:  # It has today's labels.
        return 0.0
    if not (isinstance(baseline.result, Comparison) and baseline.result.anchor_run_id and baseline.evaluation):
        return 0.0
    if not (cost := baseline.result.cost_of_corrections) or not evidence.changes.objective:
        return cost
    own = compile_set(baseline.evaluation, objective_of(baseline.config), baseline.boost)
    stake = own.objective.stake(own.estimator.fit(own.rows, own.objective).bands.sum(axis=0))
    return cost * evidence.sets.stake / stake if stake else 0.0
