"""The counters of the host's RDMA ports."""

from __future__ import annotations

import glob
import os

ROOT = "/sys/class/infiniband"


def ports(root: str = ROOT) -> dict[str, str]:
    """Each port's folder, by the name that NCCL gives it."""
    folders = sorted(glob.glob(os.path.join(glob.escape(root), "*", "ports", "*")))
    return {f"{folder.split(os.sep)[-3]}:{os.path.basename(folder)}": folder for folder in folders}


def traffic(port: str) -> list[int | None]:
    """Bytes sent and received. The kernel counts them in fours."""
    counts = (_read(os.path.join(port, "counters", name)) for name in ("port_xmit_data", "port_rcv_data"))
    return [int(count) * 4 if count.isdigit() else None for count in counts]


def describe(root: str = ROOT) -> str:
    lines = []
    for name, folder in ports(root).items():
        counters = sorted(glob.glob(os.path.join(glob.escape(folder), "*counters", "*")))
        for path in (*(os.path.join(folder, file) for file in ("state", "phys_state", "rate")), *counters):
            if value := _read(path):
                lines.append(f"{name} {os.path.relpath(path, folder)} {value}\n")
    return "".join(lines)


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""
