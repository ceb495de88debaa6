"""`schema`."""

from enum import StrEnum
from typing import Annotated

import typer

from orchestrator.cli.app import app
from orchestrator.cli.output import show_json


class Kind(StrEnum):
    topology = "topology"
    playbook = "playbook"


@app.command()
def schema(kind: Annotated[Kind, typer.Argument(metavar="topology|playbook")]) -> None:
    """Print the JSON Schema of a kind of file, for editors."""
    from orchestrator.spec.schema import playbook_schema, topology_schema

    show_json(topology_schema() if kind is Kind.topology else playbook_schema())
