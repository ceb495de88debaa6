"""The GPUs: as declared, free, healthy, with a driver for the image and memory for the budget."""

from collections.abc import Iterator

from orchestrator.doctor.finding import Finding, Severity
from orchestrator.doctor.hosts.check_input import CheckInput
from orchestrator.doctor.places import Role
from orchestrator.hosts.hardware import GpuState
from orchestrator.imaging.images import PLATFORMS
from orchestrator.plan.gpus import Gpu, driver_for, find_gpu
from orchestrator.plan.images import plan_image

_UNIFIED_HEADROOM = 8 << 30
"""For the system, Ray, and the engine's own processes and compilers."""
_NOTICEABLE_MIB = 2048
_NOTICEABLE_PERCENT = 50


def check(given: CheckInput) -> Iterator[Finding]:
    plan = plan_image(given.topology)
    if plan.gpu is None:
        return
    for node in given.hardware:
        yield from _as_declared(given, node, plan.gpu)
        for gpu in given.gpus(node):
            yield from _free(node, gpu)
            yield from _healthy(node, gpu)
        if gpus := given.gpus(node):
            yield from _driver(given, node, gpus[0], plan.gpu, None if plan.cuda_is_assumed else plan.cuda)
        for role in given.roles:
            own = [gpu for slots in role.replicas if node in slots for gpu in given.gpus(node, slots[node])]
            if own and role.cell.engine.traits.managed:
                yield from _budget(given, node, own, role)
    drivers = {gpu.driver: node for node in given.hardware for gpu in given.gpus(node)}
    if len(drivers) > 1:
        fact = "the drivers differ: " + ", ".join(f"{driver} on {node}" for driver, node in drivers.items())
        yield Finding("driver", "warning", given.topology.name, fact, "Install one version on every node")


def _as_declared(given: CheckInput, node: str, declared: Gpu) -> Iterator[Finding]:
    hardware, place = given.hardware[node], given.document.place("gpus")
    if not hardware.gpus:
        # Without the tool nothing is known. A process needs no nvidia-smi to use a GPU, but Docker's toolkit does.
        unknown = "not installed" in str(hardware.gpu_problem) and not given.topology.on_docker
        fact = f"the topology declares {declared.name} GPUs, but {hardware.gpu_problem}"
        yield Finding(
            "hardware", "error", node, fact, "Install or repair the driver, or remove `gpus`", stops_a_run=not unknown
        )
        return
    found, wanted = given.gpus(node), given.topology.gpu_indexes(node)
    if len(found) < len(wanted):
        fact = f"{node} needs GPU {', '.join(map(str, wanted))}, but its host offers {len(found)} of them"
        yield Finding("hardware", "error", place, fact, "Correct `per_node` or the node's `gpus`")
    for gpu in found:
        if gpu.partitioned:
            fact = f"GPU {gpu.index} is in MIG mode, so the engine would get one slice of it at most, and no NVLink"
            remedy = f"Choose other `gpus`, or as root: nvidia-smi -i {gpu.index} -mig 0"
            yield Finding("hardware", "error", node, fact, remedy)
        known = find_gpu(gpu.name)
        if gpu.capability != declared.capability or (known and known.name != declared.name):
            severity: Severity = "warning" if gpu.capability == declared.capability else "error"
            fact = f"{node} has {gpu.name} (SM {gpu.capability}), not {declared.name} (SM {declared.capability})"
            yield Finding("hardware", severity, place, fact, "Correct `gpus.model`, or choose other hosts")
    if (platform := PLATFORMS.get(given.facts[node].machine)) != declared.platform:
        fact = f"{node} is {platform or given.facts[node].machine}, but {declared.name} hosts are {declared.platform}"
        yield Finding("hardware", "error", place, fact, "Set `gpus.platform`, or choose other hosts")


def _free(node: str, gpu: GpuState) -> Iterator[Finding]:
    """A desktop's small, nearly idle context is nobody's job. On unified memory, only processes have sizes."""
    held = max(gpu.used_mib or 0, sum(user.used_mib or 0 for user in gpu.users))
    if not gpu.users and held <= _NOTICEABLE_MIB:
        return
    users = ", ".join(f"pid {user.pid} ({user.name})" for user in gpu.users) or "a process that is not visible"
    fact = f"GPU {gpu.index} is in use by {users}" + (f", which holds {held:,} MiB" if held else "")
    measured = gpu.used_mib is not None or all(user.used_mib is not None for user in gpu.users)
    if measured and held <= _NOTICEABLE_MIB and (gpu.utilization or 0) < _NOTICEABLE_PERCENT and not gpu.exclusive:
        yield Finding("gpu-busy", "warning", node, fact, "That leaves room for a run, but end it for exact timings")
    else:
        yield Finding("gpu-busy", "error", node, fact, "Wait for it, end it if it is yours, or choose other `gpus`")


