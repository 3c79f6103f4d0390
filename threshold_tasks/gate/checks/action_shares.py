"""Will an action get a noticeably larger or smaller share of requests? Whoever handles them should know."""

from threshold_tasks.core.estimators import Exact
from threshold_tasks.core.thresholds import share_tolerance
from threshold_tasks.gate.check import Evidence, Finding
from threshold_tasks.tuning.wording import percent


def action_shares(evidence: Evidence) -> Finding | None:
    old, new = evidence.baseline.result.outcomes, evidence.new.result.outcomes
    if old.keys() != new.keys():
        return None
    # The last action's move mirrors the others', so it is named only if they moved too little to be.
    moved = [a for a in new if abs(new[a].share - old[a].share) > share_tolerance(old[a].share) + 1e-9]
    if not moved:
        return Finding("clear", "Each action gets about the same share of requests as before.")
    moves = (f"{a} from {percent(old[a].share)} to {percent(new[a].share)}" for a in moved[: len(new) - 1])
    message = f"The share of requests moves for {', and '.join(moves)}."
    sets, changes = evidence.sets, evidence.changes
    only_retrained = changes.model is not False and not (changes.objective or changes.rows)
    by_chance = only_retrained and abs(sets.drop.size) <= 2 * sets.drop.standard_error
    if by_chance and isinstance(sets.new.estimator, Exact) and not sets.new.objective.constraints:
        message += " An exact threshold moves by chance from one retrain to the next; estimator: smoothed is steadier."
    return Finding("tripped", message, "Check that whoever handles those requests can cope, then approve the run.")
