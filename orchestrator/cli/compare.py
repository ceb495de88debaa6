"""`matrix compare`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.app import Json
from orchestrator.cli.matrix import matrix
from orchestrator.cli.output import show, show_json


@matrix.command()
def compare(
    a: Annotated[Path, typer.Argument(help="The baseline's run folder.")],
    b: Annotated[Path, typer.Argument(help="The run folder to judge.")],
    threshold: Annotated[
        list[str] | None,
        typer.Option(metavar="[METRIC=]N%", help="The worsening that fails. Default: 5%, and 10% for TTFT."),
    ] = None,
    json: Json = False,
) -> None:
    """Show what changed between two runs, and fail on a slowdown or a new failure."""
    from orchestrator.verdict.compare import compare_runs

    comparison = compare_runs(a, b, threshold or ())
    show_json(comparison.to_json()) if json else show("\n".join(comparison.lines()))
    raise typer.Exit(comparison.exit_status)
