"""A cluster that this controller holds: its nodes, their sites, and the lease that keeps them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from orchestrator.cluster.node import Node
from orchestrator.errors import OrchestratorError
from orchestrator.hosts.fanout import Results, fan_out
from orchestrator.node.protocol import Handover, Holder
from orchestrator.plan.sites import Site
from orchestrator.progress import Progress
from orchestrator.spec.topology import Topology

V = TypeVar("V")


class Cluster:
    def __init__(self, topology: Topology, holder: Holder, progress: Progress) -> None:
        self.topology = topology
        self.holder = holder
        self.id = holder["id"]
        self.progress = progress
        self.nodes: dict[str, Node] = {}
        self.sites: dict[str, Site] = {}
        self.handover: Handover = {}
        """What `up` left for the next controller. It is empty for a cluster that we started."""
        self.leased = False
        self.left_up = False
        self.unread: set[str] = set()
        """The nodes that still hold evidence which we could not copy."""
        self._serial = 0
        self._released = threading.Event()

    @property
    def head(self) -> Node:
        return self.nodes[self.topology.head]

    def attempt(self, work: Callable[[Node], V]) -> Results[str, V]:
        return fan_out(self.nodes, lambda name: work(self.nodes[name]))

    def each(self, work: Callable[[Node], V]) -> dict[str, V]:
        return self.attempt(work).unwrap()

    def new_name(self, kind: str) -> str:
        """Return a name for a log or a folder that no earlier job on these nodes has used."""
        self._serial += 1
        return f"{kind}-{self.id}-{self._serial}"

    def reserve_ports(self, node: Node, preferred: dict[str, tuple[int, int]], fixed: list[int]) -> None:
        self.sites[node.name] = replace(self.sites[node.name], ports=node.supervisor.reserve_ports(preferred, fixed))

    def renew_leases(self) -> None:
        """Renew each node's lease while the controller is busy elsewhere, or waits for another node."""

        def renew(node: Node) -> None:
            interval = min(self.holder["lease"] / 4, 15)
            while not self._released.wait(interval):
                if time.monotonic() - node.link.last_reply >= interval:
                    with suppress(OrchestratorError):
                        node.supervisor.poll()

        for node in self.nodes.values():
            threading.Thread(target=renew, args=(node,), daemon=True).start()

    def leave_up(self, handover: Handover) -> None:
        """Leave the cluster running, with no lease."""
        self.each(lambda node: node.supervisor.release(handover))
        self.left_up = True

    def remove(self, grace: float, save_to: Path | None, everything: bool) -> list[str]:
        """Visit every node, and return the problems.

        The logs of the unread nodes, or with `everything` of all, go to `save_to` first. An unread node keeps its
        folder for `down` if there is no such place, or if its supervisor lives, since it then has more than could be
        copied in time.
        """

        def remove(node: Node) -> None:
            unread = node.name in self.unread
            keep = unread and not everything and not (save_to and node.link.gone)
            node.remove(grace, save_to if not keep and (everything or unread) else None, keep)

        self._released.set()
        return self.attempt(remove).problems

    def close(self) -> None:
        self._released.set()
        for node in self.nodes.values():
            node.link.close()
