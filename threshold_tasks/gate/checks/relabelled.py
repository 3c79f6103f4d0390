"""Did labels change in a way that corrections do not explain?"""

from threshold_tasks.errors import counted
from threshold_tasks.gate.align import Incomparable, align
from threshold_tasks.gate.check import Evidence, Finding
from threshold_tasks.gate.pairing import Pairs

# If a larger share of an unchanged model's labels changes, one of the two label columns is probably broken.
MAX_RELABELLED = 0.1


def relabelled(evidence: Evidence) -> Finding | None:
    if evidence.lineage.rescored:  # Both models are judged on the new labels, so only broken ones do harm.
        return _since_baseline(evidence, 2 * MAX_RELABELLED)
    return _since_baseline(evidence, MAX_RELABELLED) if evidence.changes.model is False else _since_block(evidence)


def _since_baseline(evidence: Evidence, limit: float) -> Finding | None:
    """The threshold follows the labels, so broken ones do harm even if the model is the same."""
    pairs, old, new = evidence.sets.pairs, evidence.baseline.config.data, evidence.new.config.data
    if not isinstance(pairs, Pairs) or (old.label, old.expected) != (new.label, new.expected):
        return None
    if (changed := pairs.relabelled or 0) <= limit * pairs.new.extent.size:
        return None
    message = (
        f"{changed:,} of {pairs.new.extent.size:,} labels changed{'' if pairs.rescored else ', and no score did'}."
    )
    return Finding("tripped", message, "Part of the label column is probably broken. If it is not, approve the run.")


def _since_block(evidence: Evidence) -> Finding | None:
    """Was this model blocked, and then given kinder labels that the baseline has not been judged on?"""
    new, blocked = evidence.new, evidence.lineage.blocked
    if blocked is None or blocked.evaluation is None:
        return None
    if new.content_version not in (None, blocked.content_version):
        return None
    try:
        pairs = align(blocked, new, new, updated=False).pairs
    except Incomparable:
        return None
    if not isinstance(pairs, Pairs) or pairs.rescored:
        return None
    # If very many labels differ, a broken column was mended, and the block says nothing of the model.
    if not pairs.relabelled or pairs.relabelled > 2 * MAX_RELABELLED * pairs.new.extent.size:
        return None
    return Finding(
        "tripped",
        f"Run {blocked.run_id} was blocked with these scores, and {counted(pairs.relabelled, 'label')} changed since.",
        f"The baseline still has the old labels. First run {evidence.baseline.model} on the corrected labels.",
    )
