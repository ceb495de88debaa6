"""What a host says about itself, in one round trip and with nothing installed there."""

import json
import re
from dataclasses import dataclass
from ipaddress import IPv4Interface
from typing import Any

from orchestrator.hosts import hardware
from orchestrator.hosts.hardware import Hardware
from orchestrator.hosts.shell import Shell

_SCRIPT = """
root=${2:-${ORCHESTRATOR_HOME:-$HOME/.cache/orchestrator}}
hf=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}
PATH=$PATH:/usr/sbin:/sbin
fact() { printf '\\n@@%s\\n' "$1"; shift; "$@" 2>/dev/null; }
fact root printf %s "$root"
fact home printf %s "$HOME"
fact hf_home printf %s "$hf"
fact hub printf %s "${HF_HUB_CACHE:-$hf/hub}"
fact uname uname -nm
fact uid id -u
fact groups id -G
existing=$root
while [ ! -d "$existing/" ] && [ "$existing" != "${existing%/*}" ]; do existing=${existing%/*}; done
fact file_system stat -f -c %T "$existing/"
fact python command -v python3
if command -v ip >/dev/null; then fact addresses ip -o -4 address show up; else fact addresses python3 -c "$3"; fi
fact routes cat /proc/net/route
fact rdma_devices find /dev/infiniband -type c
fact visible_gpus printf %s "$CUDA_VISIBLE_DEVICES"
fact ssh_connection printf %s "$SSH_CONNECTION"
for folder in "$root/clusters/$(uname -n)/$1"/????????.*; do
    { [ -d "$folder" ] || [ -L "$folder" ]; } && fact "record $folder" cat "$folder/node.json"
done
"""
# Images rarely have `ip`. This prints each interface's first address as it would.
_ADDRESSES = """import contextlib, fcntl, socket
for number, name in socket.if_nameindex():
    with contextlib.suppress(OSError), socket.socket() as any:
        address, mask = (fcntl.ioctl(any, ask, name.encode().ljust(40, bytes(1)))[20:24] for ask in (0x8915, 0x891B))
        print(f"{number}: {name} inet {socket.inet_ntoa(address)}/{socket.inet_ntoa(mask)}")
"""
# File systems that may treat root as a stranger, by `stat`'s names. It has none for WEKA.
_SHARED = re.compile(r"nfs|lustre|gpfs|cifs|smb|ceph|fhgfs|panfs|k?-?afs|fuse|UNKNOWN")


@dataclass(frozen=True)
class Facts:
    hostname: str
    machine: str
    uid: int
    home: str
    root: str
    """Our folder on the host."""
    hf_home: str
    hub: str
    python: str | None
    addresses: tuple[tuple[str, IPv4Interface], ...]
    """Each interface's name and address."""
    default_interface: str | None
    ssh_address: str | None
    """The address at which our SSH connection arrived."""
    rdma_devices: tuple[str, ...]
    records: dict[str, dict[str, Any]]
    """The topology's nodes on this host, by folder."""
    hardware: Hardware | None = None
    visible_gpus: str | None = None
    stubs: tuple[str, ...] = ()
    """Folders of the topology that have no whole record, since making or deleting them was cut short."""
    groups: tuple[int, ...] = ()
    root_is_shared: bool = False
    """Whether our folder is on a network file system, where Docker may be unable to mount it."""

    def expand(self, path: str) -> str:
        return self.home + path[1:] if path.startswith("~/") else path

    def clusters_folder(self, topology: str) -> str:
        """Return a topology's folder. It includes the host's name, since hosts may share a home folder."""
        return f"{self.root}/clusters/{self.hostname}/{topology}"


def describe_host(facts: Facts) -> dict[str, object]:
    """Return what a run's lock records of a host."""
    gpus = facts.hardware.gpus if facts.hardware else ()
    ports = facts.hardware.rdma if facts.hardware else ()
    return {
        "machine": facts.machine,
        "gpus": [gpu.name for gpu in gpus],
        "driver": gpus[0].driver if gpus else None,
        "memory_gib": round(facts.hardware.memory.get("MemTotal", 0) / (1 << 30)) if facts.hardware else None,
        "rdma": [f"{port.name} {port.link_layer} {port.rate}" for port in ports if port.active],
    }


def sections(output: str) -> dict[str, str]:
    parts = re.split(r"(?m)^@@(.*)\n", output + "\n")
    return {name: text.strip("\n") for name, text in zip(parts[1::2], parts[2::2], strict=True)}


def gather(shell: Shell, topology: str, root: str = "", with_hardware: bool = False) -> Facts:
    """Read a host's facts. nvidia-smi can take seconds, so commands that start nothing go without the hardware."""
    script = _SCRIPT + (hardware.SCRIPT if with_hardware else "") + "exit 0"
    limit = 40 if with_hardware else 30
    found = sections(shell.script("read the host's facts", script, topology, root, _ADDRESSES, timeout=limit))
    hostname, machine = found["uname"].split()
    routes = [line.split() for line in found["routes"].splitlines()[1:]]
    records, stubs = {}, []
    for name, text in found.items():
        if name.startswith("record "):
            try:
                records[name.removeprefix("record ")] = json.loads(text)
            except ValueError:
                stubs.append(name.removeprefix("record "))
    return Facts(
        hostname=hostname,
        machine=machine,
        uid=int(found["uid"]),
        home=found["home"],
        root=found["root"],
        hf_home=found["hf_home"],
        hub=found["hub"],
        python=found["python"] or None,
        addresses=tuple(
            (name, IPv4Interface(address))
            for name, address in re.findall(r"(?m)^\d+: ([^\s@]+)\S*\s+inet (\S+)", found["addresses"])
        ),
        default_interface=next((route[0] for route in routes if route[1:2] == ["00000000"]), None),
        ssh_address=next(iter(found["ssh_connection"].split()[2:3]), None),
        rdma_devices=tuple(sorted(found["rdma_devices"].split())),
        records=records,
        stubs=tuple(stubs),
        groups=tuple(map(int, found["groups"].split())),
        root_is_shared=bool(_SHARED.match(found["file_system"])),
        visible_gpus=found["visible_gpus"] or None,
        hardware=hardware.parse(found) if with_hardware else None,
    )
