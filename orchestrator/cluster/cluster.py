"""A cluster that this controller holds: its nodes, their sites, and the lease that keeps them."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from orchestrator.errors import BedError, OrchestratorError, TakenAwayError
from orchestrator.hosts.fanout import Results, fan_out
from orchestrator.hosts.runtime import Fate
from orchestrator.node.protocol import Handover, Holder
from orchestrator.plan.sites import Site
from orchestrator.progress import Progress
from orchestrator.providers.node import Node, remove_nodes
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

    def keep_alive(self, node: Node) -> None:
        """Renew the node's lease while the controller is busy elsewhere, or waits for another node."""

        def renew() -> None:
            interval = min(self.holder["lease"] / 4, 15)
            while not self._released.wait(interval):
                if time.monotonic() - node.link.last_reply >= interval:
                    with suppress(OrchestratorError):
                        node.supervisor.poll()

        threading.Thread(target=renew, daemon=True).start()

    def fates(self, since: float) -> dict[str, Fate]:
        """Return what has ended whole nodes in the last `since` seconds."""
        return {name: fate for name, fate in self.attempt(lambda node: node.fate(since)).values.items() if fate}

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """If the block fails because a scheduler has taken nodes away, raise that instead of its symptom."""
        try:
            yield
        except BedError:
            if self.topology.allocated and (reason := taken_away(self.fates(0))):
                raise TakenAwayError(reason) from None
            raise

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
        unread = [node for node in self.nodes.values() if node.name in self.unread]
        kept = [node for node in unread if not everything and not (save_to and node.link.gone)]
        saved = self.nodes.values() if everything else [node for node in unread if node not in kept]
        self._released.set()
        return remove_nodes(self.nodes.values(), grace, lambda node: save_to if node in saved else None, kept).problems

    def close(self) -> None:
        self._released.set()
        for node in self.nodes.values():
            node.link.close()


def taken_away(fates: Mapping[str, Fate]) -> str:
    """Say what a scheduler has done, once for nodes that share a fate. It is empty if it has done nothing."""
    texts = {name: fate.text for name, fate in fates.items() if not fate.out_of_memory}
    return "; ".join(
        f"{', '.join(name for name in texts if texts[name] == text)}: {text}" for text in dict.fromkeys(texts.values())
    )
