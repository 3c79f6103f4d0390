"""Results in a terminal. Users' text goes through `plain`, so that Rich never reads it as markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from threshold_tasks.policy import Calibration
from threshold_tasks.reports import losses, summary
from threshold_tasks.reports.attempts import Batch
from threshold_tasks.results import Comparison, Result
from threshold_tasks.tuning.wording import percent, short

_COLOURS = {"pass": "green", "warn": "yellow", "fail": "bold red", "block": "bold red"}


def plain(text: str, style: str = "") -> Text:
    """Replace control characters with spaces, because a terminal would obey them."""
    return Text("".join(c if c.isprintable() or c == "\n" else " " for c in text), style)


def console() -> Console:
    found = Console(highlight=False)
    return found if found.is_terminal else Console(highlight=False, width=120)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> Table:
    """Make a table whose first `left` columns are aligned left, and the others right."""
    grid = Table(box=None, header_style="dim", pad_edge=False)
    for index, title in enumerate(header):
        grid.add_column(plain(title), justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(plain, row))
    return grid


def labelled(rows: Iterable[Sequence[Text]]) -> Table:
    """Make a table with no header, whose last column wraps."""
    grid = Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*row)
    grid.columns[-1].overflow = "fold"
    return grid


def show(result: Result) -> None:
    """Print a result's main figures and, if the gate ran, its verdict and checks."""
    out, title = console(), plain(summary.headline(result), "bold")
    if isinstance(result, Comparison):
        title = Text.assemble((summary.verdict(result), f"bold {_COLOURS[result.verdict]}"), "  ", title)
    out.print(title, end="\n\n")
    if isinstance(result, Comparison) and result.verdict == "block":
        _show_block(out, result)
    out.print(labelled((plain(label, "dim"), plain(text)) for label, text in summary.facts(result)))
    if result.rows:
        out.print("", table(*summary.outcome_rows(result)))
    if isinstance(result, Comparison):
        out.print(
            "",
            labelled((plain(c.status, _COLOURS[c.status]), plain(c.name), plain(c.message)) for c in result.checks),
        )
        if result.next_steps and result.verdict == "pass":
            out.print(plain("\n" + "\n".join(result.next_steps)), soft_wrap=True)


def _show_block(out: Console, comparison: Comparison) -> None:
    out.print(plain("\n".join(losses.opening(comparison))), soft_wrap=True, end="\n\n")
    if counted := losses.counts(comparison):
        out.print(plain(counted), end="\n\n")
    for section in losses.sections(comparison, rows=5):
        out.print(table(section.header, section.rows, left=section.texts), "")


def show_batch(batch: Batch) -> None:
    """Print a line for every model, then the reason of each that did not pass."""
    out = console()
    out.print(plain(batch.headline, "bold"), end="\n\n")
    out.print(table(*batch.rows(), left=3))
    for attempt in batch.models:
        if attempt.verdict != "pass":
            out.print(plain(f"\n{attempt.told}"), soft_wrap=True)


def show_calibration(calibration: Calibration) -> None:
    """Print the share of right rows in each score interval."""
    header = ["scores", "rows", "right", f"{calibration.credibility * 100:g}% credible"]
    rows = [
        [
            f"{short(p.start)} to {short(p.end)}",
            f"{p.rows:,}",
            percent(p.right),
            f"{percent(p.low)} to {percent(p.high)}",
        ]
        for p in calibration.intervals
    ]
    console().print(table(header, rows))
