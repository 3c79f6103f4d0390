"""The outcome table, and how sure the threshold and its value are."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from threshold_tasks.core.buckets import with_buckets
from threshold_tasks.core.estimators import ByCategory, Cascade, EverySegment, Fit
from threshold_tasks.core.rows import Rows, Source
from threshold_tasks.core.tally import BUCKETS, edges_around, join_edges, rank_edges, tally
from threshold_tasks.data.compile import CompiledSet
from threshold_tasks.results import Interval, LikelyThreshold, Uncertainty
from threshold_tasks.tuning.figures import defined
from threshold_tasks.tuning.posterior import bands_along, drawn_bands, posterior

FOLDS = 8
# With this many rows, half of them tune as well as all do, so two folds are enough.
LARGE = 500_000
# With more rows than this, a threshold is known more closely than the outcome table's even ranks could show.
_FINER_FROM = 20_000


def uncertainty(compiled: CompiledSet, fit: Fit, credibility: float) -> tuple[pd.DataFrame | None, Uncertainty]:
    """The outcome table, with a row for each candidate threshold, and its summary at the fitted thresholds.

    A policy that has no one threshold to vary, or that must hold in every segment, gets no table.
    """
    objective, rows = compiled.objective, compiled.rows.map_columns(with_buckets)
    if isinstance(compiled.estimator, ByCategory | Cascade | EverySegment):
        return None, _at_served_thresholds(rows, compiled, fit, credibility)
    near = [edges_around(rows, fit.thresholds.common)] if rows.extent.size > _FINER_FROM else []
    counts = tally(rows, join_edges(rank_edges(rows), fit.thresholds.common, *near), "bucket", BUCKETS)
    cuts = counts.cuts(fit.thresholds.common)
    drawn = posterior(rows, counts, compiled, cuts, credibility)
    taken = bands_along(counts.pooled.sums, cuts)
    shares = objective.shares(taken)
    unknown: Any = 1.0 if objective.labelled else np.nan
    curve = pd.DataFrame(
        {
            "threshold": compiled.oriented(counts.thresholds(np.arange(len(taken))) + 0.0),
            "right": shares.tp * unknown,
            "wrong": shares.fp * unknown,
            "ignored": shares.tn + shares.fn,
            "value": objective.value(taken),
            "expected": drawn.mean,
            "low": drawn.low,
            "high": drawn.high,
            "probability_best": np.bincount(drawn.cuts[:, -1], minlength=len(taken)) / len(drawn.cuts),
        }
    )
    ends = np.quantile(drawn.cuts, [(1 - credibility) / 2, (1 + credibility) / 2], axis=0, method="nearest")
    ranges = np.sort(compiled.oriented(counts.thresholds(ends.astype(int))), axis=0)
    if fit.status == "always":
        ranges = np.where(np.isinf(fit.thresholds.common), compiled.oriented(fit.thresholds.common), ranges)
        curve["probability_best"] = (np.arange(len(curve)) == cuts[-1]).astype(float)
    chosen = curve.iloc[cuts[-1]]
    likeliest = curve[(curve["probability_best"] > 0) & (fit.status != "always")].nlargest(5, "probability_best")
    return curve, Uncertainty(
        credibility=credibility,
        expected_value=defined(chosen["expected"]),
        band=Interval(low=chosen["low"], high=chosen["high"]) if np.isfinite(chosen["low"] + chosen["high"]) else None,
        thresholds={
            action: Interval(low=low, high=high)
            for action, (low, high) in zip(objective.actions[:-1], ranges.T, strict=True)
        },
        likeliest=tuple(
            LikelyThreshold(threshold=threshold, probability=probability)
            for threshold, probability in zip(likeliest["threshold"], likeliest["probability_best"], strict=True)
        ),
        held_out_value=defined(_held_out_value(rows, compiled)),
    )


def _at_served_thresholds(rows: Source, compiled: CompiledSet, fit: Fit, credibility: float) -> Uncertainty:
    objective = compiled.objective
    values = objective.overall(drawn_bands(rows, fit.thresholds, len(compiled.classes) * objective.macro))
    low, high = np.quantile(values, [(1 - credibility) / 2, (1 + credibility) / 2])
    return Uncertainty(
        credibility=credibility,
        expected_value=defined(values.mean()),
        band=Interval(low=low, high=high) if np.isfinite(low + high) else None,
        thresholds={},
        likeliest=(),
        held_out_value=defined(_held_out_value(rows, compiled)),
    )


def _held_out_value(source: Source, compiled: CompiledSet) -> float:
    """Cross-validate: tune without each fold in turn, apply the thresholds to that fold, and pool the outcomes."""
    taken, folds = list[Any](), FOLDS if source.extent.size < LARGE else 2
    for fold in range(folds):
        rest, held = (source.map(partial(_part, fold=fold, folds=folds, inside=inside)) for inside in (False, True))
        if (rest := rest.kept()).extent.high == -np.inf:
            return np.nan
        thresholds = compiled.estimator.fit(rest, compiled.objective).thresholds
        taken.append(
            thresholds.bands(held, "predicted", count) if (count := len(compiled.classes)) else [thresholds.bands(held)]
        )
    return float(compiled.objective.overall(np.sum(taken, axis=0)))


def _part(rows: Rows, fold: int, folds: int, inside: bool) -> Rows:
    return rows.take(((np.arange(BUCKETS) % folds == fold) == inside).take(rows.codes("bucket")))
