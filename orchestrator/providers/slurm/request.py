"""What we ask `sbatch` for."""

import math
import re
from collections.abc import Sequence

from orchestrator.spec.provider import Slurm
from orchestrator.spec.topology import Topology

SINFO_FORMAT = "%c|%m|%G"
_GPUS = ("--gres", "--gpus", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket", "-G", "--tres-per-task")
_CPUS = ("--cpus-per-task", "-c", "--cpus-per-gpu", "--mincpus", "--exclusive", "--oversubscribe", "-s")
_MEMORY = ("--mem", "--mem-per-cpu", "--mem-per-gpu")


def _given(settings: Slurm, names: Sequence[str]) -> bool:
    return any((word.partition("=")[0] if word.startswith("--") else word[:2]) in names for word in settings.sbatch)


def sbatch_options(topology: Topology, settings: Slurm) -> list[str]:
    """A lost node must neither kill the others, whose evidence we want, nor have the job run again without us."""
    options = [f"--nodes={len(topology.nodes)}", "--ntasks-per-node=1", "--no-requeue", "--no-kill", "--propagate=NONE"]
    if topology.gpus and not _given(settings, _GPUS):
        options.append(f"--gpus-per-node={topology.gpus.per_node}")
    minutes = settings.time and math.ceil(settings.time / 60)
    chosen = {"partition": settings.partition, "account": settings.account, "time": minutes}
    return [*options, *(f"--{name}={value}" for name, value in chosen.items() if value), *settings.sbatch]


def partitions(settings: Slurm, env: Sequence[str]) -> list[str]:
    """Return the partitions that are asked for. An option in `sbatch` beats the key, which beats the variable."""
    variable = [word.partition("=")[2] for word in env if word.startswith("SBATCH_PARTITION=")]
    option = re.findall(r"(?:^| )(?:--partition[= ]|-p ?)(\S+)", " ".join(settings.sbatch))
    named = [*variable, *filter(None, [settings.partition]), *option]
    return named[-1].split(",") if named else []


def gpus_in(gres: str) -> tuple[str, int]:
    """Return the type and number of the GPUs in a node's resources, such as `gpu:b200:8(S:0-1)`."""
    found = re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?([0-9]+)(?![^(,])", gres)
    return (found[0][0], sum(int(count) for _, count in found)) if found else ("", 0)


def fair_share(topology: Topology, settings: Slurm, nodes: Sequence[Sequence[str]]) -> list[str]:
    """Ask for as large a part of a node's cores and memory as of its GPUs, where the topology says nothing of them.

    Slurm's default is one core, on which an engine would starve. `nodes` are the lines of `sinfo`.
    """
    wanted = topology.gpus.per_node if topology.gpus else 0
    shares = [
        (int(cpus.rstrip("+")) * wanted // count, int(memory.rstrip("+")) * wanted // count, count)
        for cpus, memory, gres in nodes
        if 0 < wanted <= (count := gpus_in(gres)[1])
    ]
    if not shares:
        return []
    cpus, memory, _ = map(min, zip(*shares, strict=True))
    whole = all(count == wanted for _, _, count in shares)
    for_cpus = ["--exclusive" if whole else f"--cpus-per-task={max(cpus, 1)}"]
    # A site keeps some memory for the system, and that is not in `sinfo`.
    for_memory = [f"--mem={0 if whole else memory * 9 // 10}"]
    return for_cpus * (not _given(settings, _CPUS)) + for_memory * (not _given(settings, _MEMORY))
