"""The application, and the options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator import __version__
from orchestrator.cli import complete
from orchestrator.errors import InputError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

TopologyArgument = Annotated[
    str,
    typer.Argument(
        metavar="TOPOLOGY", help="A file, or a shipped topology's name.", autocompletion=complete.topologies
    ),
]
PlaybookArgument = Annotated[
    str,
    typer.Argument(metavar="PLAYBOOK", help="A file, or a shipped playbook's name.", autocompletion=complete.playbooks),
]
TopologyOption = Annotated[
    str | None,
    typer.Option("--topology", help="Use this topology instead of the playbook's.", autocompletion=complete.topologies),
]
Hosts = Annotated[str, typer.Option("--hosts", metavar="A,B", help="Replace the topology's ssh destinations.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
AcceptNew = Annotated[bool, typer.Option("--accept-new-host-keys", help="Trust and record unknown SSH host keys.")]
Waive = Annotated[list[str] | None, typer.Option("--waive", metavar="CHECK", help="Skip these checks, or `all`.")]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting of the playbook.")
]
Out = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="The run folder. Default: runs/<time>-<name>.")]
Only = Annotated[list[str] | None, typer.Option("--only", metavar="PATTERN", help="Cells by id, glob or KEY=VALUE.")]
Budget = Annotated[str | None, typer.Option("--budget", metavar="DURATION", help="Stop after this long, such as 45m.")]
Resume = Annotated[bool, typer.Option("--resume", help="Keep what --out, or the latest run, has finished.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for GPUs that someone else holds.")]


def split(hosts: str) -> list[str]:
    return [host.strip() for host in hosts.split(",") if host.strip()]


def duration(option: str, text: str) -> float:
    from orchestrator.spec.scalars import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}.") from None


def _version(asked: bool) -> None:
    if asked:
        print(f"orchestrator {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A test bed for multi-node LLM serving.

    Exit status: 0 as expected, 1 an expectation is unmet, 2 bad input, 3 the test bed failed, 130 interrupted.
    """
