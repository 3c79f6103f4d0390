"""The top of a blocked release's summary: why, what to do, and where the rows got worse."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from threshold_tasks.errors import counted
from threshold_tasks.results import Comparison, LossPart


@dataclass(frozen=True)
class Section:
    """A table with a title. Its first `texts` columns hold words, and the others figures."""

    key: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    texts: int = 1


def opening(comparison: Comparison) -> list[str]:
    """What got worse and what stays live, and then what to do. `compare` records nothing, so it has only remedies."""
    steps = list(comparison.next_steps) or ["", *comparison.remedies]
    return [f"{comparison.explanation or ''} {steps[0]}".strip(), *steps[1:]]


def counts(comparison: Comparison) -> str | None:
    if not (comparison.has_worse_rows and (found := comparison.losses)):
        return None
    rows = counted(found.rows, "decision" if comparison.decisions else "row")
    return f"Of the {rows} in both sets, {found.worse:,} got a worse outcome and {found.better:,} a better one."


def sections(comparison: Comparison, rows: int) -> list[Section]:
    """Up to `rows` of the rows that got worse, if the comparison still has them, and where they lie."""
    if not (comparison.has_worse_rows and (found := comparison.losses)):
        return []
    confusions = [[one.expected, one.predicted, f"{one.rows:,}"] for one in found.confusions]
    tables = [
        *([_worse_rows(comparison, worse, rows)] if rows and (worse := comparison.worse_rows) is not None else []),
        _parts("segments", "Segments that lost most", comparison.segment or "segment", found.segments),
        _parts("classes", "Classes that lost most", "class", found.classes),
        Section("confusions", "New mistakes", ["should be", "now answered", "rows"], confusions, texts=2),
    ]
    return [table for table in tables if table.rows]


def _parts(key: str, title: str, column: str, parts: Sequence[LossPart]) -> Section:
    rows = [[part.name, f"{part.worse:,}", f"{part.better:,}", f"{part.share:.0%}"] for part in parts]
    return Section(f"lost-{key}", title, [column, "rows worse", "rows better", "share of the loss"], rows)


def _worse_rows(comparison: Comparison, worse: pd.DataFrame, count: int) -> Section:
    """Rows from the segment that lost most come first."""
    if comparison.losses and comparison.losses.segments:
        inside = worse["segment"] == comparison.losses.segments[0].name
        worse = pd.concat([worse[inside][:count], worse[~inside][:count]])
    names = {str(worse.columns[0]): str(worse.columns[0]), "segment": comparison.segment, "class": "class"}
    names = {key: title for key, title in (names | {"expected": "should be"}).items() if key in worse}
    last = [*comparison.outcomes][-1]

    def outcome(row: pd.Series, side: str) -> str:
        action, answer = row[f"{side}_action"], row.get(f"{side}_predicted")
        judged = "" if action == last else f", {'right' if row[f'{side}_right'] else 'wrong'}"
        return f"{action}{judged}" + (f" ({answer})" if judged and answer is not None else "")

    rows = [
        [*(str(row[key]) for key in names), outcome(row, "old"), outcome(row, "new")]
        for _, row in worse[:count].iterrows()
    ]
    header = [*(title or key for key, title in names.items()), "before", "now"]
    return Section("worse-rows", "Rows that got worse", header, rows, len(header))
