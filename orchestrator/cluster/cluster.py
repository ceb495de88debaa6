"""A cluster that this controller holds: its nodes, their sites, and the lease that keeps them."""

import threading
import time
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from orchestrator import interrupt
from orchestrator.cluster.node import Holder, Node
from orchestrator.errors import BedError, OrchestratorError
from orchestrator.hosts.fanout import Results, fan_out
from orchestrator.plan.sites import Site
from orchestrator.progress import Progress
from orchestrator.spec.topology import Topology

V = TypeVar("V")


class Cluster:
    def __init__(self, topology: Topology, holder: Holder, progress: Progress) -> None:
        self.topology = topology
        self.holder = holder
        self.progress = progress
        self.nodes: dict[str, Node] = {}
        self.sites: dict[str, Site] = {}
        self.memo: dict[str, Any] = {}
        """What `up` left for the next controller. Empty for a cluster that we started."""
        self._serial = 0
        self._let_go = threading.Event()

    @property
    def head(self) -> Node:
        return self.nodes[self.topology.head]

    def add(self, node: Node) -> None:
        self.nodes[node.name] = node

    def attempt(self, work: Callable[[Node], V]) -> Results[str, V]:
        return fan_out(self.nodes, lambda name: work(self.nodes[name]))

    def each(self, work: Callable[[Node], V]) -> dict[str, V]:
        return self.attempt(work).unwrap()

    def new_name(self, kind: str) -> str:
        """A name for a log or a folder that no earlier job on these nodes has used."""
        self._serial += 1
        return f"{kind}-{self.holder.id}-{self._serial}"

    def reserve_ports(self, node: Node, preferred: dict[str, int], fixed: list[int]) -> None:
        reply = node.link.call("ports", preferred=preferred, fixed=fixed)
        if reply["busy"]:
            raise BedError(
                f"{node.name}: port {reply['busy'][0]} is in use by something else. "
                "Free it, or remove `port` from `serve` to get a free one."
            )
        self.sites[node.name] = replace(self.sites[node.name], ports=reply["ports"])

    def keep_leases(self) -> None:
        """Renew each node's lease while the controller is busy elsewhere, or waits for another node."""

        def renew(node: Node) -> None:
            interval = min(self.holder.lease / 4, 15)
            while not self._let_go.wait(interval):
                if time.monotonic() - node.link.last_reply >= interval:
                    with suppress(OrchestratorError):
                        node.link.call("poll")

        for node in self.nodes.values():
            threading.Thread(target=renew, args=(node,), daemon=True).start()

    def release(self, memo: dict[str, Any]) -> None:
        """Leave the cluster up, with no lease."""
        self.each(lambda node: node.link.call("release", memo=memo))
        self._let_go.set()

    def remove(self, grace: float, save_to: Path | None = None, unread: Container[str] | None = None) -> list[str]:
        """Visit every node, and return the problems.

        The logs of the nodes in `unread`, or of all, go to `save_to` first. An unread node keeps its folder for `down`
        if there is no such place, or if its supervisor lives, since it then has more than could be copied in time.
        """

        def remove(node: Node) -> None:
            keep = unread is not None and node.name in unread and not (save_to and node.link.gone)
            save = not keep and (unread is None or node.name in unread)
            node.remove(grace, save_to if save else None, keep)

        with interrupt.shielded():
            self._let_go.set()
            return self.attempt(remove).problems
