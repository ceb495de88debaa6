"""What a runtime does for a node: run the node program, tell why the node has ended, and remove it all."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import BedError
from orchestrator.hosts.folder import NodeFolder
from orchestrator.hosts.pool import Host
from orchestrator.hosts.shell import Command, Sink
from orchestrator.hosts.supervisor import Supervisor
from orchestrator.node.wire import NO_SUPERVISOR

# The node program needs no site packages, and must not be steered by the engine's PYTHON variables.
ISOLATED = ("-I", "-S")
# These are the same in every kind of container.
NODE_FOLDER = "/orchestrator/node"
HOME = "/orchestrator/home"
MODELS = "/orchestrator/models"
NOT_RUNNING = "the node's supervisor is not running"


@dataclass(frozen=True)
class Fate:
    """The end of a whole node, which neither we nor its supervisor chose."""

    text: str
    out_of_memory: bool = False
    """This is the engine's doing. Any other end is the scheduler's, or the host's."""


class Runtime(ABC):
    waiting: str | None = None
    """Why the node was in a scheduler's queue when it was found."""

    def __init__(self, folder: NodeFolder) -> None:
        self.folder = folder
        self.python: str = folder.record["python"]

    @abstractmethod
    def reach_host(self, supervisor: Supervisor) -> Host:
        """Return the machine that the node runs on."""

    @property
    @abstractmethod
    def inside(self) -> str:
        """The node's folder as its processes see it."""

    @abstractmethod
    def execute(self, argv: list[str], on_stderr: Sink | None = None) -> Command:
        """Run a command in the node."""

    @abstractmethod
    def remove(self, grace: float) -> list[str]:
        """End all of the node, with or without its supervisor. Returns what is verifiably still there."""

    def stop(self, supervisor: Supervisor, grace: float, save_to: Path | None) -> None:
        """Let the jobs end in order, before `remove`. A runtime whose logs go with the node saves them now."""
        with suppress(BedError):  # The supervisor may be dead or frozen. `remove` does not need it.
            supervisor.hello()
            supervisor.shutdown(grace)

    def save_logs(self, destination: Path) -> None:
        self.folder.save_logs(destination)

    def discard(self, save_to: Path | None, keep_folder: bool) -> None:
        """Save the logs and delete the folder, after `remove`."""
        if save_to:
            self.save_logs(save_to)
        if not keep_folder:
            self.folder.delete()

    def why_gone(self, status: int | None, errors: str) -> str | None:
        """Given how a line to the supervisor ended, say why no other will reach it, or return None if one may."""
        if status in (None, 0, 137, 143):
            return None
        return NOT_RUNNING + ("" if status == NO_SUPERVISOR else f" ({errors.splitlines()[-1] if errors else status})")

    def fate(self, since: float, gone: bool) -> Fate | None:
        """Return what has ended the node in the last `since` seconds. `gone` tells that its supervisor is."""
        return None

    def time_left(self) -> float | None:
        """Return the seconds until a time limit ends the node."""
        return None

    def program(self, *args: str, site_packages: bool = False, write_bytecode: bool = True) -> list[str]:
        """The node program's argv inside the node."""
        options = [*(() if site_packages else ISOLATED), *(() if write_bytecode else ["-B"])]
        return [self.python, *options, f"{self.inside}/node", *args]

    def attach(self, patience: int) -> Command:
        """Open a line to the supervisor, which has this many seconds to appear."""
        return self.open("attach", str(patience))

    def open(self, *args: str, on_stderr: Sink | None = None) -> Command:
        """Run the node program from outside. In a container that is root, which must write no bytecode."""
        return self.execute(self.program(*args, write_bytecode=False), on_stderr)


class HostRuntime(Runtime):
    """A runtime on a host that the topology names."""

    def __init__(self, host: Host, folder: NodeFolder) -> None:
        super().__init__(folder)
        self.host = host

    def reach_host(self, supervisor: Supervisor) -> Host:
        return self.host
