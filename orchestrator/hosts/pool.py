"""The hosts of a command: one login for each, however many nodes and clusters use it."""

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from orchestrator import paths
from orchestrator.hosts.facts import Facts, gather
from orchestrator.hosts.fanout import Results, fan_out
from orchestrator.hosts.local import LocalShell
from orchestrator.hosts.shell import Shell
from orchestrator.spec.topology import SshOptions, Topology

# paramiko and the Docker SDK take a third of a second to import, so each is loaded only where it is used.
if TYPE_CHECKING:
    from orchestrator.hosts.docker_api import DockerClient
    from orchestrator.hosts.ssh.clients import Clients


@dataclass(frozen=True, eq=False)
class Host:
    shell: Shell
    facts: Facts
    pool: "Pool"

    @property
    def local(self) -> bool:
        return isinstance(self.shell, LocalShell)

    @property
    def docker(self) -> "DockerClient":
        return self.pool.engine(self.shell)

    def __str__(self) -> str:
        return self.shell.name


class Pool:
    def __init__(self, accept_new_host_keys: bool = False) -> None:
        self.local = LocalShell()
        self._accept_new = accept_new_host_keys
        self._ssh: Clients | None = None
        self._shells: dict[tuple[str, SshOptions], Shell] = {}
        self._engines: dict[Shell, DockerClient] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for engine in self._engines.values():
            engine.close()
        if self._ssh:
            self._ssh.close()
        self.local.close()

    def shell(self, destination: str | None, options: SshOptions) -> Shell:
        if destination is None:
            return self.local
        with self._lock:
            from orchestrator.hosts.ssh.clients import Clients

            ssh = self._ssh = self._ssh or Clients()
        if (destination, options) not in self._shells:
            asked = options.model_copy(update={"accept_new_host_keys": True}) if self._accept_new else options
            self._shells.setdefault((destination, options), ssh.shell(destination, asked))
        return self._shells[destination, options]

    def engine(self, shell: Shell) -> "DockerClient":
        with self._lock:
            from orchestrator.hosts.docker_api import DockerClient

            if shell not in self._engines:
                self._engines[shell] = DockerClient(shell)
            return self._engines[shell]

    def host(self, destination: str | None, topology: Topology, hardware: bool = False) -> Host:
        """A host with fresh facts."""
        shell = self.shell(destination, topology.ssh)
        return Host(shell, gather(shell, topology.name, "" if destination else str(paths.home()), hardware), self)

    def reach(self, topology: Topology, hardware: bool = False) -> Results[str, Host]:
        """Each node's host, or the reason why it cannot be reached."""
        visited = fan_out(
            dict.fromkeys(node.ssh for node in topology.nodes.values()), lambda ssh: self.host(ssh, topology, hardware)
        )
        return Results(
            {name: visited.values[node.ssh] for name, node in topology.nodes.items() if node.ssh in visited.values},
            {name: visited.errors[node.ssh] for name, node in topology.nodes.items() if node.ssh in visited.errors},
        )
