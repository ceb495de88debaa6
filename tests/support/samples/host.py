"""A host as a folder: the kernel's sysfs and proc files, and stand-ins for the programs that report on it."""

import os
import shlex
import shutil
from dataclasses import dataclass, field
from ipaddress import IPv4Interface, IPv6Address

from orchestrator.hosts.facts import gather
from orchestrator.hosts.local import LocalShell


@dataclass
class Gpu:
    name: str
    capability: str
    memory_mib: int | None
    """None prints `[N/A]`, as on unified memory."""
    used_mib: int = 0
    utilization: int = 0
    ecc_errors: int | None = 0
    fabric_state: str | None = None
    fabric_status: str | None = None
    users: list[tuple[int, str, int | None]] = field(default_factory=list)
    """Each process's pid, name and MiB."""
    mig: str | None = None
    compute_mode: str = "Default"


@dataclass
class Interface:
    address: str | None
    """With its prefix length."""
    mtu: int = 1500
    state: str = "up"


@dataclass
class Hca:
    interface: str
    pci: str
    link_layer: str = "Ethernet"
    gbps: int = 200
    active: bool = True
    gid_index: int | None = 3
    """Of the interface's IPv4 address as RoCE v2, with v1 just before it. None leaves v1 only."""
    files: dict[str, str] = field(default_factory=dict)
    """More files of its PCI device."""


