"""The main flow, which updates one model's thresholds."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from threshold_tasks import tasks
from threshold_tasks.flows.base import ending, flow, is_deployed, name_run
from threshold_tasks.jobs.inputs import inputs_of
from threshold_tasks.jobs.request import Update
from threshold_tasks.reports import summary
from threshold_tasks.reports.attempts import WORDS, Attempt
from threshold_tasks.results import Comparison
from threshold_tasks.tasks import many


@flow(name="update-thresholds")
def update_thresholds(
    config: str | Path,
    data: str | Path | None = None,
    model_version: str | int | None = None,
    content_version: str | int | None = None,
    promote: bool = False,
    baseline: str | int | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool | None = None,
    dask: str | None = None,
    first_run: bool = False,
    same_scores: bool = False,
    when_whole: bool = False,
) -> Comparison:
    """Score and validate the evaluation set, tune the thresholds, compare with the baseline, and record the run.

    Args:
        config: The path of the model's YAML config.
        data: The evaluation set to read instead of the config's data.path.
        model_version: The number or alias of the model version that was scored, or that is to be.
        content_version: A name for the content that the model was scored on.
        promote: On a pass, move the live alias to this version.
        baseline: The version, alias, run id or accepted run's `out` folder to compare with.
        out: A folder that also gets the run's files.
        dry_run: Record nothing. By default a run is dry in a pull or merge request, and if a deployment is given
            `data`, so that trying a file cannot replace the live threshold. Set this to false to record such a run.
        dask: The address of a Dask cluster, or "local", on which to process partitioned Parquet.
        first_run: Go on if no baseline can be read. If one can, it is still used.
        same_scores: This version is meant to give the same scores as another.
        when_whole: First wait until the evaluation file has stopped changing.

    Returns:
        The thresholds, with the gate's checks.

    Raises:
        Blocked: The gate blocked the release. The exception's `comparison` attribute says why.
        UserError: The config, the data or an argument is invalid.

    Example:
        >>> from threshold_tasks.flows import update_thresholds
        >>> update_thresholds("configs/rewards.yaml").verdict
        'pass'
    """
    trial = dry_run is None and data is not None and is_deployed()
    arguments = config, data, model_version, content_version, promote, baseline, out, trial or dry_run, dask
    with named_on_failure(Path(config).stem if isinstance(config, str | Path) else "update"):
        update = tasks.prepare(*arguments, first_run, same_scores)
    with named_on_failure(update.title):
        if when_whole and many.wait_until_whole(update):
            update = replace(update, inputs=inputs_of(update.config))
        comparison = run_update(update)
    message = summary.in_brief(comparison) + " To record it, set dry_run to false." * trial
    return ending(f"{update.title}: {summary.outcome(comparison)}", message, comparison)


def run_update(update: Update) -> Comparison:
    """Run the steps of a prepared update as tasks of the current flow."""
    candidate = tasks.validate(tasks.score(update) if update.config.model else update)
    release = tasks.tune(candidate)
    judged = tasks.compare(candidate, release)
    return tasks.enforce(tasks.record(judged))


@contextmanager
def named_on_failure(subject: str) -> Iterator[None]:
    """If the block fails, put the subject and the verdict in the run's name."""
    try:
        yield
    except Exception as error:
        with suppress(Exception):  # Prefect itself may be what failed.
            name_run(f"{subject}: {WORDS[Attempt.of(subject, error).verdict]}")
        raise
