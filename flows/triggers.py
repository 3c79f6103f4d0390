"""The flows that start updates for new model versions, changed files, schedules and events."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from threshold_tasks import tasks
from threshold_tasks.config import load_config
from threshold_tasks.errors import UserError
from threshold_tasks.flows.base import ending, flow, name_run
from threshold_tasks.flows.update import named_on_failure, update_thresholds
from threshold_tasks.history import Entry
from threshold_tasks.jobs.request import Update
from threshold_tasks.reports import summary
from threshold_tasks.reports.attempts import WORDS, Attempt, Batch, NotAllPassed
from threshold_tasks.results import Blocked, Comparison
from threshold_tasks.tasks import many


@flow(name="update-new-versions")
def update_new_versions(config: str | Path, promote: bool = False) -> Batch:
    """Update each registered model version that has no verdict yet, oldest first.

    Args:
        config: The path of the model's YAML config.
        promote: Move the live alias to a new version that passes, but never back to an older one.

    Returns:
        A batch with each version's result. It is empty if no version was due.

    Raises:
        NotAllPassed: An update did not pass. It is raised after all have ended, with the results in its `batch`.

    Example:
        >>> from threshold_tasks.flows import update_new_versions
        >>> update_new_versions("configs/rewards.yaml", promote=True).verdict
        'pass'
    """
    with _named_by(config, "new versions") as name, many.model_lock(config):
        attempts = [_attempt(config, version, promote) for version in many.due(config)]
    return _ended(name, attempts, "No new version is ready.")


@flow(name="update-on-change")
def update_on_change(config: str | Path, promote: bool = False, model_version: str | int | None = None) -> Batch:
    """Update the live version, and a newer one, if their file or the config has changed since their last run.

    Args:
        config: The path of the model's YAML config.
        promote: Move the live alias to a newer version that had not passed before, and now does.
        model_version: If all versions share one file of scores, the number or alias of the one whose scores it holds.

    Returns:
        A batch with each update's result. It is empty if nothing has changed.

    Raises:
        NotAllPassed: An update did not pass. It is raised after all have ended, with the results in its `batch`.

    Example:
        >>> from threshold_tasks.flows import update_on_change, update_thresholds
        >>> first = update_thresholds("configs/rewards.yaml")
        >>> update_on_change("configs/rewards.yaml").models
        ()
    """
    with _named_by(config, "changes") as name, many.model_lock(config):
        changes = many.changed(config, model_version)
        attempts = [_attempt(config, one.version, promote and one.may_promote) for one in changes if not one.held]
    return _ended(name, attempts, " ".join(one.held or "" for one in changes) or "Nothing has changed.")


@flow(name="update-on-schedule")
def update_on_schedule(config: str | Path, model_version: str | int | None = None) -> Comparison | None:
    """Run a scheduled update, unless its file and config are those of the last one.

    A model that is scored here is always run, because its content may have changed where no file shows it.

    Args:
        config: The path of the model's YAML config.
        model_version: The number or alias of the model version that was scored, or that is to be.

    Returns:
        The thresholds, with the gate's checks, or None if nothing has changed since a pass.

    Raises:
        CancelledRun: Nothing has changed since a run that did not pass, or the run would bring back a file that an
            event or a rollback has replaced. Prefect shows this as skipped, in grey.
        Blocked: The gate blocked the release. The exception's `comparison` attribute says why.
        UserError: The config, the data or an argument is invalid.

    Example:
        >>> from threshold_tasks.flows import update_on_schedule
        >>> update_on_schedule("configs/rewards.yaml").verdict, update_on_schedule("configs/rewards.yaml")
        ('pass', None)
    """
    with _named_by(config, "schedule"), many.model_lock(config):
        update = tasks.prepare(config, model_version=model_version)
        if not update.config.model and (earlier := many.repeated_run(update, of_this_file=True)):
            return _skipped(update, earlier)
        if not update.config.model and (held := many.why_held(update)):
            return _held_back(update, held)
        return _as_subflow(update)


@flow(name="update-on-event")
def update_on_event(
    config: str | Path, event: str = "model.updated", payload: dict[str, Any] | None = None, promote: bool = False
) -> Comparison | None:
    """Run the update that a model.updated or content.updated event asks for.

    Args:
        config: The path of the model's YAML config.
        event: The event's name: "model.updated" or "content.updated".
        payload: Any of `data` (the evaluation set), `version` (of what was updated), `model_version` and
            `content_version`.
        promote: Move the live alias to a new version that passes, but never back to an older one.

    Returns:
        The thresholds, with the gate's checks, or None if the same inputs have passed already.

    Raises:
        Blocked: The gate blocks the release, or has already. The exception's `comparison` attribute says why.
        UserError: The config, the data or an argument is invalid.

    Example:
        >>> from threshold_tasks.flows import update_on_event
        >>> update_on_event("configs/rewards.yaml", "content.updated", {"version": "june"}).content_version
        'june'
    """
    with _named_by(config, event), many.model_lock(config):
        asked = many.read_event(config, event, payload, promote)
        update = tasks.prepare(config, asked.data, asked.model_version, asked.content_version, asked.promote)
        earlier = None if update.config.model and not asked.content_version else many.repeated_run(update)
        if event == "model.updated" and update.model_version and not earlier:
            earlier = _verdict_that_stands(update)
        if earlier is None and not (asked.content_version or update.config.model) and (held := many.why_held(update)):
            return _held_back(update, held)
        if earlier is None or earlier.verdict == "invalid":
            return _as_subflow(update)
        if earlier.verdict == "block":
            raise Blocked(many.stored_result(update, str(earlier.run_id)))
        return _skipped(update, earlier)


def _verdict_that_stands(update: Update) -> Entry | None:
    """A verdict stands unless the version's own file has changed. One that versions share may be another's by now.

    After a block, a changed config also earns another run.
    """
    has_own_file = update.own_scores and not update.config.model and update.inputs and update.inputs.data
    if not has_own_file:
        return many.last_verdict(update.config, str(update.model_version))
    return found if (found := many.run_on_same_data(update)) and found.verdict == "pass" else None


def _as_subflow(update: Update) -> Comparison:
    assert update.config_path
    data = update.data if isinstance(update.data, str | Path) else None
    arguments = data, update.model_version, update.content_version, update.promote
    comparison = update_thresholds(update.config_path, *arguments, when_whole=True)
    return ending(f"{update.title}: {summary.outcome(comparison)}", summary.in_brief(comparison), comparison)


def _skipped(update: Update, earlier: Entry) -> Comparison | None:
    message = f"{update.title} has been judged, so it is not run again. Run {earlier.run_id}: {earlier.outcome}."
    return ending(
        f"{update.title}: unchanged" + f", still {earlier.outcome}" * (earlier.verdict != "pass"),
        f"{message} {earlier.why or ''}",
        None,
        "Skipped",
        earlier.verdict == "pass",
    )


def _held_back(update: Update, why: str) -> Comparison | None:
    return ending(f"{update.title}: held back", why, None, "Skipped", False)


def _attempt(config: str | Path, version: str | None, promote: bool) -> Attempt:
    """Run one update as a subflow. After an error that is not the user's, the next look tries it again."""
    result: Comparison | Exception
    started = time.time()
    try:
        to_live = bool(promote and version and many.may_promote(config, version))
        result = update_thresholds(config, model_version=version, promote=to_live, when_whole=True)
    except (Blocked, UserError) as error:
        result = error
        if isinstance(error, UserError):
            many.give_up(config, version, error, started)
    return Attempt.of(f"version {version}" if version else load_config(config).name, result)


def _ended(name: str, attempts: list[Attempt], if_none: str) -> Batch:
    batch = Batch(models=tuple(attempts))
    if not attempts:
        return ending(f"{name}: nothing to do", if_none, batch, "Skipped")
    verdicts = (f"{one.name} {summary.outcome(one.result) if one.result else WORDS[one.verdict]}" for one in attempts)
    title = f"{name}: {', '.join(verdicts).removeprefix(f'{name} ')}"
    if batch.verdict != "pass":
        name_run(title)
        raise NotAllPassed(batch)
    return ending(title, " ".join(summary.in_brief(one.result) for one in attempts if one.result), batch)


@contextmanager
def _named_by(config: str | Path, cause: str) -> Iterator[str]:
    """Name the run after its model and what started it, until it has a verdict. Yield the model's name."""
    with named_on_failure(Path(config).stem):
        name = load_config(config).name
    name_run(f"{name}: {cause}")
    try:
        yield name
    except Blocked as blocked:
        name_run(f"{blocked.comparison.title}: blocked")
        raise
    except Exception:
        with named_on_failure(f"{name}, {cause}"):
            raise
