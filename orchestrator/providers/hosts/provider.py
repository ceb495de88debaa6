"""The provider of hosts that the topology names. The hosts hold all that is known of its clusters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import cast

from orchestrator import interrupt
from orchestrator.errors import OrchestratorError
from orchestrator.hosts.facts import Facts
from orchestrator.hosts.fanout import Results, fan_out
from orchestrator.hosts.folder import NodeFolder, delete_stub
from orchestrator.hosts.pool import Host, Pool
from orchestrator.hosts.process import ProcessRuntime
from orchestrator.imaging.software import Software, locate, provide
from orchestrator.node.protocol import Holder, NodeRecord
from orchestrator.plan.cells import Cell
from orchestrator.plan.network import choose_addresses
from orchestrator.progress import Progress
from orchestrator.providers.base import Found, Inventory, Launch, Placement, View
from orchestrator.providers.hosts import lost as lost_nodes
from orchestrator.providers.hosts.place import place
from orchestrator.providers.mounts import seen_mounts
from orchestrator.providers.node import Node
from orchestrator.spec.topology import Topology

_IN_A_CONTAINER = """image=$1 sources=$2 IFS='
'
shift 2
set -f -- --entrypoint=python3 "$image" "$@"
for source in $sources; do [ ! -e "$source" ] || set -- --volume "$source:$source:ro" "$@"; done
exec docker run --rm --interactive --network=none --user="$(id -u)" "$@"
"""


class HostsProvider:
    needs_nodes_to_look = False

    def __init__(self, pool: Pool, topology: Topology, hardware: bool) -> None:
        self._pool, self._topology, self._hardware = pool, topology, hardware

    @cached_property
    def _reached(self) -> Results[str, Host]:
        return self._pool.reach(self._topology, self._hardware)

    def _hosts(self, topology: Topology) -> dict[str, Host]:
        return {name: self._reached.unwrap()[name] for name in topology.nodes}

    def survey(self, fresh: bool = False) -> Results[str, Facts]:
        reached = self._pool.reach(self._topology, self._hardware) if fresh else self._reached
        return Results({name: host.facts for name, host in reached.values.items()}, reached.errors)

    def inventory(self) -> Inventory:
        return Inventory("", None)

    def refusals(self, topology: Topology, cells: Sequence[Cell]) -> dict[str, OrchestratorError]:
        if not topology.isolated:
            return {}
        from orchestrator.providers.hosts.mounts import check_mounts  # It loads the Docker SDK.

        def ask(name: str) -> None:
            with hosts[name].docker.api("answer") as api:
                api.ping()
            check_mounts(name, hosts[name], topology, cells)

        hosts = self._reached.values
        installed = [name for name, host in hosts.items() if host.facts.hardware and host.facts.hardware.docker]
        return fan_out(installed, ask).errors

    def install(self, topology: Topology, cells: Sequence[Cell], progress: Progress, build: bool = True) -> Software:
        hosts = self._hosts(topology)
        if not build:
            return locate(topology, hosts, cells, progress)
        if topology.isolated:
            from orchestrator.providers.hosts.mounts import check_mounts

            fan_out(hosts, lambda name: check_mounts(name, hosts[name], topology, cells)).unwrap()
        return provide(topology, hosts, cells, progress)

    @contextmanager
    def views(
        self, topology: Topology, software: Software, nodes: Mapping[str, Node], progress: Progress
    ) -> Iterator[Mapping[str, View]]:
        def view(name: str, host: Host) -> View:
            def pythons(sources: Sequence[str]) -> list[list[str]]:
                """A Docker host needs no Python of its own, so the image's is the second choice."""
                if not software.image:
                    return [[software.pythons[name]]]
                contained = ["sh", "-c", _IN_A_CONTAINER, "sh", software.image, "\n".join(sources)]
                return [*([[host.facts.python]] if host.facts.python else []), contained]

            return View(lambda: host, pythons, seen_mounts(topology, name, host.facts), host.local)

        yield {name: view(name, host) for name, host in self._hosts(topology).items()}

    def start(self, launch: Launch) -> dict[str, Placement]:
        topology, hosts, nodes = launch.topology, self._hosts(launch.topology), {}
        choose_addresses(topology, {name: host.facts for name, host in hosts.items()})  # It refuses bad input.
        with interrupt.shielded():  # Otherwise a node could come up after clean-up has passed it.
            for name, host in hosts.items():
                record = launch.records[name] | _own_keys(topology, hosts, name, launch.holder["id"])
                path = f"{host.facts.clusters_folder(topology.name)}/{launch.holder['id']}.{name}"
                nodes[name] = _node(host, path, record, launch.holder, launch.patience)
                launch.adopt(nodes[name])
            launch.progress.status(f"starting {len(nodes)} nodes")
            return fan_out(nodes, lambda name: place(nodes[name], launch)).unwrap()

    def supply(self, nodes: Mapping[str, Node], software: Software, cells: Sequence[Cell], progress: Progress) -> None:
        """The hosts have had everything since `install`."""

    def find(
        self, topology: Topology, wanted: Callable[[NodeRecord], bool], holder: Holder | None = None, lost: bool = False
    ) -> Found:
        reached = self._reached
        hosts = list(dict.fromkeys(host for name, host in reached.values.items() if name in topology.nodes))
        surveys = fan_out(hosts if lost else (), lambda host: lost_nodes.survey(host, topology))
        nodes: dict[tuple[str, str], Node] = {}  # Two names for one host yield its nodes once.
        for host in hosts:
            records, labels = surveys.values.get(host, ({}, {}))
            for path, record in (records | labels | cast(dict[str, NodeRecord], host.facts.records)).items():
                if wanted(record):
                    nodes.setdefault((host.facts.hostname, path), _node(host, path, record, holder)).lost = (
                        path in labels
                    )
        return Found(list(nodes.values()), reached.errors, surveys.problems)

    def sweep(self, topology: Topology, ending: Sequence[Node], here: Callable[[NodeRecord], bool]) -> Found:
        def delete_stubs(host: Host) -> None:
            """Nothing is started from a folder before its record is whole, but a running node may lose its record."""
            if host.facts.stubs:
                for path in set(host.facts.stubs) - set(lost_nodes.survey(host, topology)[1]):
                    delete_stub(host.shell, path)

        found = Found(problems=fan_out(dict.fromkeys(self._reached.values.values()), delete_stubs).problems)
        known = {(node.record["cluster"], node.name) for node in ending}
        for record in {node.record["cluster"]: node.record for node in ending}.values():
            dropped = {
                destination: name
                for name, destination in record.get("destinations", {}).items()
                if (record["cluster"], name) not in known and (destination or here(record))
                if destination not in {node.ssh for node in topology.nodes.values()}
            }
            self._add_dropped(found, topology.model_copy(update={"name": record["topology"]}), record, dropped)
        return found

    def _add_dropped(self, found: Found, named: Topology, of: NodeRecord, dropped: Mapping[str | None, str]) -> None:
        """Add a cluster's nodes on hosts that were since taken out of the file."""
        visited = fan_out(dropped, lambda destination: self._pool.host(destination, named))
        found.problems += [f"{dropped[at]} was not cleaned up. {error}" for at, error in visited.errors.items()]
        for host in visited.values.values():
            for path, record in host.facts.records.items():
                if record["cluster"] == of["cluster"]:
                    found.nodes.append(_node(host, path, cast(NodeRecord, record)))

    def build_hosts(self) -> Results[str, Host]:
        return self._reached


def _node(host: Host, path: str, record: NodeRecord, holder: Holder | None = None, patience: float = 0) -> Node:
    folder = NodeFolder(host.shell, path, record)
    if record["runtime"] != "docker":
        return Node(ProcessRuntime(host, folder), holder, patience)
    from orchestrator.hosts.container import ContainerRuntime

    return Node(ContainerRuntime(host, folder), holder, patience)


def _own_keys(topology: Topology, hosts: Mapping[str, Host], name: str, cluster: str) -> NodeRecord:
    """Older Ray gives a worker the head's folder whatever it is told, so only nodes that share a /tmp differ in it."""
    beside = [other for other, host in hosts.items() if host.facts.hostname == hosts[name].facts.hostname]
    return {
        "destinations": {name: node.ssh for name, node in topology.nodes.items()},
        "ray_temp": f"/tmp/orchestrator-{cluster}-{0 if topology.isolated else beside.index(name)}",
        "own_pids": topology.isolated,
    }
