"""A report's charts: of one run by threshold, and of the runs over time."""

import math
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from threshold_tasks.history import Entry
from threshold_tasks.reports.chart import (
    BLUE,
    GREEN,
    GREY,
    INK,
    RED,
    SERIES,
    Line,
    Mark,
    chart,
    outcome_chart,
    reliability_chart,
    threshold_marks,
)
from threshold_tasks.results import Comparison
from threshold_tasks.tuning.wording import short

_BINS = 40


def curve_charts(comparison: Comparison) -> list[Markup]:
    if (curve := comparison.curve) is None:
        return [_frontier_chart(comparison)] if comparison.frontier else []
    before = comparison.baseline.thresholds if comparison.baseline else {}
    old = [
        Mark(f"{'old' if len(before) == 1 else f'old {action}'} {short(threshold)}", threshold, dashed=True)
        for action, threshold in before.items()
        if threshold != comparison.thresholds.get(action) and not comparison.baseline_own
    ]
    marks, across = [*threshold_marks(comparison), *old], f"threshold on {comparison.score}"
    best = _binned(f"for {[*comparison.thresholds][-1]}", BLUE, curve["threshold"], curve["probability_best"])
    charts = [
        *_constraint_charts(comparison, curve, marks),
        outcome_chart(comparison, old),
        chart(f"Value: {comparison.measure}", across, _values(comparison, curve), marks),
        chart("Scores: share of rows", comparison.score, _scores(comparison, curve), marks, percent=True),
    ]
    if np.any(best.y):
        charts.append(chart("Probability of being the best threshold", across, [best], marks, percent=True))
    return charts + ([reliability_chart(comparison.calibration)] if comparison.calibration else [])


def _frontier_chart(comparison: Comparison) -> Markup:
    cost, value = np.array(comparison.frontier).T
    lines = [Line("other thresholds", BLUE, cost, value, dots=True)]
    lines.append(Line("these thresholds", GREEN, [comparison.metrics["cost"]], [comparison.value], dots=True))
    return chart(f"Value against cost: {comparison.measure}", "mean cost of a request", lines)


def _constraint_charts(comparison: Comparison, curve: pd.DataFrame, marks: Sequence[Mark]) -> list[Markup]:
    """Each constrained metric that the outcome table gives, with its bounds."""
    right, wrong = curve["right"], curve["wrong"]
    metrics = {"act_rate": 1 - curve["ignored"], "correct_rate": right, "wrong_rate": wrong}
    metrics |= {"precision": right / (right + wrong), "recall": right / right.max()}
    return [
        chart(
            f"Constraint on {name}",
            f"threshold on {comparison.score}",
            [Line(name, BLUE, curve["threshold"], values)],
            marks,
            percent=True,
            levels=[Mark(f"{c.kind.replace('_', ' ')} {c.bound * 100:g}%", c.bound) for c in constraints],
        )
        for name, values in metrics.items()
        if (constraints := [c for c in comparison.constraints if c.metric == name])
    ]


def history_charts(entries: Sequence[Entry], served: Container[str | None]) -> list[Markup]:
    """Draw the value and the thresholds of each run. The line joins those that were live, whose ids are `served`."""
    if len(entries := [entry for entry in entries if entry.thresholds]) < 2:
        return []
    last, x = entries[-1], np.arange(len(entries))
    ticks = list(zip(_labels(entries), x.tolist(), strict=True))
    live = np.array([entry.run_id in served for entry in entries])
    blocked = np.array([entry.verdict == "block" for entry in entries])
    changes = [at for at in range(1, len(entries)) if entries[at].objective != entries[at - 1].objective]
    marks = [Mark("objective changed", at - 0.5, dashed=True) for at in changes[-3:]]

    def draw(title: str, series: dict[str, list[float | None]]) -> Markup:
        values = {name: np.array(figures, float) for name, figures in series.items()}
        lines = [
            Line(name, SERIES[at % len(SERIES)], x[live], y[live], dots=True, held=True)
            for at, (name, y) in enumerate(values.items())
        ]
        for name, colour, rows in (("passed, not live", GREY, ~live & ~blocked), ("blocked", RED, blocked)):
            points = np.tile(x[rows], len(values)), np.concatenate([y[rows] for y in values.values()])
            lines += [Line(name, colour, *points, dots=True, joined=False, hollow=colour == GREY)] * bool(rows.any())
        return chart(title, "runs, oldest first", lines, marks, ticks=ticks)

    values = [entry.value if entry.objective == last.objective else None for entry in entries]
    charts = [draw("Value under today's objective, by run", {"live": values})] * (len(values) - values.count(None) > 1)
    has_any = any(math.isfinite(value) for entry in entries for value in entry.thresholds.values())
    if has_any and not last.own_thresholds:  # With their own, the common threshold serves few rows, or none.
        by_action = {action: [entry.thresholds.get(action) for entry in entries] for action in last.thresholds}
        charts.append(draw("Threshold, by run", by_action if len(by_action) > 1 else {"live": by_action.popitem()[1]}))
    return charts


def _labels(entries: Sequence[Entry]) -> list[str]:
    """Versions, or else the shortest times that tell the runs apart."""
    if all(entry.model_version for entry in entries):
        return [f"v{entry.model_version}" for entry in entries]
    one_day = len({entry.time.date() for entry in entries}) == 1
    forms = ["%H:%M", "%H:%M:%S"] if one_day else ["%m-%d", "%m-%d %H:%M"]
    spelled = [[entry.time.strftime(form) for entry in entries] for form in forms]
    return next((labels for labels in spelled if len(set(labels)) == len(labels)), spelled[-1])


def _values(comparison: Comparison, curve: pd.DataFrame) -> list[Line]:
    lines = [Line("on this set", INK, curve["threshold"], curve["value"])]
    if uncertainty := comparison.uncertainty:
        label = f"expected, with its {uncertainty.credibility * 100:g}% credible band"
        lines.insert(0, Line(label, BLUE, curve["threshold"], curve["expected"], curve["low"], curve["high"]))
    return lines


def _scores(comparison: Comparison, curve: pd.DataFrame) -> list[Line]:
    if comparison.drift:
        found = comparison.drift.histogram
        return [_bars("baseline", GREY, found.edges, found.old), _bars("now", BLUE, found.edges, found.new)]
    # The fall in the ignored share from one threshold to the next is the share of rows with that score.
    return [_binned("now", BLUE, curve["threshold"], -curve["ignored"].diff().fillna(0))]


def _binned(label: str, colour: str, places: pd.Series, shares: pd.Series) -> Line:
    finite = np.isfinite(places)
    x = places[finite].to_numpy()
    # np.histogram refuses a range too narrow to split, unless it is given the edges.
    edges = np.linspace(x.min(), x.max(), _BINS + 1) if x.size else np.zeros(2)
    return _bars(label, colour, edges, np.histogram(x, edges, weights=shares[finite])[0])


def _bars(label: str, colour: str, edges: Any, shares: Any) -> Line:
    heights = np.concatenate([[0], np.repeat(shares, 2), [0]])
    return Line(label, colour, np.repeat(edges, 2), heights, np.zeros_like(heights), heights)
