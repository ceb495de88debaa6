"""One node of a running cluster, as the controller holds it."""

from collections.abc import Callable, Container, Iterable
from pathlib import Path

from orchestrator.errors import BedError
from orchestrator.hosts.fanout import Results, fan_out
from orchestrator.hosts.link import Link
from orchestrator.hosts.pool import Host
from orchestrator.hosts.runtime import Fate, Runtime
from orchestrator.hosts.shell import Command
from orchestrator.hosts.supervisor import Supervisor
from orchestrator.node.protocol import Hello, Holder

# An image's start-up scripts come first, and NVIDIA's wait until the driver has woken every GPU.
_START_TIMEOUT = 120


class Node:
    def __init__(self, runtime: Runtime, holder: Holder | None = None, patience: float = 0) -> None:
        self.runtime = runtime
        self.folder = runtime.folder
        self.record = runtime.folder.record
        self.name: str = self.record["node"]
        self.lost = False
        """Whether it runs although its folder, and so the way to its supervisor, is gone."""
        self._start_timeout = 0
        self._host: Host | None = None
        self.link = Link(self.name, self._attach, runtime.why_gone, holder["id"] if holder else None, patience)
        self.supervisor = Supervisor(self.link)

    @property
    def host(self) -> Host:
        self._host = self._host or self.runtime.reach_host(self.supervisor)
        return self._host

    def _attach(self) -> Command:
        return self.runtime.attach(self._start_timeout)

    def await_supervisor(self, timeout: int = _START_TIMEOUT) -> Hello:
        """A container or a job runs before its supervisor listens."""
        self._start_timeout = timeout
        try:
            return self.supervisor.hello(timeout)
        finally:
            self._start_timeout = 0

    def fate(self, since: float) -> Fate | None:
        return self.runtime.fate(since, self.link.gone)

    def __str__(self) -> str:
        return self.name


def remove_nodes(
    nodes: Iterable[Node], grace: float, save_to: Callable[[Node], Path | None], keep: Container[Node] = ()
) -> Results[Node, None]:
    """End everything, verify it, and delete the folders. A folder stays if its logs are not safe elsewhere.

    All nodes stop before any is removed, since a scheduler removes them together.
    """

    def logs_of(node: Node) -> Path | None:
        return folder / node.name if not node.lost and (folder := save_to(node)) else None

    def stop(node: Node) -> None:
        node.link.patience = 0
        try:
            node.runtime.stop(node.supervisor, grace, logs_of(node))
        finally:
            node.link.close()

    def remove(node: Node) -> None:
        if left := node.runtime.remove(grace):
            raise BedError(f"{node}: still there after SIGKILL: {', '.join(left)}. Check the host, then run `down`.")
        node.runtime.discard(logs_of(node), node in keep)
        if node in stopped.errors:
            raise stopped.errors[node]

    stopped = fan_out(nodes := list(nodes), stop)
    return fan_out(nodes, remove)
