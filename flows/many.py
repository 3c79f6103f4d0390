"""The flow that updates every model in a folder of configs."""

from pathlib import Path
from typing import Any

from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from threshold_tasks.flows.base import flow
from threshold_tasks.jobs.request import in_pull_request
from threshold_tasks.reports.attempts import Batch
from threshold_tasks.tasks import many

# Without a limit, the pool would hold every model's rows in memory at once.
THREADS: TaskRunner[Any] = ThreadPoolTaskRunner(max_workers=4)


@flow(name="update-folder", task_runner=THREADS)
def update_folder(
    folder: str | Path,
    model_version: str | int | None = None,
    content_version: str | int | None = None,
    promote: bool = False,
    out: str | Path | None = None,
    dry_run: bool | None = None,
    first_run: bool = False,
    same_scores: bool = False,
) -> Batch:
    """Update the model of every config in a folder, in parallel. One model's failure stops no other.

    Args:
        folder: A folder of .yaml and .yml configs. Its subfolders are not read.
        model_version: The version that was scored, usually an alias. Models without versions ignore it.
        content_version: A name for the content that the models were scored on.
        promote: Move the live alias of each model that has versions and passes.
        out: A folder that gets the files of each run, in a subfolder named after its config file.
        dry_run: Record nothing. By default, only a run in a pull or merge request is dry.
        first_run: Go on if no baseline can be read. If one can, it is still used.
        same_scores: These versions are meant to give the same scores as others.

    Returns:
        A batch with each model's result.

    Raises:
        NotAllPassed: An update did not pass. It is raised after all have ended, with the results in its `batch`.

    Example:
        >>> import shutil
        >>> from threshold_tasks.flows import update_folder
        >>> # Leave out the one example config that has no objective.
        >>> folder = shutil.copytree("configs", "models", ignore=shutil.ignore_patterns("elicit.yaml"))
        >>> update_folder(folder).verdict
        'pass'
    """
    models = many.find_models(folder)
    options = {
        "content_version": content_version,
        "dry_run": dry_run,
        "first_run": first_run,
        "same_scores": same_scores,
        "pull_request": in_pull_request(),  # A cluster's workers do not have this process's CI variables.
    }
    futures = [many.update_model.submit(model, model_version, promote, out, options) for model in models]
    return many.enforce_all(f"folder {Path(folder).resolve().name}", many.collect(models, futures))
