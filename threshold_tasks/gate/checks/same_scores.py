"""Was a model version judged on another version's scores?"""

from threshold_tasks.gate.check import Evidence, Finding
from threshold_tasks.gate.release import Lineage, Release


def same_scores(evidence: Evidence) -> Finding | None:
    if evidence.lineage.retrained and evidence.sets.same_scores:
        return _stale(evidence.new, evidence.baseline.model)
    new, baseline = evidence.new, evidence.baseline
    if found := set_of_another_version(new, evidence.lineage):
        return found
    same_version = new.model_version is not None and new.model_version == baseline.model_version
    if same_version and evidence.changes.model and new.content_version in (None, baseline.content_version):
        message = f"The scores of {baseline.model} changed, but no new --content-version is named."
        cause = (
            "Its inputs or content changed, or it is random."
            if new.config.model
            else "Check that the file is not another version's."
        )
        return Finding("doubtful", f"{message} {cause}")
    return None


def set_of_another_version(new: Release, lineage: Lineage) -> Finding | None:
    return _stale(new, f"version {lineage.recorded_for}") if lineage.recorded_for else None


def _stale(new: Release, other: str) -> Finding:
    return Finding(
        "tripped",
        f"Version {new.model_version} has the very same scores as {other}, which is another model.",
        f"The file is probably that model's: score the set with version {new.model_version}. "
        "If the scores are its own, because training is deterministic or the earlier run named the wrong version, "
        "pass --same-scores.",
    )
