"""The flow that updates thresholds by cross-validation, for a model that has only training data."""

from pathlib import Path
from typing import Any

from prefect import unmapped

from threshold_tasks import tasks
from threshold_tasks.cross_validation import CrossValidation, out_of_fold
from threshold_tasks.flows.base import flow
from threshold_tasks.flows.update import run_update


@flow(name="cross-validate-thresholds")
def cross_validate_thresholds(
    config: str | Path,
    model: Any,
    features: str | list[str],
    data: str | Path | None = None,
    folds: int = 10,
    model_file: str | Path | None = None,
    model_version: str | int | None = None,
    baseline: str | int | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool | None = None,
    first_run: bool = False,
) -> CrossValidation:
    """Score the folds in parallel, train on all the data, then gate and record the out-of-fold scores.

    Args:
        config: The path of the model's YAML config. Its data.path is the training set.
        model: A scikit-learn classifier, a function `train(X, y)`, or the name of either as `package.module:name`.
        features: A list of columns, which the model gets as a frame, or one column, which it gets as a series.
        data: The training set to read instead of the config's data.path.
        folds: How many folds to make if the config has no data.fold.
        model_file: Where to pickle the final model. A blocked or dry run writes nothing there.
        model_version: The number or alias of the model version that gets the thresholds.
        baseline: The version, alias, run id or accepted run's `out` folder to compare with.
        out: A folder that also gets the run's files.
        dry_run: Record nothing. By default, only a run in a pull or merge request is dry.
        first_run: Go on if no baseline can be read. If one can, it is still used.

    Returns:
        The result, the final model and the out-of-fold scores.

    Raises:
        Blocked: The gate blocked the release. The exception's `comparison` attribute says why.
        UserError: The config, the data or an argument is invalid.

    Example:
        >>> from sklearn.linear_model import LogisticRegression
        >>> from threshold_tasks.flows import cross_validate_thresholds
        >>> found = cross_validate_thresholds("configs/rewards.yaml", LogisticRegression(), features=["confidence"])
        >>> found.result.verdict
        'pass'
    """
    update = tasks.prepare(
        config, data, model_version, baseline=baseline, out=out, dry_run=dry_run, first_run=first_run
    )
    training = tasks.plan_folds(update, model, features, folds, model_file)
    scores = tasks.score_fold.map(unmapped(training), training.folds).result()
    final = tasks.train_final_model(training)
    update = tasks.with_fold_scores(update, training, scores)
    comparison = run_update(update)
    if model_file and not update.dry_run:
        tasks.save_model(final, model_file)
    return CrossValidation(comparison, final, update.config, out_of_fold(training, scores))
