"""Arguments that several commands take, and how a command ends."""

from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from threshold_tasks.results import Result

ConfigPath = Annotated[str, typer.Argument(metavar="CONFIG", help="The model's YAML config.")]
DataPath = Annotated[str | None, typer.Option("--data", metavar="FILE", help="Read this instead of data.path.")]
DaskAddress = Annotated[
    str | None,
    typer.Option("--dask", metavar="ADDRESS", help="Process partitioned Parquet on this Dask cluster, or `local`."),
]
ScoredVersion = Annotated[
    str | None,
    typer.Option(
        "--model-version",
        metavar="V",
        help="With `model`, the version to score. Default: the live one, or else the newest.",
    ),
]
AsFlow = Annotated[bool, typer.Option("--prefect", help="Run as a Prefect flow even if no API is configured.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]


def finish(result: Result, as_json: bool) -> NoReturn:
    """Print a result and exit. The status is 1 for a block or, if no gate ran, a "never" or "infeasible" result."""
    from threshold_tasks.results import Comparison

    if as_json:
        typer.echo(result.to_json())
    else:
        from threshold_tasks.reports import terminal

        terminal.show(result)
    blocked = result.verdict == "block" if isinstance(result, Comparison) else result.status in ("never", "infeasible")
    raise typer.Exit(int(blocked))
