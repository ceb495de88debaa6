"""How a parallel layout lands on a topology's nodes."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.spec.topology import Parallelism, Topology


@dataclass(frozen=True)
class Layout:
    nodes: int
    """How many nodes take part, counted from the head."""
    ranks_per_node: int


class NoFitError(ValueError):
    """The layout cannot run on the topology. `key` is the size to blame."""

    def __init__(self, key: str, text: str) -> None:
        super().__init__(text)
        self.key = key
        self.role: str | None = None


def fit(topology: Topology, sizes: Parallelism, pcp: int = 1, local: int | None = None) -> Layout:
    """The fewest nodes that hold the ranks evenly. Without GPUs, ranks spread over as many nodes as can take them.

    `local` is the number of data-parallel replicas on each node, where the playbook asks for one.
    """
    room = [len(topology.gpu_indexes(name)) for name in topology.nodes]
    return _fit(topology, sizes, pcp, local, room)


def _fit(topology: Topology, sizes: Parallelism, pcp: int, local: int | None, room: list[int]) -> Layout:
    """`room` has the free GPUs of each node, in the order in which the nodes would be taken."""
    replica = sizes.tp * sizes.pp * pcp
    world = replica * sizes.dp
    named = {key: size for key, size in (("tp", sizes.tp), ("pp", sizes.pp), ("dp", sizes.dp)) if size > 1} or {"tp": 1}
    layout, blamed = " × ".join(f"{key} {size}" for key, size in named.items()), max(named, key=named.__getitem__)
    if pcp == 1 and sizes.tp % sizes.dcp:
        raise NoFitError("dcp", f"dcp {sizes.dcp} does not divide tp {sizes.tp}. Make tp a multiple of dcp.")
    names = list(topology.nodes)
    if topology.gpus and world > sum(room):
        raise NoFitError(
            blamed, f"{layout} needs {world} GPUs, but {topology.name} has {sum(room)}. Lower {blamed} or add nodes."
        )
    for count in range(1, len(names) + 1) if topology.gpus or local else [min(world, len(names))]:
        each, left = divmod(world, count)
        if (
            left == 0
            and (each % replica == 0 or replica % each == 0)
            and local in (None, max(1, each // replica))
            and (not topology.gpus or each <= min(room[:count]))
        ):
            return Layout(count, each)
    raise NoFitError(
        blamed,
        f"{layout}{f' with data-parallel-size-local {local}' if local else ''} "
        f"cannot be spread evenly over the {len(names)} nodes of {topology.name}. "
        "Choose sizes that give each node the same number of ranks.",
    )


@dataclass(frozen=True)
class Wish:
    """What one replica of a role needs."""

    role: str
    number: int
    sizes: Parallelism
    pcp: int = 1
    local: int | None = None

    @property
    def ranks(self) -> int:
        return self.sizes.tp * self.sizes.pp * self.sizes.dp * self.pcp


@dataclass(frozen=True)
class Replica:
    name: str
    """It names the replica's jobs and logs: `prefill-0`, or `serve` for a server without roles."""
    role: str
    number: int
    layout: Layout
    slots: dict[str, slice]
    """For each of its nodes, from its first on, its share of that node's GPUs."""


def place(topology: Topology, wishes: Sequence[Wish]) -> list[Replica]:
    """Give each replica GPUs of its own: in the order written if that fits, and otherwise the largest first."""
    total = sum(len(topology.gpu_indexes(name)) for name in topology.nodes)
    if topology.gpus and (needed := sum(wish.ranks for wish in wishes)) > total:
        counts = {wish.role: f"{wish.role} {wish.number + 1} × {wish.ranks}" for wish in wishes}
        raise NoFitError(
            "roles",
            f"the roles need {needed} GPUs ({', '.join(counts.values())}), but {topology.name} has {total}. "
            "Lower `replicas`, give each role its own `parallelism`, or add nodes.",
        )
    try:
        placed = _place_in_order(topology, wishes)
    except NoFitError:
        placed = _place_in_order(topology, sorted(wishes, key=lambda wish: -wish.ranks))
    return [placed[wish.role, wish.number] for wish in wishes]


def _place_in_order(topology: Topology, wishes: Sequence[Wish]) -> dict[tuple[str, int], Replica]:
    size = {name: len(topology.gpu_indexes(name)) for name in topology.nodes}
    used, placed = dict.fromkeys(size, 0), {}
    for wish in wishes:
        try:
            room = sorted((size[name] - used[name] for name in size), reverse=True)
            layout = _fit(topology, wish.sizes, wish.pcp, wish.local, room)
        except NoFitError as error:
            error.role = wish.role
            raise
        each = layout.ranks_per_node
        # Without GPUs there is always room, so the nodes that have the fewest ranks are taken.
        able = (
            [name for name in size if size[name] - used[name] >= each]
            if topology.gpus
            else sorted(used, key=used.__getitem__)
        )
        slots = {name: slice(used[name], used[name] + each) for name in able[: layout.nodes]}
        used |= {name: slot.stop for name, slot in slots.items()}
        placed[wish.role, wish.number] = Replica(f"{wish.role}-{wish.number}", wish.role, wish.number, layout, slots)
    return placed
