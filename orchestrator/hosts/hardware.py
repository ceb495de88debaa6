"""A host's GPUs, RDMA ports, memory and clock. Read with `sh` alone, in the same round trip as its other facts."""

import csv
import re
import time
from dataclasses import dataclass, replace
from ipaddress import IPv6Address

from orchestrator.plan.rdma import Gid, RdmaPort

# `fact` is defined by the script that this is appended to. ORCHESTRATOR_SYSROOT points it at a copy of /sys and /proc.
SCRIPT = r"""
sys=${ORCHESTRATOR_SYSROOT:-}
if [ -n "$sys" ]; then  # These replace the facts of the same name. A copy has plain files for devices.
    fact routes cat "$sys/proc/net/route"
    fact rdma_devices sh -c 'cd "$1" && find dev/infiniband -type f | sed s,^,/,' sh "$sys"
fi
smi() { timeout 20 nvidia-smi "$@" 2>&1 || echo "failed with status $?"; }
if command -v nvidia-smi >/dev/null; then
    fact gpus smi --format=csv,noheader,nounits --query-gpu=index,uuid,name,compute_cap,driver_version,\
memory.total,memory.used,utilization.gpu,ecc.errors.uncorrected.volatile.total,mig.mode.current,compute_mode
    fact gpu_users smi --format=csv,noheader,nounits --query-compute-apps=gpu_uuid,pid,used_memory,process_name
    fact gpu_fabric smi --format=csv,noheader --query-gpu=index,fabric.state,fabric.status
fi
ib=$sys/sys/class/infiniband
fact rdma grep -sH . "$ib"/*/ports/*/state "$ib"/*/ports/*/link_layer "$ib"/*/ports/*/rate \
    "$ib"/*/ports/*/gid_attrs/ndevs/* "$ib"/*/ports/*/gid_attrs/types/*
fact gids grep -sHvE '^(0000|fe80)(:0000){7}' "$ib"/*/ports/*/gids/*
fact rdma_net ls -d "$ib"/*/device/net/*
fact rdma_pci grep -sH ^PCI_SLOT_NAME= "$ib"/*/device/uevent
fact rdma_virtual ls -d "$ib"/*/device/physfn
fact rdma_nvlink timeout 5 grep -ls SW_MNG "$ib"/*/device/vpd
fact links grep -sH . "$sys"/sys/class/net/*/mtu "$sys"/sys/class/net/*/operstate
fact meminfo grep -E '^(MemTotal|MemAvailable|MemFree):' "$sys/proc/meminfo"
fact nvidia_params cat "$sys/proc/driver/nvidia/params"
fact devices ls -d "$sys"/dev/gdrdrv "$sys"/dev/nvidia-caps-imex-channels/* "$sys"/dev/nvidia-nvswitch[0-9]*
fact docker docker --version
fact docker_engine timeout 10 docker version --format '{{.Server.Version}}'
fact listening grep -h ' 0A ' "$sys/proc/net/tcp" "$sys/proc/net/tcp6"
free_under() { path=$1; while [ ! -d "$path" ]; do path=$(dirname "$path"); done; df -Pk "$path"; }
fact disk_root free_under "$root"
fact disk_hub free_under "${HF_HUB_CACHE:-$hf/hub}"
fact clock date +%s.%N
"""


@dataclass(frozen=True)
class GpuUser:
    pid: str
    name: str
    used_mib: int | None


@dataclass(frozen=True)
class GpuState:
    index: int
    uuid: str
    name: str
    capability: str
    driver: str
    memory_mib: int | None
    """None on unified memory."""
    used_mib: int | None
    ecc_errors: int | None
    fabric_state: str | None
    """Of the NVLink fabric, where the GPU has one: `Completed` when it is ready."""
    fabric_status: str | None
    users: tuple[GpuUser, ...]
    utilization: int | None
    partitioned: bool
    """Whether MIG mode is on."""
    exclusive: bool
    """Whether its compute mode admits only one process."""


@dataclass(frozen=True)
class Hardware:
    gpus: tuple[GpuState, ...]
    gpu_problem: str | None
    """Why nvidia-smi lists no GPU."""
    rdma: tuple[RdmaPort, ...]
    mtus: dict[str, int]
    links_up: frozenset[str]
    memory: dict[str, int]
    """MemTotal, MemAvailable and MemFree, in bytes."""
    nvidia_params: str
    devices: tuple[str, ...]
    """Those of gdrdrv, IMEX channels and NVSwitches that exist."""
    docker: str | None
    """The version of the `docker` command."""
    docker_engine: str | None
    """The version of the engine, if it runs and this account may use it."""
    listening: frozenset[int]
    free_bytes: dict[str, int]
    """Under `root` and `hub`."""
    clock_offset: float
    """Seconds ahead of the controller, to within the time that the reply took to arrive."""


