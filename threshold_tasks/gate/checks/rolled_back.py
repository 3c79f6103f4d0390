"""Would this run promote a version that a person has rolled back? A retried job must not undo that."""

from threshold_tasks.gate.check import Finding
from threshold_tasks.gate.release import Lineage, Release


def rolled_back(new: Release, lineage: Lineage) -> Finding | None:
    if lineage.rollback_run_id is None:
        return None
    message = f"Version {new.model_version} was rolled back by the approval {lineage.rollback_run_id}."
    return Finding("tripped", message, "`thresholds history` gives the reason. If it no longer holds, approve the run.")
