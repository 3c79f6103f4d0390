"""The rows that got worse, beside the file's own columns. They hold users' text, so they go only to --out."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from threshold_tasks.data.evaluation import EvaluationSet, by_decision, path_of, read_wide, scores
from threshold_tasks.errors import ServiceError, UserError
from threshold_tasks.jobs.request import Update


def with_own_columns(worse: pd.DataFrame, update: Update, evaluation: EvaluationSet) -> pd.DataFrame:
    """Add the file's columns. They are left out if it cannot be read again as it was, as with a pipe or a cluster."""
    with suppress(UserError, ServiceError):
        if (own := _own_rows(worse.index.to_numpy(), update, evaluation)) is not None:
            own = own.loc[:, ~own.columns.duplicated()].set_axis(worse.index)
            ours = worse.drop(columns=own.columns.intersection(["id", "expected", "segment"]), errors="ignore")
            return pd.concat([own, ours], axis=1)
    return worse


def _own_rows(positions: np.ndarray, update: Update, evaluation: EvaluationSet) -> pd.DataFrame | None:
    if update.dask:
        return None
    if update.scored:
        return update.scored.file.as_written.iloc[positions]
    source = path_of(update.config, update.data)
    if isinstance(source, str | os.PathLike) and (Path(source).is_fifo() or Path(source).is_char_device()):
        return None
    wide = read_wide(update.config, source, everything=True)
    decisions = by_decision(wide, update.config).frame
    if positions.max() >= len(decisions):
        return None
    again = scores(decisions.iloc[positions], update.config.data.score)
    if not np.array_equal(again, evaluation.frame["score"].loc[positions], equal_nan=True):
        return None
    return wide.as_written.iloc[positions // (len(decisions) // len(wide.frame))]
