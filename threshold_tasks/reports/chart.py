"""Line charts as SVG. Importing a plotting library would take longer than the rest of a run's work."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from threshold_tasks.core.arrays import Floats
from threshold_tasks.policy import Calibration
from threshold_tasks.results import Result
from threshold_tasks.tuning.wording import short

TEMPLATES = Environment(
    loader=PackageLoader("threshold_tasks.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
GREEN, RED, GREY, BLUE, INK = "#0b7a53", "#c8401e", "#7b8494", "#2563c9", "#1c2330"
SERIES = (BLUE, GREEN, "#8a4fbf", "#b7791f", GREY)
# A chart is drawn for a phone, where its text then has its full size, and only ever scaled up.
WIDTH, PLOT_HEIGHT, RIGHT = 340, 170, 326
_LINE, _LETTER = 15, 6.4  # The height of a line of text, and the width of a letter.
MAX_POINTS = 1500
_MAX_MARKS = 8


@dataclass(frozen=True, eq=False)
class Line:
    """One series of a chart. If `low` and `high` are given, the band between them is shaded."""

    label: str
    colour: str
    x: Any
    y: Any
    low: Any = None
    high: Any = None
    dashed: bool = False
    dots: bool = False
    joined: bool = True
    hollow: bool = False
    held: bool = False
    """Whether each value lasts until the next, so that the line goes in steps."""


@dataclass(frozen=True)
class Mark:
    """A rule across the chart, such as a threshold or a constraint's bound."""

    label: str
    at: float
    dashed: bool = False


def chart(
    title: str,
    x_label: str,
    lines: Sequence[Line],
    marks: Sequence[Mark] = (),
    *,
    percent: bool = False,
    ticks: Sequence[tuple[str, float]] = (),
    levels: Sequence[Mark] = (),
) -> Markup:
    """Draw a chart, leaving out points that are not finite. `marks` are vertical rules, and `levels` horizontal ones.

    `ticks` gives (label, x) pairs for the x axis. Those that would collide with a later one are left out.
    """
    marks = [mark for mark in marks if np.isfinite(mark.at)][:_MAX_MARKS]
    legend = _legend([line for line in lines if line.label])
    marks_top = 22 + _LINE * (len(legend) + 1)
    top = marks_top + _LINE * (len(marks) - 1) + 8 if marks else marks_top - 4
    heights = [part for line in lines for part in (line.y, line.low, line.high) if part is not None]
    up = _Axis.over([*heights, [level.at for level in levels]], top + PLOT_HEIGHT, top, percent)
    y_ticks = up.labelled_ticks(percent)
    left = 14 + round(_LETTER * max((len(label) for label, _ in y_ticks), default=1))
    across = _Axis.over([*(line.x for line in lines), [mark.at for mark in marks]], left, RIGHT)

    def points(x: Any, y: Any) -> list[str]:
        pairs = np.column_stack([across(x), up(y)])
        pairs = pairs[np.isfinite(pairs).all(axis=1)]
        kept = np.linspace(0, len(pairs) - 1, min(len(pairs), MAX_POINTS)).round().astype(int)
        return [f"{a:.1f},{b:.1f}" for a, b in pairs[kept].tolist()]

    drawn = [
        {
            "line": line,
            "points": points(line.x, line.y),
            "path": points(np.repeat(line.x, 2)[1:], np.repeat(line.y, 2)[:-1]) if line.held else None,
            "band": [] if line.low is None else points(line.x, line.low) + points(line.x, line.high)[::-1],
        }
        for line in lines
    ]
    return Markup(
        TEMPLATES.get_template("chart.svg").render(
            title=title,
            x_label=x_label,
            lines=drawn,
            legend=legend,
            marks=[(mark, across.pixel(mark.at), marks_top + _LINE * at) for at, mark in enumerate(marks)],
            levels=[(level, up.pixel(level.at)) for level in levels],
            x_ticks=_apart([(label, across.pixel(tick)) for label, tick in ticks or across.labelled_ticks(False)]),
            y_ticks=[(label, up.pixel(tick)) for label, tick in y_ticks],
            box={
                "width": WIDTH,
                "height": top + PLOT_HEIGHT + 42,
                "left": left,
                "right": RIGHT,
                "top": top,
                "bottom": top + PLOT_HEIGHT,
            },
            letter=_LETTER,
        )
    )


