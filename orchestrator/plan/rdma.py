"""Which of a host's RDMA ports carry a node's traffic, and the variables that tell NCCL, NVSHMEM and UCX."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Protocol

LINK_LAYERS = {"roce": "Ethernet", "infiniband": "InfiniBand"}

# NCCL names its transport only at this level, and says nothing at all when it falls back to TCP.
LOG_TRANSPORT = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET"}

# This many equal ports are a compute fabric even if the node's address is on none of them.
_SURELY_RAILS = 4


@dataclass(frozen=True)
class Gid:
    index: int
    kind: str
    """`RoCE v2` or `IB/RoCE v1`."""
    interface: str
    address: str
    """IPv4 where the GID maps one, else IPv6."""


@dataclass(frozen=True)
class RdmaPort:
    hca: str
    port: int
    active: bool
    link_layer: str
    """`Ethernet` for RoCE, or `InfiniBand`."""
    rate: str
    interfaces: tuple[str, ...]
    gids: tuple[Gid, ...]
    pci: str = ""
    """The HCA's PCI address, such as `0000:18:00.0`."""
    manages_nvlink: bool = False
    """Whether it leads to the board's own NVSwitches, and so to no other host."""

    @property
    def card(self) -> str:
        return self.pci.rpartition(".")[0] or self.hca

    @property
    def name(self) -> str:
        """As NCCL and the telemetry spell it."""
        return f"{self.hca}:{self.port}"

    @property
    def gbps(self) -> float:
        return float(found[0]) if (found := re.match(r"\d+(\.\d+)?", self.rate)) else 0.0

    @property
    def routable_gids(self) -> tuple[Gid, ...]:
        """RoCE v2 with an IPv4 address: what NCCL picks by itself."""
        return tuple(gid for gid in self.gids if gid.kind == "RoCE v2" and ":" not in gid.address)

    def carries(self, interface: str) -> bool:
        if self.link_layer == "InfiniBand":
            return interface in self.interfaces
        return any(gid.interface == interface for gid in self.routable_gids)


class Equipped(Protocol):
    @property
    def rdma(self) -> tuple[RdmaPort, ...]: ...
    @property
    def gpus(self) -> Sized: ...


def choose_ports(fabric: str, interface: str, hardware: Equipped | None) -> tuple[RdmaPort, ...]:
    """The ports for a node whose address is on `interface`. Empty when there is none, or the hardware is unknown."""
    if hardware is None:
        return ()
    rails = compute_ports(fabric, hardware)
    if fabric != "roce":
        return rails
    usable = usable_ports(fabric, hardware)
    own = [port for port in usable if port.carries(interface)]
    if len(hardware.gpus) > 1 and (len(rails) >= _SURELY_RAILS or any(port in rails for port in own)):
        return rails
    sockets = set(map(_socket, own))
    return tuple(port for port in usable if _socket(port) in sockets)


def usable_ports(fabric: str, hardware: Equipped) -> tuple[RdmaPort, ...]:
    return tuple(
        port
        for port in hardware.rdma
        if port.active and not port.manages_nvlink
        if port.link_layer == LINK_LAYERS.get(fabric) and (fabric != "roce" or port.routable_gids)
    )


def compute_ports(fabric: str, hardware: Equipped) -> tuple[RdmaPort, ...]:
    """The usable ports without those for storage and management, which are slower or sit on dual-port cards."""
    usable = usable_ports(fabric, hardware)
    ports_on = Counter(port.card for port in hardware.rdma)
    single = _fastest([port for port in usable if ports_on[port.card] == 1])
    return single if len(single) >= _SURELY_RAILS else _fastest(usable)


def rdma_env(fabric: str, ports: Sequence[RdmaPort]) -> dict[str, str]:
    """No GID index: it differs between hosts and boots, and NCCL finds the right one for each device."""
    if fabric == "tcp":
        return {}
    # Without the leading `=`, mlx5_1 would also select mlx5_10 and mlx5_11.
    return LOG_TRANSPORT | ({"NCCL_IB_HCA": "=" + ",".join(port.name for port in ports)} if ports else {})


def nvlink_env(hardware: Equipped | None) -> dict[str, str]:
    """Where we choose no ports, NCCL would try every active one, those that manage NVLink included."""
    names = [port.name for port in hardware.rdma if port.manages_nvlink] if hardware else []
    return {"NCCL_IB_HCA": "^=" + ",".join(names)} if names else {}


def exact_ports(env: Mapping[str, str]) -> list[str]:
    """Return NCCL's ports, such as `mlx5_0:1`, if its list names them exactly."""
    exact = env.get("NCCL_IB_HCA", "")
    names = exact[1:].split(",") if exact.startswith("=") else []
    return [f"{one}:1" if re.fullmatch(r"[\w.-]+", one) else one for one in names]


def with_port_lists(env: Mapping[str, str], argv: Sequence[str]) -> dict[str, str]:
    """Give NCCL's exact list of ports to the other libraries that the server uses, unless they have their own."""
    if not (ports := ",".join(exact_ports(env))):
        return dict(env)
    asked = " ".join([*argv, *(value for name, value in env.items() if name.endswith("_BACKEND"))])
    lists = {}
    # A list would make NVSHMEM ignore the user's mapping. NVSHMEM_ENABLE_NIC_PE_MAPPING stays off, because with it all
    # of DeepEP's ranks take the first port.
    if re.search("deepep|pplx", asked) and "NVSHMEM_HCA_PE_MAPPING" not in env:
        lists["NVSHMEM_HCA_LIST"] = ports
    if "nixl" in asked.lower():
        lists["UCX_NET_DEVICES"] = ports
    return lists | dict(env)


def _fastest(ports: Sequence[RdmaPort]) -> tuple[RdmaPort, ...]:
    best = max((port.gbps for port in ports), default=0)
    return tuple(port for port in ports if port.gbps == best)


def _socket(port: RdmaPort) -> tuple[str, int]:
    """A DGX Spark's QSFP socket is two HCAs that differ only in their PCI domain: rocep1s0f1 and roceP2p1s0f1."""
    return re.sub(r"P\d+(?=p\d)", "", port.hca), port.port
