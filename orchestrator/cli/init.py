"""`init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import complete
from orchestrator.cli.app import Json, app
from orchestrator.cli.output import show, show_json, tell
from orchestrator.cli.playbook import load
from orchestrator.errors import InputError


@app.command()
def init(
    playbook: Annotated[
        str,
        typer.Argument(metavar="PLAYBOOK", help="A shipped playbook.", autocompletion=complete.shipped_playbooks),
    ] = "quickstart",
    topology: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A shipped topology. Default: the playbook's.",
            autocompletion=complete.shipped_topologies,
        ),
    ] = None,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="DIR", help="The folder for both.")] = Path(),
    json: Json = False,
) -> None:
    """Copy a shipped playbook and topology, to edit."""
    from orchestrator.spec.starter import copy_shipped

    copies = copy_shipped(playbook, topology, out.expanduser())
    try:
        load(str(copies.playbook), None, "")
    except InputError as error:  # Not every playbook fits every topology, and the copies are there to be edited.
        for problem in error.problems:
            tell(f"warning: {problem}")
    mine, cluster = (shlex.quote(str(path)) for path in (copies.playbook, copies.topology))
    steps = [f"orchestrator plan {mine}", f"orchestrator matrix run {mine}"]
    if copies.placeholders:
        steps.insert(1, f"orchestrator doctor {cluster}")
    if json:
        files = {"playbook": str(copies.playbook), "topology": str(copies.topology)}
        show_json({"format": 1, **files, "kept_topology": copies.kept_topology, "next": steps})
        return
    if copies.kept_topology:
        show(f"Wrote {copies.playbook}. It uses {copies.topology}, which was there already.")
    else:
        show(f"Wrote {copies.playbook} and {copies.topology}.")
    if copies.placeholders:
        show(f"In {copies.topology}, put your own names in place of {', '.join(copies.placeholders)}.")
    show("\n  ".join(["Edit them, then:", *steps]))