def _legend(lines: Sequence[Line]) -> list[list[Line]]:
    """Break the legend into rows that fit."""
    rows: list[list[Line]] = []
    for line in lines:
        if not rows or sum(len(one.label) + 4 for one in (*rows[-1], line)) * _LETTER > WIDTH:
            rows.append([])
        rows[-1].append(line)
    return rows


def _apart(ticks: list[tuple[str, float]]) -> list[tuple[str, float]]:
    kept: list[tuple[str, float]] = []
    for label, x in reversed(ticks):
        if not kept or abs(kept[-1][1] - x) > (len(label) + len(kept[-1][0])) / 2 * _LETTER + 8:
            kept.append((label, x))
    return kept


def outcome_chart(result: Result, marks: Sequence[Mark] = ()) -> Markup:
    """Draw the shares of right, wrong and ignored rows at each threshold."""
    curve = result.curve
    assert curve is not None
    colours = {"right": GREEN, "wrong": RED, "ignored": GREY}
    lines = [
        Line(name, colour, curve["threshold"], curve[name])
        for name, colour in colours.items()
        if curve[name].notna().any()
    ]
    marks = [*threshold_marks(result), *marks]
    return chart("Outcomes by threshold", f"threshold on {result.score}", lines, marks, percent=True)


def reliability_chart(calibration: Calibration) -> Markup:
    """Draw the share of right rows in each score interval, with the monotone curve fitted to the rows."""
    parts = calibration.intervals
    middle, right, low, high = np.array([((p.start + p.end) / 2, p.right, p.low, p.high) for p in parts]).T
    corners = np.repeat([parts[0].end, *calibration.scores], 2)[1:-1]
    lines = [
        Line(f"share right, {calibration.credibility * 100:g}% credible", GREEN, middle, right, low, high, dots=True),
        Line("monotone curve", BLUE, corners, np.repeat(calibration.probabilities, 2)),
    ]
    return chart("Chance of being right", "score", lines, percent=True)


def threshold_marks(result: Result) -> list[Mark]:
    """The thresholds or, if none meets the constraints, the closest."""
    if result.closest:
        return [Mark(f"closest {short(result.closest.threshold)}", result.closest.threshold, dashed=True)]
    common = "for others, " * bool(result.policy.own)
    return [Mark(f"{common}{action} {short(threshold)}", threshold) for action, threshold in result.thresholds.items()]


@dataclass(frozen=True)
class _Axis:
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, parts: Sequence[Any], start: float, end: float, shares: bool = False) -> _Axis:
        values = np.concatenate([np.asarray(part, float) for part in parts])
        values = np.clip(values[np.isfinite(values)], -1e300, 1e300)
        low, high = (values.min(), values.max()) if values.size else (0.0, 1.0)
        margin = (high - low) * 0.02 if high - low > 1e-12 * max(abs(low), 1e-200) else abs(low) * 0.1 or 1.0
        if shares:  # These lie between 0 and 1.
            return cls(max(low - margin, 0), min(high + margin, 1), start, end)
        return cls(low - margin, high + margin, start, end)

    def __call__(self, values: Any) -> Floats:
        return self.start + (np.asarray(values, float) - self.low) / (self.high - self.low) * (self.end - self.start)

    def pixel(self, value: float) -> float:
        return round(float(self(value)), 1)

    def labelled_ticks(self, percent: bool) -> list[tuple[str, float]]:
        """Round values in the range, each with as many digits as it takes to tell it from the next."""
        rough = (self.high - self.low) / 6
        steps = 10.0 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
        step = steps[steps >= rough][0]
        ticks = np.arange(np.ceil(self.low / step - 1e-9), np.floor(self.high / step + 1e-9) + 1) * step + 0.0
        return [(f"{tick * 100:.10g}%" if percent else f"{tick:,.12g}", tick) for tick in ticks.tolist()]