def _healthy(node: str, gpu: GpuState) -> Iterator[Finding]:
    if gpu.ecc_errors:
        fact = f"GPU {gpu.index} has {gpu.ecc_errors} uncorrected ECC errors"
        yield Finding("gpu-health", "error", node, fact, "Have it reset or replaced, or choose other `gpus`")
    if gpu.fabric_state not in (None, "Completed") or gpu.fabric_status not in (None, "Success"):
        fact = f"its NVLink fabric is not ready ({gpu.fabric_state}, {gpu.fabric_status or 'no status'})"
        remedy = "Start nvidia-fabricmanager, in the driver's version"
        yield Finding("fabric-setup", "error", node, f"{fact}, so CUDA will fail with error 802", remedy)


def _driver(given: CheckInput, node: str, gpu: GpuState, declared: Gpu, cuda: str | None) -> Iterator[Finding]:
    branch = gpu.driver.partition(".")[0]
    if not branch.isdecimal():
        yield Finding("driver", "not_checked", node, f"the driver's version reads `{gpu.driver}`")
    elif declared.min_driver and int(branch) < declared.min_driver:
        fact = f"driver {gpu.driver} is older than the {declared.min_driver} that a {declared.name} should have"
        yield Finding("driver", "warning", node, fact, "Upgrade the driver")
    if branch.isdecimal() and cuda and (needed := driver_for(cuda)) and int(branch) < needed:
        bridged = any(one.value == "1" for one in given.variable("VLLM_ENABLE_CUDA_COMPATIBILITY"))
        fact = f"the image has CUDA {cuda}, which needs driver {needed}, but the host has {gpu.driver}"
        remedy = "Upgrade the driver, or lower `image.cuda` if the release or source has an older one"
        yield Finding("driver", "warning" if bridged else "error", node, fact, remedy)


def _budget(given: CheckInput, node: str, gpus: list[GpuState], role: Role) -> Iterator[Finding]:
    cell, needs, checks = role.cell, role.cell.needs, role.cell.engine.checks
    flag, of_free = str(needs.memory_flag), checks.shares_free_memory
    try:
        share = float(str(needs.memory_share or checks.default_share))
    except ValueError:
        return  # The engine chooses for itself, or its own parser has the words for that.
    place = role.place("serve", flag)
    for gpu in () if of_free else gpus:
        if gpu.memory_mib and (free := gpu.memory_mib - (gpu.used_mib or 0)) < share * gpu.memory_mib:
            fact = f"{share:g} of GPU {gpu.index} on {node} is {share * gpu.memory_mib:,.0f} MiB, but {free:,} are free"
            yield Finding("memory", "error", place, fact, f"Free the GPU, or lower {flag}")
    memory = given.hardware[node].memory
    if gpus[0].memory_mib is not None or "MemAvailable" not in memory:
        return
    available = memory["MemAvailable"]
    whole = available if of_free else memory["MemTotal"]
    if (budget := share * whole) + _UNIFIED_HEADROOM > available:
        fits = int(100 * max(available - _UNIFIED_HEADROOM, 0) / max(whole, 1)) / 100
        fact = (
            f"{node}'s GPU shares the host's memory, and {share:g} of it is {budget / 2**30:.0f} GiB, "
            f"of {available / 2**30:.0f} GiB available"
        )
        remedy = f"Set {flag} to {fits:g} or less, which leaves {_UNIFIED_HEADROOM >> 30} GiB for the rest"
        yield Finding("memory", "error" if budget > available else "warning", place, fact, remedy)
    elif not of_free and budget > memory.get("MemFree", budget):
        title = cell.engine.traits.title
        fact = f"the page cache holds memory that the GPU needs, and some {title} releases count it as used"
        yield Finding("memory", "warning", node, fact, "As root: sync; echo 3 > /proc/sys/vm/drop_caches")
    for one in given.variable("RAY_memory_monitor_refresh_ms"):
        if one.value != "0" and cell.topology.launcher == "ray":
            fact = "Ray's memory monitor is on, and on unified memory it kills workers for what the GPU holds"
            yield Finding("memory", "warning", one.place, fact, "Remove the variable")
