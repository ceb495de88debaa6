"""`matrix history`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.app import Json
from orchestrator.cli.matrix import matrix
from orchestrator.cli.output import show, show_json, tell

_MOST_NOTICES = 20


@matrix.command()
def history(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, or folders that hold them.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write index.html and history.json here.")] = None,
    playbook: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Take the runs of this playbook, or glob. Default: the one with most runs."),
    ] = None,
    json: Json = False,
) -> None:
    """Show many runs as trends, with the run at which each change came and how to bisect it."""
    from orchestrator.report.history import check_out, write_history
    from orchestrator.verdict.history import history_of

    if out:
        check_out(out)
    found = history_of(runs, playbook or ())
    for notice in sorted(found.notices, key=lambda one: one.kind != "damaged")[:_MOST_NOTICES]:
        tell(f"{'left out' if notice.left_out else 'warning'}: {notice.text}")
    if (more := len(found.notices) - _MOST_NOTICES) > 0:
        tell(f"and {more} more folders, which --json lists")
    if out:
        tell(f"The page is {write_history(out, found)}")
    show_json(found.to_json()) if json else show("\n".join(found.lines()))
    raise typer.Exit(found.exit_status)
