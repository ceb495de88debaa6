"""One node of a running cluster, as the controller holds it."""

import secrets
import socket
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.cluster.origin import Origin, login_name
from orchestrator.errors import BedError
from orchestrator.hosts.folder import NodeFolder
from orchestrator.hosts.link import Link
from orchestrator.hosts.pool import Host
from orchestrator.hosts.process import ProcessRuntime
from orchestrator.hosts.runtime import Runtime
from orchestrator.hosts.shell import Command


def whoami() -> str:
    return f"{login_name()}@{socket.gethostname()}"


@dataclass(frozen=True)
class Holder:
    """The controller that is using a node. If it stays silent for `lease` seconds, the node frees itself."""

    lease: float
    origin: Origin
    run: str | None = None
    """A resumed run takes its nodes back without waiting for the lease."""
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    owner: str = field(default_factory=whoami)
    since: str = field(default_factory=lambda: time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()))

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


class Node:
    def __init__(
        self, host: Host, path: str, record: dict[str, Any], holder: Holder | None = None, patience: float = 0
    ) -> None:
        self.name: str = record["node"]
        self.host = host
        self.record = record
        self.folder = NodeFolder(host.shell, path, record)
        self.runtime: Runtime
        if record["runtime"] == "docker":
            from orchestrator.hosts.container import ContainerRuntime

            self.runtime = ContainerRuntime(self.folder, host.docker)
        else:
            self.runtime = ProcessRuntime(self.folder)
        self.lost = False
        """Whether it runs although its folder, and so the way to its supervisor, is gone."""
        self._starting = False
        self.link = Link(self.name, self._attach, holder.id if holder else None, patience)

    def _attach(self) -> Command:
        return self.runtime.open("attach", "15" if self._starting else "0")

    def await_supervisor(self) -> None:
        """A container runs before its supervisor listens."""
        self._starting = True
        try:
            self.link.call("hello")
        finally:
            self._starting = False

    def __str__(self) -> str:
        return self.name

    def remove(self, grace: float, save_to: Path | None, keep_folder: bool = False) -> None:
        """End everything, verify it, and delete the folder. The folder stays if its logs are not safe elsewhere."""
        self.link.patience = 0
        with suppress(BedError):  # The supervisor may be dead or frozen. The runtime does not need it.
            self.link.call("hello")
            self.link.call("shutdown", takes=2 * grace + 45, grace=grace)
        self.link.close()
        if left := self.runtime.remove(grace):
            raise BedError(
                f"{self.name}: still there after SIGKILL: {', '.join(left)}. Check the host, then run `down`."
            )
        if save_to and not self.lost:
            self.folder.save_logs(save_to / self.name)
        if not keep_folder:
            self.folder.delete()
