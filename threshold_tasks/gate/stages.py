"""Changes to a cascade's stages. The stages are the system under test, so editing them is no mere change of terms."""

from threshold_tasks.config import Action
from threshold_tasks.gate.release import Release
from threshold_tasks.tuning.wording import number


def needs_review(old: Release, new: Release) -> str | None:
    """Why a person must accept today's stages, if one must: they are other models, or new prices earn less."""
    before, after = _stages(old), _stages(new)
    if not (before or after):
        return None
    values = f"{new.result.measure} went from {number(old.result.value)} to {number(new.result.value)}"
    old_models, new_models = _models(before), _models(after)
    if changed := [name for name in {**before, **after} if old_models.get(name) != new_models.get(name)]:
        return f"The cascade's stages changed ({', '.join(changed)}), so rows cannot be compared; {values}."
    was, now = old.result.value or 0.0, new.result.value or 0.0
    repriced = [name for name in after if after[name].cost != before[name].cost]
    if repriced and was - now > old.config.gate.max_drop * abs(was):
        return f"The cost of {', '.join(repriced)} changed, and {values}."
    return None


def _stages(release: Release) -> dict[str, Action]:
    objective = release.config.objective
    return {action.name: action for action in objective.all_actions} if objective and objective.is_cascade else {}


def _models(stages: dict[str, Action]) -> dict[str, tuple[object, ...]]:
    """The place and columns of each stage. The first one's are the data's, which the checks follow as they change."""
    return {
        name: (place, stage.score, stage.direction, stage.label) if place else (place, stage.label)
        for place, (name, stage) in enumerate(stages.items())
    }
