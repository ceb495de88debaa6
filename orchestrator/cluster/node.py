"""One node of a running cluster, as the controller holds it."""

import json
import secrets
import socket
import time
from contextlib import suppress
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
from orchestrator.hosts.supervisor import Supervisor
from orchestrator.node.protocol import Holder, NodeRecord

# An image's start-up scripts come first, and NVIDIA's wait until the driver has woken every GPU.
_START_TIMEOUT = 120


def new_holder(lease: float, origin: Origin, run: str | None = None) -> Holder:
    owner, since = f"{login_name()}@{socket.gethostname()}", time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
    return Holder(id=secrets.token_hex(4), lease=lease, owner=owner, since=since, origin=origin.as_json(), run=run)


def answer_in(output: str, prefix: str) -> dict[str, Any] | None:
    """Return the last whole line of JSON that one of the node's programs printed after `prefix`."""
    for line in reversed(output.splitlines()):
        if line.startswith(prefix):
            with suppress(ValueError):
                return dict(json.loads(line.removeprefix(prefix)))
    return None


class Node:
    def __init__(
        self, host: Host, path: str, record: NodeRecord, holder: Holder | None = None, patience: float = 0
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
        self.link = Link(self.name, self._attach, holder["id"] if holder else None, patience)
        self.supervisor = Supervisor(self.link)

    def _attach(self) -> Command:
        return self.runtime.open("attach", str(_START_TIMEOUT if self._starting else 0))

    def await_supervisor(self) -> None:
        """A container runs before its supervisor listens."""
        self._starting = True
        try:
            self.supervisor.hello(_START_TIMEOUT)
        finally:
            self._starting = False

    def __str__(self) -> str:
        return self.name

    def remove(self, grace: float, save_to: Path | None, keep_folder: bool = False) -> None:
        """End everything, verify it, and delete the folder. The folder stays if its logs are not safe elsewhere."""
        self.link.patience = 0
        with suppress(BedError):  # The supervisor may be dead or frozen. The runtime does not need it.
            self.supervisor.hello()
            self.supervisor.shutdown(grace)
        self.link.close()
        if left := self.runtime.remove(grace):
            raise BedError(
                f"{self.name}: still there after SIGKILL: {', '.join(left)}. Check the host, then run `down`."
            )
        if save_to and not self.lost:
            self.folder.save_logs(save_to / self.name)
        if not keep_folder:
            self.folder.delete()
