"""How a parallel layout lands on a topology's nodes."""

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


def fit(topology: Topology, sizes: Parallelism, pcp: int = 1, local: int | None = None) -> Layout:
    """The fewest nodes that hold the ranks evenly. Without GPUs, ranks spread over as many nodes as can take them.

    `local` is the number of data-parallel replicas on each node, where the playbook asks for one.
    """
    replica = sizes.tp * sizes.pp * pcp
    world = replica * sizes.dp
    named = {key: size for key, size in (("tp", sizes.tp), ("pp", sizes.pp), ("dp", sizes.dp)) if size > 1} or {"tp": 1}
    layout, blamed = " × ".join(f"{key} {size}" for key, size in named.items()), max(named, key=named.__getitem__)
    if pcp == 1 and sizes.tp % sizes.dcp:
        raise NoFitError("dcp", f"dcp {sizes.dcp} does not divide tp {sizes.tp}. Make tp a multiple of dcp.")
    names = list(topology.nodes)
    room = [len(topology.gpu_indexes(name)) for name in names]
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
