"""RoCE and InfiniBand between hosts, and what special fabrics need."""

import re
from collections.abc import Iterator

from orchestrator.doctor.finding import Finding
from orchestrator.doctor.hosts.check_input import CheckInput
from orchestrator.doctor.hosts.network import selects
from orchestrator.plan.images import plan_image
from orchestrator.plan.rdma import RdmaPort, choose_ports


def check(given: CheckInput) -> Iterator[Finding]:
    if not given.spans_hosts:
        return
    yield from _prerequisites(given)
    fabric = given.topology.fabric
    if fabric == "tcp" or not given.addresses:
        return
    ports = {node: choose_ports(fabric, given.addresses[node][1], one) for node, one in given.hardware.items()}
    for node, chosen in ports.items():
        if not chosen:
            yield _no_port(given, node)
    if all(ports.values()) and len({len(chosen) for chosen in ports.values()}) > 1:
        fact = "the nodes have unequal numbers of active ports: " + ", ".join(
            f"{len(one)} on {node}" for node, one in ports.items()
        )
        yield Finding("rdma", "warning", given.topology.name, fact, "Check the links with `ibstat`")
    yield from _variables(given, ports)
    yield from _kv_devices(given)


def _kv_devices(given: CheckInput) -> Iterator[Finding]:
    for role in given.roles:
        flag = role.cell.engine.checks.devices_flag
        listed = str(role.cell.settings.serve.get(flag) or "") if flag else ""
        if not (flag and re.fullmatch(r"[\w, ]+", listed)):  # It may also be a table by GPU, or a file.
            continue
        for node in (node for node in role.nodes if node in given.hardware):
            active = {port.hca for port in given.hardware[node].rdma if port.active}
            if wrong := [name for name in re.findall(r"\w+", listed) if name not in active]:
                fact = f"{flag} names {', '.join(wrong)}, and {node} has no such active device"
                remedy = "Remove it, and each node gets its own exact list"
                yield Finding("rdma", "error", role.place("serve", flag), fact, remedy)


def _no_port(given: CheckInput, node: str) -> Finding:
    found, interface = given.hardware[node].rdma, given.addresses[node][1]
    fact = f"the topology says {given.topology.fabric}, but NCCL would fall back to TCP: "
    if not found:
        return Finding(
            "rdma", "error", node, fact + "the host has no RDMA device", "Load its driver, or set `fabric: tcp`"
        )
    listed = ", ".join(f"{port.hca} ({_state(port)})" for port in found)
    remedy = "Bring the link up, set `subnet` to the RDMA network, or correct `fabric`"
    return Finding("rdma", "error", node, fact + f"no active port serves {interface}. It has {listed}", remedy)


def _state(port: RdmaPort) -> str:
    return "NVLink management" if port.manages_nvlink else f"{port.link_layer}, {'active' if port.active else 'down'}"


def _variables(given: CheckInput, ports: dict[str, tuple[RdmaPort, ...]]) -> Iterator[Finding]:
    for name, disabling in (("NCCL_IB_DISABLE", "1"), ("NCCL_NET", "socket")):
        for one in given.variable(name):
            if one.value.lower() == disabling:
                fact = f"{name}={one.value} turns RDMA off"
                yield Finding("rdma", "error", one.place, fact, "Remove it, or set `fabric: tcp`")
    for one in given.variable("NCCL_IB_HCA"):
        active = [port for port in given.hardware[one.node].rdma if port.active]
        matched = [port.hca for port in active if selects(one.value, port.hca)]
        extra = [hca for hca in matched if not selects(f"={one.value}", hca)]
        remedy = "Remove it, and each node gets its own exact list"
        if not matched:
            fact = f"NCCL_IB_HCA is `{one.value}`, which matches no active device of {one.node}"
            yield Finding("rdma", "error", one.place, fact, remedy)
        elif inward := [port.hca for port in active if port.manages_nvlink and port.hca in matched]:
            fact = f"NCCL_IB_HCA takes {', '.join(inward)} of {one.node}, which manage NVLink and reach no other host"
            yield Finding("rdma", "warning", one.place, fact, remedy)
        elif not one.value.startswith(("=", "^")) and 0 < len(extra) < len(matched):
            fact = f"NCCL_IB_HCA matches by prefix, so `{one.value}` takes {', '.join(extra)} of {one.node} too"
            yield Finding("rdma", "warning", one.place, fact, remedy)
    for one in given.variable("NCCL_IB_GID_INDEX") if given.topology.fabric == "roce" else ():
        remedy = "Remove it: NCCL 2.21 and later picks the right GID for each device"
        wrong = [
            port.hca
            for port in ports.get(one.node, ())
            if not any(
                str(gid.index) == one.value and gid.kind == "RoCE v2" and "." in gid.address for gid in port.gids
            )
        ]
        if wrong and one.value != "-1":
            index = one.value or "empty, which NCCL reads as 0"
            fact = f"NCCL_IB_GID_INDEX is {index}, and that is no RoCE v2 IPv4 GID of {', '.join(wrong)} on {one.node}"
            yield Finding("gid-index", "error", one.place, fact, remedy)
        elif one.for_all and one.value != "-1":
            fact = "NCCL_IB_GID_INDEX is pinned for all nodes, and indexes move when a link or a host restarts"
            yield Finding("gid-index", "warning", one.place, fact, remedy)


def _prerequisites(given: CheckInput) -> Iterator[Finding]:
    gpu = plan_image(given.topology).gpu
    deepep = {one.node for one in given.variable("VLLM_ALL2ALL_BACKEND") if one.value.startswith("deepep")}
    if given.roles and all(role.places.role and role.cell.layout.nodes == 1 for role in given.roles):
        deepep.clear()
    for role in given.roles:
        backend = str(role.cell.settings.serve.get(role.cell.engine.checks.all_to_all_flag))
        deepep.update(role.nodes if role.cell.layout.nodes > 1 and backend.startswith("deepep") else ())
    for node, hardware in given.hardware.items():
        if gpu and gpu.name in ("GB200", "GB300") and not any("imex" in device for device in hardware.devices):
            fact = "there is no IMEX channel, which NVLink between hosts needs"
            remedy = "Start nvidia-imex and create /dev/nvidia-caps-imex-channels/channel0, or set NCCL_MNNVL_ENABLE=0"
            if not any(one.value == "0" for one in given.variable("NCCL_MNNVL_ENABLE")):
                yield Finding("fabric-setup", "error", node, fact, remedy)
        ibgda = "PeerMappingOverride=1" in hardware.nvidia_params and "EnableStreamMemOPs: 1" in hardware.nvidia_params
        if node in deepep and not ibgda and "/dev/gdrdrv" not in hardware.devices:
            fact = "DeepEP between hosts needs IBGDA, and neither its driver options nor GDRCopy are there"
            remedy = 'Load nvidia with NVreg_EnableStreamMemOPs=1 NVreg_RegistryDwords="PeerMappingOverride=1;"'
            yield Finding("fabric-setup", "error", node, fact, remedy)
