"""`down` removes the clusters that this person started from this topology, and names the others of its name."""

import time
from dataclasses import dataclass, field
from typing import Any

from orchestrator import interrupt
from orchestrator.cluster.find import FoundCluster, every_node, greet
from orchestrator.cluster.origin import Origin, origin_of, was_used
from orchestrator.commands.up import saved_logs_folder
from orchestrator.hosts.pool import Pool
from orchestrator.node.protocol import Holder
from orchestrator.plan.cells import cluster_description
from orchestrator.providers import provider_for
from orchestrator.providers.node import remove_nodes
from orchestrator.spec.topology import Topology

# A controller speaks at least every 15 s, and tries a broken link again at least every 2 s.
_SILENT_SECONDS = 45.0
_RECONNECT_SECONDS = 3.0


@dataclass
class Removal:
    removed: list[str] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    left: list[dict[str, Any]] = field(default_factory=list)
    """These clusters have the topology's name, and only `--force` ends them."""


def down(pool: Pool, topology: Topology, grace: float, force: bool = False) -> Removal:
    me, provider = origin_of(topology), provider_for(pool, topology)
    found = every_node(provider, topology)
    clusters = greet(found.nodes)
    reasons = {one.id: None if force else _reason_to_leave(one, me, topology) for one in clusters}
    ours, others = [one for one in clusters if not reasons[one.id]], [one for one in clusters if reasons[one.id]]
    problems = [f"{name} was not cleaned up. {error}" for name, error in found.unreached.items()] + found.problems

    with interrupt.shielded():
        ending = [node for one in ours for node in one.nodes.values()]
        swept = provider.sweep(topology, ending, lambda record: Origin.of(record).machine == me.machine)
        logs = {one.id: saved_logs_folder(topology.name, one.id) for one in ours}
        results = remove_nodes([*ending, *swept.nodes], grace, lambda node: logs[node.record["cluster"]])
    if not ours and any(one.live and _is_twin(one, me) for one in others):
        problems.append(f"{topology.name} is still up, and nothing was ended.")
    return Removal(
        removed=[node.name for node in results.values],
        logs=[str(folder) for folder in logs.values() if folder.exists()],
        problems=list(dict.fromkeys(problems + results.problems + swept.problems)),
        left=[one.as_json() | {"reason": f"{one.describe()}, {reasons[one.id]}"} for one in others],
    )


def _is_twin(found: FoundCluster, me: Origin) -> bool:
    """Tell whether someone else runs this very topology, which is then what the user most likely meant."""
    return not me.build and not me.is_same_person(found.origin) and me.is_same_topology(found.origin)


def _reason_to_leave(found: FoundCluster, me: Origin, topology: Topology) -> str | None:
    theirs = found.origin
    if not me.is_same_topology(theirs) or (me.is_beside(theirs) and was_used(me)):
        return "which is another topology of the same name"
    driver = _driver(found)
    if not me.is_same_person(theirs):
        return None if not driver and _is_abandoned(found) else "and so not by you"
    if driver and not _is_this_command(Origin.of(driver), me, found, topology):
        return f"and {driver['owner']} has been using it since {driver['since']} and is still connected"
    return None


def _driver(found: FoundCluster) -> Holder | None:
    """Return the controller that is using the cluster now. A lost machine's connection may stay open for hours."""
    for hello in found.hellos.values():
        if hello["attached"] and hello["silent_s"] < _SILENT_SECONDS:
            return hello["held_by"]
    return None


def _is_this_command(driver: Origin, me: Origin, found: FoundCluster, topology: Topology) -> bool:
    """A live run is ended only from where it was started, since a copy of its file may be another project's."""
    if not driver.file:
        started, wanted = found.record["description"], cluster_description(topology)
        alike = all(started.get(key) == wanted[key] for key in ("nodes", "env", "gpus", "runtime"))
        return alike and me.is_same_person(driver) and driver.machine == me.machine
    if driver.build or me.build:
        return me.is_same_build(driver)
    return (driver.person, driver.machine, driver.file) == (me.person, me.machine, me.file)


def _is_abandoned(found: FoundCluster) -> bool:
    """A run that has lost its controller is nobody's, and would end itself with its lease."""
    if not found.hellos or found.silent or any(hello["kept"] for hello in found.hellos.values()):
        return False
    time.sleep(_RECONNECT_SECONDS)
    (again,) = greet(found.nodes.values())
    return not (again.silent or _driver(again) or any(hello["kept"] for hello in again.hellos.values()))
