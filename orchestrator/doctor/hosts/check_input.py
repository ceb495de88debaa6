"""What the host checks look at."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from orchestrator.doctor.places import Role, roles_of
from orchestrator.errors import InputError
from orchestrator.hosts.facts import Facts
from orchestrator.hosts.hardware import GpuState, Hardware
from orchestrator.plan.cells import Cell
from orchestrator.plan.network import choose_addresses
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.topology import Topology
from orchestrator.spec.yamlfile import Document


@dataclass(frozen=True)
class Variable:
    """A variable that the files set for a node."""

    node: str
    value: str
    place: str
    for_all: bool


@dataclass(frozen=True)
class CheckInput:
    topology: Topology
    document: Document
    facts: Mapping[str, Facts]
    """Of each node whose host answered."""
    playbook: Playbook | None = None
    cells: Sequence[Cell] = ()

    @cached_property
    def hardware(self) -> dict[str, Hardware]:
        return {name: facts.hardware for name, facts in self.facts.items() if facts.hardware}

    @cached_property
    def servers(self) -> list[Cell]:
        return list({cell.server_key: cell for cell in self.cells if not cell.skip_reason}.values())

    @cached_property
    def roles(self) -> list[Role]:
        return roles_of(self.playbook, self.servers)

    @cached_property
    def _addressing(self) -> tuple[dict[str, tuple[str, str]], list[str]]:
        if len(self.facts) < len(self.topology.nodes):
            return {}, []
        try:
            return choose_addresses(self.topology, self.facts), []
        except InputError as error:
            return {}, error.problems

    @property
    def addresses(self) -> dict[str, tuple[str, str]]:
        """Each node's address and interface. Empty unless every node has one."""
        return self._addressing[0]

    @property
    def address_problems(self) -> list[str]:
        return self._addressing[1]

    @property
    def spans_hosts(self) -> bool:
        return len(self.topology.neighbours(self.topology.head)) < len(self.topology.nodes)

    def gpus(self, node: str, share: slice = slice(None)) -> list[GpuState]:
        """Return the node's own GPUs, or a replica's share of them, as far as the host has them."""
        wanted = [str(index) for index in self.topology.gpu_indexes(node)]
        visible = None if self.topology.on_docker else self.facts[node].visible_gpus
        if visible and not isinstance(self.topology.nodes[node].gpus, tuple):
            wanted = [name.strip() for index, name in enumerate(visible.split(",")) if str(index) in wanted]
        return [gpu for gpu in self.hardware[node].gpus if {str(gpu.index), gpu.uuid} & {*wanted[share]}]

    def variable(self, name: str) -> Iterator[Variable]:
        """Yield every value that some node gets for it from the files. A role's value reaches only its nodes."""
        everywhere = list(self.topology.nodes)
        shared = [
            (role.cell.settings.env[name], role.place("env", name), role.nodes)
            for role in self.roles
            if name in role.cell.settings.env
        ]
        if name in self.topology.env:
            users = [role.nodes for role in self.roles if name not in role.cell.settings.env]
            for nodes in users if self.roles else [everywhere]:
                shared.append((self.topology.env[name], self.document.place("env", name), nodes))
        reached: dict[tuple[str, str], set[str]] = {}
        for value, place, nodes in shared:
            reached.setdefault((value, place), set()).update(nodes)
        for node in self.facts:
            if name in (own := self.topology.nodes[node].env):
                yield Variable(node, own[name], self.document.place("nodes", node, "env", name), False)
            else:
                for (value, place), where in reached.items():
                    if node in where:
                        yield Variable(node, value, place, len(where) == len(everywhere))
