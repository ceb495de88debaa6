"""One server across a cluster's nodes."""

import os
from dataclasses import dataclass
from typing import Any

from orchestrator import secrets
from orchestrator.cluster import ray
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.node import Node
from orchestrator.errors import BedError, InputError
from orchestrator.plan.cells import Cell
from orchestrator.plan.commands import NodePlan, endpoint, flag_secrets, plan_server
from orchestrator.plan.sites import preferred_ports
from orchestrator.spec.topology import Topology


@dataclass(frozen=True)
class Server:
    key: str
    log: str
    host: str
    """Where the head reaches it."""
    port: int
    model: str | None
    nodes: tuple[str, ...]
    """The nodes that run a command of their own."""


def secret_env(topology: Topology, cell: Cell | None = None) -> dict[str, str]:
    """The secrets that the engine gets: HF_TOKEN and `secrets` from our environment, and those in the files."""
    wanted = cell.settings.secrets if cell else ()
    if missing := [name for name in wanted if name not in os.environ]:
        raise InputError(f"secrets: {name} is not set in this shell. Export it, or remove it." for name in missing)
    passed = wanted if topology.guarded else ("HF_TOKEN", *wanted)
    found = {name: os.environ[name] for name in passed if name in os.environ}
    written = topology.env | (cell.settings.env if cell else {})
    found |= {name: value for name, value in written.items() if secrets.is_secret(name)}
    return found | (flag_secrets(cell) if cell else {})


def secret_values(cell: Cell) -> set[str]:
    """Return all that must stay out of a run's folder and its logs, wherever in the cell's settings it stands."""
    topology = cell.topology
    written = [topology.env, *(node.env for node in topology.nodes.values()), cell.values | {"checks": []}]
    passed = (
        value
        for name, value in secret_env(topology, cell).items()
        if name in cell.settings.secrets or secrets.holds_secret(name, value)
    )
    return {*passed, *secrets.secrets_in(written)}


def start_server(cluster: Cluster, cell: Cell) -> tuple[Server, list[NodePlan]]:
    """Launch on every node, without waiting for it to answer."""
    settings, topology = cell.settings, cell.topology

    def reserve(node: Node) -> None:
        ports = {
            name: port for name, port in preferred_ports(topology, node.name).items() if not name.startswith("ray")
        }
        listens = node is cluster.head or settings.engine == "custom"
        fixed = [int(settings.serve["port"])] if listens and settings.serve.get("port") else []
        cluster.reserve_ports(node, ports, fixed)

    cluster.each(reserve)
    plans = plan_server(cell, cluster.sites)
    ray.configure(cluster, plans, secret_env(topology, cell), secret_values(cell))
    host, port = endpoint(cell, cluster.sites[topology.head])
    served = settings.serve.get("served-model-name")
    served = served[0] if isinstance(served, list) and served else served
    commands = {plan.name: plan.serve for plan in plans if plan.serve}
    server = Server(
        key=cell.server_key,
        log=f"jobs/{cluster.new_name('serve')}.log",
        host="127.0.0.1" if host in ("0.0.0.0", "::") else host,
        port=port,
        model=str(served) if served else settings.model,
        nodes=tuple(commands),
    )

    def launch(node: Node) -> None:
        if argv := commands.get(node.name):
            health = [server.host, server.port] if node is cluster.head else None
            note = {"log": server.log, "argv": argv}
            node.link.call("start", name="serve", argv=argv, log=server.log, note=note, health=health)

    cluster.each(launch)
    return server, plans


def stop_server(cluster: Cluster, grace: float, with_ray: bool) -> None:
    """After a failure Ray goes too, since its workers belong to the server and may be stuck."""

    def stop_on(node: Node) -> None:
        names = ["bench", "serve", *(["ray"] if with_ray else [])]
        if left := node.link.call("stop", takes=2 * grace + 45, names=names, grace=grace)["left"]:
            raise BedError(f"{node.name}: still there after SIGKILL: {', '.join(left)}. Check the host.")

    cluster.each(stop_on)


def get(cluster: Cluster, server: Server, path: str, limit: float = 5) -> dict[str, Any]:
    """`status` and `data` of a request made on the head."""
    return cluster.head.link.call("get", takes=limit, host=server.host, port=server.port, path=path, limit=limit)
