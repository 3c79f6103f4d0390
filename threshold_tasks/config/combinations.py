"""The settings that cannot be combined. docs/objectives.md lists the same."""

from collections.abc import Iterator

from threshold_tasks.config.fields import suggestion
from threshold_tasks.config.objective import OVERALL, Objective
from threshold_tasks.core.metrics import OF_ACTED_ROWS, PROPORTIONS

_GROW_WITH_THE_BAND = ("rate", "recall", "correct_rate", "wrong_rate")


def refusals(objective: Objective) -> Iterator[str]:
    """Yield why this objective cannot be tuned, if it cannot."""
    if objective.boost and objective.maximize is not None:
        yield "boost adds to rewards, so it does not work with maximize"
    if objective.estimator == "fold_mean" and (
        objective.constrained or objective.per_segment or objective.many_thresholds
    ):
        yield "estimator: fold_mean does not work with at_least, at_most, per_segment, per_class or a cascade"
    yield from _on_one_action(objective)
    yield from _by_category(objective)
    if objective.confidence is not None:
        yield from _guarantee(objective)
    overall = [metric for prefix, metric in objective.constrained if prefix in (None, OVERALL)]
    if objective.is_cascade:
        yield from _cascade(objective, overall)
    elif "cost" in overall:
        yield "a constraint on cost needs actions that have a cost"
    elif len({action.label for action in objective.actions or ()}) > 1 and (other := set(overall) - {"act_rate"}):
        yield f"actions with different label columns take constraints on act_rate or one action only, not {other.pop()}"


def _on_one_action(objective: Objective) -> Iterator[str]:
    names = [action.name for action in objective.all_actions]
    for prefix, metric in objective.constrained:
        if prefix in (None, OVERALL):
            continue
        if prefix not in names:
            yield f"{prefix}.{metric}: there is no action {prefix!r}. {suggestion(str(prefix), names)}"
        if objective.per_class or objective.per_segment or objective.every_segment:
            yield "a constraint on one action does not work with per_class, per_segment or every_segment"
        if prefix in names[1:-1] and not objective.is_cascade:
            if metric not in _GROW_WITH_THE_BAND:
                yield f"{prefix}.{metric}: an action between two others takes only {', '.join(_GROW_WITH_THE_BAND)}"
            if objective.confidence is not None:
                yield f"confidence cannot guarantee {prefix}.{metric}, only one on the first or the last action"


def _by_category(objective: Objective) -> Iterator[str]:
    own, in_each = objective.per_class or objective.per_segment, objective.every_class or objective.every_segment
    if objective.per_class and (objective.per_segment or objective.every_segment):
        yield "per_class does not work with per_segment or every_segment"
    needs_classes = {"every_class": objective.every_class, "class_rewards": objective.class_rewards}
    needs_classes["maximize: macro_f1"] = objective.maximize == "macro_f1"
    yield from (
        f"{name} needs per_class: true" for name, used in needs_classes.items() if used and not objective.per_class
    )
    if in_each and not objective.constrained:
        yield "every_segment and every_class apply to constraints: add at_least or at_most"
    together = any(prefix == OVERALL or not in_each for prefix, _ in objective.constrained)
    if own and together and objective.confidence is not None:
        yield "with per_class or per_segment, confidence needs every_class or every_segment, and nothing overall"
    if own and together and len(objective.all_actions) > 2:
        yield "with per_class or per_segment, a constraint on all rows together needs exactly two actions"
    if objective.class_rewards and any(action.formulas for action in objective.all_actions):
        yield "class_rewards does not work with reward formulas"
    if objective.per_class and any(action.label for action in objective.all_actions):
        yield "per_class does not work with actions that have their own label"


def _guarantee(objective: Objective) -> Iterator[str]:
    if not objective.constrained:
        yield "confidence guarantees constraints: add at_least or at_most"
    for prefix, metric in objective.constrained:
        if prefix in (None, OVERALL) and metric not in PROPORTIONS:
            yield f"confidence cannot guarantee {metric}, only a share of rows: {', '.join(PROPORTIONS)}"
    for given, limit in ((objective.at_least, 1), (objective.at_most, 0)):
        for name in (name for name in given if given[name] == limit):
            yield f"confidence cannot guarantee a perfect {name} from any number of rows: loosen that bound"


def _cascade(objective: Objective, overall: list[str]) -> Iterator[str]:
    if objective.per_class or objective.per_segment or objective.every_segment or objective.estimator != "exact":
        yield "a cascade does not work with per_class, per_segment, every_segment or an estimator. Remove that key"
    if (last := objective.all_actions[-1]).score or last.direction:
        yield f"the last action, {last.name!r}, takes what is left, so it has no score. Add an action after it"
    known = ["cost", *(name for name in OF_ACTED_ROWS if name in PROPORTIONS)]
    for metric in (metric for metric in overall if metric not in known):
        yield f"a cascade takes constraints on one action, or on {', '.join(known)}, but not on {metric}"
