"""What every provider does, and the data that it takes and gives."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from orchestrator.errors import OrchestratorError
from orchestrator.hosts.facts import Facts
from orchestrator.hosts.fanout import Results
from orchestrator.hosts.pool import Host
from orchestrator.imaging.software import Software
from orchestrator.node.protocol import Holder, NodeRecord
from orchestrator.plan.cells import Cell
from orchestrator.progress import Progress
from orchestrator.providers.node import Node
from orchestrator.spec.topology import Topology


@dataclass(frozen=True)
class Launch:
    """The nodes of one cluster, as they are wanted."""

    topology: Topology
    software: Software
    cells: Sequence[Cell]
    holder: Holder
    records: Mapping[str, NodeRecord]
    patience: float
    """How long a broken link to a node is tried again."""
    queue_limit: float
    """The seconds to wait for a scheduler."""
    given_up: Callable[[], str | None]
    """Why the caller no longer wants to wait for the nodes."""
    progress: Progress
    adopt: Callable[[Node], None]
    """This is given each node before anything of it exists. From then on the caller removes it."""
    keep_alive: Callable[[Node], None]
    """This is given each node whose supervisor answers, so that its lease lasts while others are slow."""


@dataclass(frozen=True)
class Placement:
    """Where a node that has started finds things."""

    claims: list[str]
    """The names of its GPUs among all who could take the same ones."""
    gpus: tuple[str, ...]
    home: str
    env: dict[str, str]


@dataclass(frozen=True, eq=False)
class View:
    """A way to look at the files that a node will see."""

    reach: Callable[[], Host]
    pythons: Callable[[Sequence[str]], list[list[str]]]
    """Given the folders to be read, it returns the commands that may run Python there, the best first."""
    mounts: list[list[str]] | None = None
    """Each mount's path in the node and on that host. Without a container, the paths are the same."""
    local: bool = False
    """Whether the node inherits this process's working folder and environment."""
    mounts_models: bool = True
    image: Callable[[], str] | None = None
    """What an image's name stands for now, where only a node can tell."""


@dataclass
class Found:
    nodes: list[Node] = field(default_factory=list)
    unreached: dict[str, OrchestratorError] = field(default_factory=dict)
    """The topology's nodes whose hosts gave no answer."""
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Inventory:
    """The GPUs of a scheduler's largest node, as far as it tells."""

    model: str
    per_node: int | None


class Provider(Protocol):
    """It serves one topology. The methods also take a part of it, or a cell's version of it."""

    needs_nodes_to_look: bool
    """Whether `views` has to start a node if it is given none."""

    def survey(self, fresh: bool = False) -> Results[str, Facts]:
        """Return the facts of each node's host. There are none where hosts are allocated."""

    def inventory(self) -> Inventory: ...

    def refusals(self, topology: Topology, cells: Sequence[Cell]) -> dict[str, OrchestratorError]:
        """Return, by place, why the nodes could not start. This starts nothing."""

    def install(self, topology: Topology, cells: Sequence[Cell], progress: Progress, build: bool = True) -> Software:
        """Provide the engine and the models before any GPU is held. Without `build`, raise NotBuiltError instead."""

    def views(
        self, topology: Topology, software: Software, nodes: Mapping[str, Node], progress: Progress
    ) -> AbstractContextManager[Mapping[str, View]]:
        """Yield each node's view. `nodes` are the running ones, if there are any."""

    def start(self, launch: Launch) -> dict[str, Placement]:
        """Start every node's supervisor, after queueing if need be."""

    def supply(self, nodes: Mapping[str, Node], software: Software, cells: Sequence[Cell], progress: Progress) -> None:
        """Give running nodes what `install` could not."""

    def find(
        self, topology: Topology, wanted: Callable[[NodeRecord], bool], holder: Holder | None = None, lost: bool = False
    ) -> Found:
        """Return the nodes of the topology's name. `lost` adds those of other names, and those without a folder."""

    def sweep(self, topology: Topology, ending: Sequence[Node], here: Callable[[NodeRecord], bool]) -> Found:
        """Delete what starts that were cut short have left, and return what `find` missed of these nodes' clusters.

        `here` tells whether a cluster was started from this machine.
        """

    def build_hosts(self) -> Results[str, Host]:
        """Return the hosts on which `install` keeps images and environments."""