@dataclass
class SampleHost:
    hostname: str
    machine: str
    driver: str | None
    """None: nvidia-smi cannot reach a driver."""
    gpus: list[Gpu]
    interfaces: dict[str, Interface]
    default_interface: str
    """SSH arrives on it too."""
    hcas: dict[str, Hca]
    meminfo: dict[str, int]
    """In KiB."""
    devices: list[str] = field(default_factory=list)
    """Paths under /dev, apart from those of the HCAs."""
    verbs_devices: bool = True
    """Whether /dev/infiniband exists."""
    nvidia_params: str = 'EnableStreamMemOPs: 0\nRegistryDwords: ""\n'
    docker: str | None = "28.3.3"
    docker_usable: bool = True
    listening: list[int] = field(default_factory=lambda: [22])

    def write(self, folder):
        """Returns the variables under which this machine looks like the sample."""
        root, programs = folder / self.hostname / "root", folder / self.hostname / "bin"
        shutil.rmtree(root, ignore_errors=True)
        files = {root / name: text for name, text in self._files().items()}
        files |= {programs / name: f"#!/bin/sh\n{text}" for name, text in self._programs().items()}
        for parent in {path.parent for path in files}:
            parent.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(f"{text}\n")
        for program in programs.iterdir():
            program.chmod(0o755)
        return {"PATH": f"{programs}:{os.environ['PATH']}", "ORCHESTRATOR_SYSROOT": str(root)}

    def shell(self, folder):
        """Runs commands on this machine, as though SSH had reached the sample."""
        arrived = IPv4Interface(self.interfaces[self.default_interface].address).ip
        return _Disguised(self.hostname, self.write(folder) | {"SSH_CONNECTION": f"192.0.2.250 50000 {arrived} 22"})

    def facts(self, folder):
        return gather(self.shell(folder), "sample", str(folder / self.hostname / "home"), with_hardware=True)

    def _files(self):
        sockets = (f"{n:4}: 00000000:{port:04X} 00000000:0000 0A 00000000:0" for n, port in enumerate(self.listening))
        files = {
            "proc/meminfo": "\n".join(f"{name + ':':<15} {size:>9} kB" for name, size in self.meminfo.items()),
            "proc/driver/nvidia/params": self.nvidia_params,
            "proc/net/route": f"Iface\tDestination\tGateway\n{self.default_interface}\t00000000\tFE0200C0",
            "proc/net/tcp": "\n".join(["  sl  local_address rem_address   st", *sockets]),
        }
        for name, interface in self.interfaces.items():
            files |= {f"sys/class/net/{name}/mtu": interface.mtu, f"sys/class/net/{name}/operstate": interface.state}
        for number, (name, hca) in enumerate(self.hcas.items()):
            files |= {f"sys/class/infiniband/{name}/{path}": text for path, text in self._hca(number, hca).items()}
            if self.verbs_devices:
                files |= {f"dev/infiniband/uverbs{number}": "", "dev/infiniband/rdma_cm": ""}
        return files | {device.lstrip("/"): "" for device in self.devices}

    def _hca(self, number, hca):
        files = {
            "device/uevent": f"DRIVER=mlx5_core\nPCI_SLOT_NAME={hca.pci}",
            f"device/net/{hca.interface}": "",
            "ports/1/state": "4: ACTIVE" if hca.active else "1: DOWN",
            "ports/1/link_layer": hca.link_layer,
            "ports/1/rate": f"{hca.gbps} Gb/sec (4X {({100: 'EDR', 200: 'HDR'}).get(hca.gbps, 'NDR')})",
        }
        files |= {f"device/{name}": text for name, text in hca.files.items()}
        v1, v2, link_local = "IB/RoCE v1", "RoCE v2", f"fe80::200:5eff:fe00:53{number:02x}"
        gids, interface = {0: (v1, link_local)}, self.interfaces.get(hca.interface)
        if hca.link_layer == "Ethernet":
            gids[1] = (v2, link_local)
            if interface and interface.address:
                mapped = f"::ffff:{IPv4Interface(interface.address).ip}"
                gids[(hca.gid_index or 3) - 1] = (v1, mapped)
                if hca.gid_index:
                    gids[hca.gid_index] = (v2, mapped)
        for index in range(max(gids) + 2):  # An unused slot reads as zeros, and its attributes cannot be read.
            kind, gid = gids.get(index, (None, "::"))
            files[f"ports/1/gids/{index}"] = IPv6Address(gid).packed.hex(":", 2)
            if kind:
                files[f"ports/1/gid_attrs/types/{index}"] = kind
            if kind and hca.link_layer == "Ethernet":
                files[f"ports/1/gid_attrs/ndevs/{index}"] = hca.interface
        return files

    def _programs(self):
        addresses = ["1: lo    inet 127.0.0.1/8 scope host lo"] + [
            f"{number}: {name}    inet {one.address} scope global {name}\\       valid_lft forever"
            for number, (name, one) in enumerate(self.interfaces.items(), 2)
            if one.address
        ]
        engine = _say([self.docker or ""]) if self.docker_usable else "echo permission denied >&2; exit 1"
        docker = {"--version": _say([f"Docker version {self.docker}, build 0000000"]), "version*": engine}
        names = {"-nm": f"{self.hostname} {self.machine}", "-n": self.hostname, "-m": self.machine, "*": "Linux"}
        return {
            "ip": _say(addresses),
            "uname": _cases({flag: _say([text]) for flag, text in names.items()}),
            "docker": _cases(docker) if self.docker else "exit 127",
            "nvidia-smi": self._nvidia_smi(),
        }

    def _nvidia_smi(self):
        if not self.driver:
            return _say(["NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."]) + "; exit 9"
        if not self.gpus:
            return "echo No devices were found; exit 6"
        states, users, fabric = [], [], []
        for index, gpu in enumerate(self.gpus):
            uuid, used = f"GPU-00000000-0000-0000-0000-{index:012}", gpu.used_mib if gpu.memory_mib else None
            identity = (index, uuid, gpu.name, gpu.capability, self.driver)
            modes = (gpu.mig, gpu.compute_mode)
            states.append(_row(*identity, gpu.memory_mib, used, gpu.utilization, gpu.ecc_errors, *modes))
            users += [_row(uuid, pid, memory, name) for pid, name, memory in gpu.users]
            fabric.append(_row(index, gpu.fabric_state, gpu.fabric_status))
        answers = {"*query-compute-apps*": users, "*fabric.state*": fabric, "*index,uuid,*,mig.mode.current,*": states}
        return _cases({pattern: _say(lines) for pattern, lines in answers.items()})


class _Disguised(LocalShell):
    def __init__(self, name, env):
        super().__init__()
        self.name, self._env = name, env

    def open(self, argv, on_stderr=None):
        return super().open(["env", *(f"{name}={value}" for name, value in self._env.items()), *argv], on_stderr)


def _row(*values):
    return ", ".join("[N/A]" if value is None else str(value) for value in values)


def _say(lines):
    return f"printf '%s\\n' {shlex.join(lines)}" if lines else ":"


def _cases(commands):
    arms = "".join(f"{pattern}) {command};;\n" for pattern, command in commands.items())
    return f'case "$*" in\n{arms}*) exit 2;;\nesac'
