"""`build` and `prune`."""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli import complete
from orchestrator.cli.app import (
    AcceptNew,
    Hosts,
    Json,
    PlaybookArgument,
    Sets,
    TopologyOption,
    Wait,
    app,
    duration,
    split,
)
from orchestrator.cli.output import progress, show, show_json, tell
from orchestrator.cli.playbook import load

if TYPE_CHECKING:
    from orchestrator.imaging.preview import BuildStep


@app.command()
def build(
    playbook: PlaybookArgument,
    topology: TopologyOption = None,
    only_print: Annotated[
        bool, typer.Option("--print", help="Show the Dockerfiles and commands. Touches no host.")
    ] = False,
    fit: Annotated[bool, typer.Option(help="Run the canary on each node's GPUs.")] = True,
    sets: Sets = None,
    hosts: Hosts = "",
    accept_new: AcceptNew = False,
    wait: Wait = False,
    json: Json = False,
) -> None:
    """Build the images or environments, and put them and the model on every node."""
    from orchestrator.commands.build import build
    from orchestrator.hosts.pool import Pool
    from orchestrator.imaging.preview import preview
    from orchestrator.imaging.software import check
    from orchestrator.plan.cells import grouped

    cells = [cell for cell in load(playbook, topology, hosts, sets)[1] if not cell.skip_reason]
    groups = grouped(cells, lambda cell: cell.cluster_key)
    with progress() as reporter, Pool(accept_new) as pool:
        if only_print:
            steps = [step for group in groups for step in preview(group[0].topology, reporter)]
            show_json({"format": 1, "builds": steps}) if json else _show_steps(steps)
            return
        for group in groups:
            check(group[0].topology, reporter)
        results = [build(pool, group, fit, wait, reporter) for group in groups]
    show_json({"format": 1, "clusters": results}) if json else _show_built(results)
    raise typer.Exit(
        3 if any(fit["verdict"] == "does_not_fit" for one in results for fit in one["fit"].values()) else 0
    )


def _show_steps(steps: "list[BuildStep]") -> None:
    for step in steps:
        show(
            "".join(f"# {note}\n" for note in step["notes"]) + f"{shlex.join(step['command'])}\n\n{step['dockerfile']}"
        )
    if not steps:
        show("No image needs building.")


def _show_built(results: list[dict[str, Any]]) -> None:
    for one in results:
        what = one["image"] or ", ".join(dict.fromkeys(one["pythons"].values()))
        work = f" ({len(one['built'])} built, {one['bytes_moved']:,} bytes moved)" if one["image"] else ""
        show(f"{one['topology']}: {what} is on every node{work}")
        for node, fit in one["fit"].items():
            show("\n    ".join([f"  {node}: {fit['verdict'].replace('_', ' ')}", *fit["reasons"]]))


@app.command()
def prune(
    topology: Annotated[
        str | None,
        typer.Argument(
            metavar="TOPOLOGY", help="Its hosts. Default: this machine.", autocompletion=complete.topologies
        ),
    ] = None,
    older_than: Annotated[
        str, typer.Option(metavar="DURATION", help="Unused for this long, such as 30d, or 0.")
    ] = "14d",
    only_list: Annotated[bool, typer.Option("--list", help="Show what would go.")] = False,
    hosts: Hosts = "",
    accept_new: AcceptNew = False,
    json: Json = False,
) -> None:
    """Remove this account's own old images, environments and wheels. Never models, logs or anything in use."""
    from orchestrator.hosts.fanout import fan_out
    from orchestrator.hosts.pool import Pool
    from orchestrator.imaging.prune import prune
    from orchestrator.providers import provider_for
    from orchestrator.spec.topology import load_topology

    seconds = 0 if older_than.rstrip("smhd") == "0" else duration("--older-than", older_than)
    cluster = load_topology(topology or "local", split(hosts)).topology
    with Pool(accept_new) as pool:
        reached = provider_for(pool, cluster).build_hosts()
        results = fan_out(dict.fromkeys(reached.values.values()), lambda host: prune(host, seconds, not only_list))
    pruned, problems = [one for found in results.values.values() for one in found], reached.problems + results.problems
    for problem in problems:
        tell(problem)
    if json:
        show_json({"format": 1, "pruned": list(map(asdict, pruned)), "problems": problems})
    else:
        for one in pruned:
            action = f"kept ({one.kept_because})" if one.kept_because else "would remove" if only_list else "removed"
            show(f"{one.host}: {action} {one.name}, unused for {one.idle_days:g} days")
        if not pruned:
            show(f"Nothing of ours has been unused for {older_than}.")
    raise typer.Exit(3 if problems else 0)
