"""Where a node runs: the facts that its commands depend on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.plan.gpus import find_gpu
from orchestrator.plan.rdma import rdma_env
from orchestrator.spec.topology import Topology

# Preferred ports. A run moves up from these to the first that is free.
HEAD_PORTS = {
    "ray": 6379,
    "ray_client": 10001,
    "ray_autoscaler_metrics": 24217,
    "ray_dashboard_metrics": 24317,
    "master": 29501,
    "dp_rpc": 29550,
}
NODE_PORTS = {"api": 8000, "nccl_ras": 28028}

_UNIFIED_GPUS = ("GB10", "Thor")


@dataclass(frozen=True)
class Site:
    address: str
    interface: str
    ports: Mapping[str, int]
    gpus: tuple[str, ...]
    """The node's GPUs as CUDA names them in its runtime."""
    folder: str
    """The node's own folder, as its processes see it."""
    home: str
    """A private, lasting home for compile caches and for the files that keep Ray offline."""
    ray_temp: str
    env: Mapping[str, str] = field(default_factory=dict)
    """What the runtime adds, such as the place of the model cache."""
    cores: Sequence[int] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    """The installed release of each engine, by its package."""


def loopback_address(topology: Topology, node: str) -> str | None:
    """When all nodes share one host, each gets a loopback address of its own."""
    names = list(topology.nodes)
    return (
        f"127.0.0.{11 + names.index(node)}" if topology.neighbours(node) == names and not topology.allocated else None
    )


def preferred_ports(topology: Topology, node: str) -> dict[str, int]:
    offset = topology.neighbours(node).index(node)
    return {name: port + offset for name, port in NODE_PORTS.items()} | (HEAD_PORTS if node == topology.head else {})


def model_env(cache: str, offline: bool) -> dict[str, str]:
    return {"HF_HUB_CACHE": cache} | ({"HF_HUB_OFFLINE": "1"} if offline else {})


def memory_env(topology: Topology, reports_no_memory: bool = False) -> dict[str, str]:
    """Ray kills workers when a host's memory is nearly full, which on unified memory a loaded model makes it."""
    gpu = find_gpu(topology.gpus.model) if topology.gpus else None
    unified = reports_no_memory or (gpu is not None and gpu.name in _UNIFIED_GPUS)
    return {"RAY_memory_monitor_refresh_ms": "0"} if unified and topology.gpus else {}


def assumed_sites(topology: Topology, offline: bool = False) -> dict[str, Site]:
    """Sites for planning without a host. What only the host can tell stands in angle brackets."""
    sites = {}
    for name, node in topology.nodes.items():
        loopback = None if node.address else loopback_address(topology, name)
        address = node.address or loopback or f"<{name}.address>"
        indexes = topology.gpu_indexes(name)
        env = model_env(f"<{name}.models>", offline) | memory_env(topology) | rdma_env(topology.fabric, ())
        if topology.fabric != "tcp":
            env["NCCL_IB_HCA"] = f"=<{name}.rdma_ports>"
        sites[name] = Site(
            address=address,
            interface="lo" if address.startswith("127.") else f"<{name}.interface>",
            ports=preferred_ports(topology, name),
            gpus=tuple(map(str, range(len(indexes)) if topology.isolated else indexes)),
            folder=f"<{name}.folder>",
            home=f"<{name}.home>",
            ray_temp=f"<{name}.ray>",
            env=env,
        )
    return sites
