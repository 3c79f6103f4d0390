"""Is the set too good to be true: labels of one class, or scores that separate them perfectly?"""

from dataclasses import replace

from threshold_tasks.core.distribution import Ranking, share_fell
from threshold_tasks.gate.check import Finding
from threshold_tasks.gate.release import Lineage, Release
from threshold_tasks.tuning.wording import percent

ALPHA = 0.001
# A broken pipeline often leaves a few rows intact, so a hundredth of what the baseline had counts as none.
NEARLY_NONE = 0.01
MAX_MISRANKED = 0.001

_FINE = Finding("clear", "The labels have both classes, and the scores do not separate them perfectly.")
_ONE_CLASS = "The label column is probably broken, or the expected answers were copied into the predicted ones."
_LEAK = "The labels have probably leaked into the scores, or the set holds training rows."


def plausible(new: Release, lineage: Lineage) -> Finding | None:
    if new.rankings.whole is None:
        return None
    whole = _FINE
    if not _is_ordinary(new.rankings.whole):
        whole = _judged(new.rankings.whole, lineage.baseline.rankings.whole if lineage.baseline else None, ALPHA)
    suspects = {name: part for name, part in new.rankings.parts.items() if not _is_ordinary(part)}
    if whole.level == "tripped" or not suspects:
        return whole
    earlier = lineage.baseline.rankings.parts if lineage.baseline else {}
    found = {name: _judged(part, earlier.get(name), ALPHA / len(new.rankings.parts)) for name, part in suspects.items()}
    name = max(found, key=lambda name: ("clear", "doubtful", "tripped").index(found[name].level))
    # A rare class often has no right row, or a few that are easy, so only a stage gets a warning.
    if found[name].level == "tripped" or (found[name].level == "doubtful" and new.result.stages):
        return replace(found[name], message=f"In the {name}: {found[name].message}")
    return whole


def _is_ordinary(ranking: Ranking) -> bool:
    return ranking.minority > NEARLY_NONE * ranking.rows and 1 - ranking.auc > MAX_MISRANKED


def _judged(now: Ranking, was: Ranking | None, alpha: float) -> Finding:
    if now.minority / now.rows <= (NEARLY_NONE * was.minority / was.rows if was else 0):
        message, cause = f"{now.right:,} of {now.rows:,} rows are right", _ONE_CLASS
        beyond_chance = was and share_fell(was.minority, was.rows, now.minority, now.rows, alpha, was.design_effect)
        message += f", against {percent(was.right / was.rows)} in the baseline." if was else "."
    elif not now.errors or (was and 1 - now.auc <= min(MAX_MISRANKED, NEARLY_NONE * (1 - was.auc))):
        message, cause = f"The scores separate right rows from wrong ones almost perfectly: AUC {now.auc:.4f}", _LEAK
        beyond_chance = was and share_fell(was.errors, was.rows, now.errors, now.rows, alpha, was.design_effect)
        message += f", against {was.auc:.4f} in the baseline." if was else "."
    else:
        return _FINE
    if beyond_chance:
        return Finding("tripped", message, f"{cause} Mend the set, and run it again.")
    return Finding("doubtful", f"{message} Check that the labels are real, and have not leaked into the scores.")