def parse(found: dict[str, str]) -> Hardware:
    gpus = _gpus(found)
    said = found.get("gpus", "nvidia-smi is not installed").strip().splitlines()
    links = dict(re.findall(r"(?m)/net/([^/]+/\w+):(\S+)$", found["links"]))
    disks = {name: found[f"disk_{name}"].split() for name in ("root", "hub")}
    clock = re.match(r"\d+(\.\d+)?", found["clock"])
    return Hardware(
        gpus=gpus,
        gpu_problem=None if gpus else said[0] if said else "nvidia-smi lists no GPU",
        rdma=_mark_nvlink_ports(_rdma(found), gpus, found),
        mtus={key.removesuffix("/mtu"): int(value) for key, value in links.items() if key.endswith("/mtu")},
        links_up=frozenset(key.partition("/")[0] for key, value in links.items() if value in ("up", "unknown")),
        memory={name: int(size) << 10 for name, size in re.findall(r"(\w+): +(\d+)", found["meminfo"])},
        nvidia_params=found["nvidia_params"],
        devices=tuple(re.findall(r"/dev/[^/\s]+(?:/channel\d+)?$", found["devices"], re.M)),
        docker=next(iter(re.findall(r"\d[\w.+-]*", found["docker"])), None),
        docker_engine=next(iter(re.findall(r"(?m)^\d[\w.+-]*", found["docker_engine"])), None),
        listening=frozenset(
            int(port, 16) for port in re.findall(r"(?m)^ *\d+: \w+:(\w{4}) \S+ 0A ", found["listening"])
        ),
        free_bytes={name: int(words[10]) << 10 for name, words in disks.items() if words[10:] and words[10].isdigit()},
        clock_offset=float(clock[0]) - time.time() if clock else 0.0,
    )


def _rows(text: str, width: int) -> list[list[str]]:
    return [row for row in csv.reader(text.splitlines(), skipinitialspace=True) if len(row) >= width]


def _number(text: str) -> int | None:
    return int(found[0]) if (found := re.match(r"\d+", text)) else None


def _text(text: str) -> str | None:
    return None if "N/A" in text or "Not Supported" in text else text


def _gpus(found: dict[str, str]) -> tuple[GpuState, ...]:
    users, fabric = _rows(found.get("gpu_users", ""), 4), {row[0]: row for row in _rows(found.get("gpu_fabric", ""), 3)}
    return tuple(
        GpuState(
            int(index),
            uuid,
            name,
            capability,
            driver,
            _number(total),
            _number(used),
            _number(ecc),
            _text(fabric[index][1]) if index in fabric else None,
            _text(fabric[index][2]) if index in fabric else None,
            tuple(GpuUser(row[1], ", ".join(row[3:]), _number(row[2])) for row in users if row[0] == uuid),
            _number(busy),
            partitioned="Enabled" in modes,
            exclusive="Exclusive_Process" in modes,
        )
        for index, uuid, name, capability, driver, total, used, busy, ecc, *modes in _rows(found.get("gpus", ""), 9)
        if index.isdigit()
    )


def _rdma(found: dict[str, str]) -> tuple[RdmaPort, ...]:
    files: dict[tuple[str, int], dict[str, str]] = {}
    for hca, port, name, value in re.findall(
        r"(?m)/infiniband/([^/]+)/ports/(\d+)/([\w/]+):(.*)$", f"{found['rdma']}\n{found['gids']}"
    ):
        files.setdefault((hca, int(port)), {})[name] = value.strip()
    devices = re.findall(r"(?m)/infiniband/([^/]+)/device/net/(\S+)$", found["rdma_net"])
    slots = dict(re.findall(r"(?m)/infiniband/([^/]+)/device/uevent:PCI_SLOT_NAME=(\S+)$", found["rdma_pci"]))
    ports = []
    for (hca, number), values in files.items():
        gids = [
            Gid(
                index,
                values.get(f"gid_attrs/types/{index}", ""),
                values.get(f"gid_attrs/ndevs/{index}", ""),
                _address(values[f"gids/{index}"]),
            )
            for index in sorted(int(name.removeprefix("gids/")) for name in values if name.startswith("gids/"))
        ]
        interfaces = {name for owner, name in devices if owner == hca} | {
            gid.interface for gid in gids if gid.interface
        }
        active, layer = values.get("state", "").endswith(" ACTIVE"), values.get("link_layer", "")
        rate, pci = values.get("rate", ""), slots.get(hca, "")
        ports.append(RdmaPort(hca, number, active, layer, rate, tuple(sorted(interfaces)), tuple(gids), pci))
    return tuple(sorted(ports, key=lambda one: (re.sub(r"\d+", lambda n: n[0].zfill(4), one.hca), one.port)))


def _mark_nvlink_ports(
    ports: tuple[RdmaPort, ...], gpus: tuple[GpuState, ...], found: dict[str, str]
) -> tuple[RdmaPort, ...]:
    """HGX B200 and B300 boards manage their NVSwitches through a ConnectX-7 that looks like any InfiniBand card.

    Its VPD says so, but only root may read that. Others know it as the one slow card with four physical functions.
    """
    marked, virtual = (
        set(re.findall(r"/infiniband/([^/]+)/device/", found[name])) for name in ("rdma_nvlink", "rdma_virtual")
    )
    cards: dict[str, set[str]] = {}
    for port in ports:
        if port.link_layer == "InfiniBand" and port.gbps <= 200 and port.hca not in virtual:
            cards.setdefault(port.card, set()).add(port.hca)
    bridges = [hcas for hcas in cards.values() if len(hcas) == 4]
    if len(bridges) == 1 and any(gpu.capability.startswith("10.") for gpu in gpus):
        marked |= bridges[0]
    return tuple(replace(port, manages_nvlink=port.hca in marked) for port in ports)


def _address(gid: str) -> str:
    try:
        address = IPv6Address(gid)
    except ValueError:
        return gid
    return str(address.ipv4_mapped or address)
