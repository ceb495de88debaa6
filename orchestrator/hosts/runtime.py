"""What a runtime does for a node: start its supervisor, run the node program, and remove it all."""

from abc import ABC, abstractmethod

from orchestrator.hosts.folder import NodeFolder
from orchestrator.hosts.shell import Command, Sink

# The node program needs no site packages, and must not be steered by the engine's PYTHON variables.
ISOLATED = ("-I", "-S")


class Runtime(ABC):
    def __init__(self, folder: NodeFolder) -> None:
        self.folder = folder
        self.python: str = folder.record["python"]

    @property
    @abstractmethod
    def inside(self) -> str:
        """The node's folder as its processes see it."""

    @abstractmethod
    def host_argv(self, argv: list[str]) -> list[str]:
        """What to run on the host so that `argv` runs in the node."""

    @abstractmethod
    def remove(self, grace: float) -> list[str]:
        """End all of the node, with or without its supervisor. Returns what is verifiably still there."""

    def was_oom_killed(self, since: float) -> bool:
        """Whether the kernel ended the whole node for its memory, in the last `since` seconds."""
        return False

    def program(self, *args: str, site_packages: bool = False, write_bytecode: bool = True) -> list[str]:
        """The node program's argv inside the node."""
        options = [*(() if site_packages else ISOLATED), *(() if write_bytecode else ["-B"])]
        return [self.python, *options, f"{self.inside}/node", *args]

    def open(self, *args: str, on_stderr: Sink | None = None) -> Command:
        """Run the node program from outside. In a container that is root, which must write no bytecode."""
        return self.folder.shell.open(self.host_argv(self.program(*args, write_bytecode=False)), on_stderr)
