"""The steps of an update as Prefect tasks, for flows of your own.

Example:
    >>> from threshold_tasks import tasks
    >>> candidate = tasks.validate(tasks.prepare("configs/rewards.yaml"))
    >>> judged = tasks.compare(candidate, tasks.tune(candidate))
    >>> tasks.enforce(tasks.record(judged)).verdict
    'pass'
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from threshold_tasks import cross_validation
from threshold_tasks.errors import ServiceError, UserError
from threshold_tasks.gate import Release
from threshold_tasks.jobs import folds, request
from threshold_tasks.jobs import update as steps
from threshold_tasks.reports import markdown
from threshold_tasks.reports.attempts import Attempt, NotAllPassed, without_rows
from threshold_tasks.results import Blocked, Comparison

# A cached task could return a file's old content, and a persisted one would copy users' rows to Prefect's storage.
step = task(cache_policy=NO_CACHE, persist_result=False)

prepare = step(request.prepare)

# Cross-validation runs these between `prepare` and `validate`, and saves the model after a pass.
plan_folds = step(folds.plan)
score_fold = step(cross_validation.score_fold)
train_final_model = step(cross_validation.train)
with_fold_scores = step(folds.scored)
save_model = step(folds.save)


@step
def score(update: request.Update) -> request.Update:
    """If the config has `model`, score the inputs with the update's version. Otherwise return the update as it is.

    `validate` does this too if it has not been done.

    Args:
        update: What `prepare` returned.

    Raises:
        UserError: The model cannot score these inputs. That is recorded and published as an invalid set is.

    Example:
        >>> candidate = validate(score(prepare("configs/rewards.yaml")))
    """
    with _publishing_errors(update):
        return steps.score(update)


@step
def validate(update: request.Update) -> steps.Candidate:
    """Read and validate the evaluation set, and return it with the update as a candidate.

    Args:
        update: What `prepare` returned.

    Raises:
        UserError: The set is invalid. That is also recorded in MLflow and published as a Prefect artifact.

    Example:
        >>> candidate = validate(prepare("configs/rewards.yaml"))
    """
    with _publishing_errors(update):
        return steps.validate(update)


@step
def tune(candidate: steps.Candidate) -> Release:
    """Find the thresholds and their uncertainty, and return them as a release.

    Args:
        candidate: What `validate` returned.

    Example:
        >>> candidate = validate(prepare("configs/rewards.yaml"))
        >>> release = tune(candidate)
    """
    return steps.tune(candidate)


@step
def compare(candidate: steps.Candidate, release: Release) -> steps.Judged:
    """Run the gate's checks on the release against its baseline. A block raises nothing until `enforce`.

    Args:
        candidate: What `validate` returned.
        release: What `tune` returned.

    Example:
        >>> candidate = validate(prepare("configs/rewards.yaml"))
        >>> judged = compare(candidate, tune(candidate))
    """
    return steps.compare(candidate, release)


@step
def record(judged: steps.Judged) -> Comparison:
    """Record the run in MLflow and in the `out` folder. If it passed, its thresholds become the ones served.

    Args:
        judged: What `compare` returned.

    Example:
        >>> candidate = validate(prepare("configs/rewards.yaml"))
        >>> comparison = record(compare(candidate, tune(candidate)))
    """
    return steps.record(judged)


@step
def enforce(comparison: Comparison) -> Comparison:
    """Publish the summary as a Prefect artifact, and return the comparison if the gate passed.

    Args:
        comparison: What `record` returned.

    Raises:
        Blocked: The gate blocked the release.

    Example:
        >>> candidate = validate(prepare("configs/rewards.yaml"))
        >>> comparison = record(compare(candidate, tune(candidate)))
        >>> enforce(comparison).verdict
        'pass'
    """
    publish(comparison.name, markdown.render(comparison))
    if comparison.verdict == "block":
        raise Blocked(without_rows(comparison))
    return comparison


def publish(name: str, summary: str) -> None:
    """Publish Markdown as the Prefect artifact thresholds-<name>, in the characters that a key allows."""
    create_markdown_artifact(summary, key="-".join(["thresholds", *re.findall(r"[a-z0-9]+", name.lower())]))


@contextmanager
def _publishing_errors(update: request.Update) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        publish(update.config.name, markdown.render_attempt(Attempt.of(update.config.name, error)))
        raise


def _without_traceback(record: logging.LogRecord) -> bool:
    """Log our own errors without a traceback, which would make them look like crashes."""
    if record.exc_info and isinstance(error := record.exc_info[1], UserError | ServiceError | Blocked | NotAllPassed):
        record.msg, record.args, record.exc_info = "%s: %s", (type(error).__name__, str(error)), None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_without_traceback)
