"""`model-memory`: a rank's share of the weights fits its budget. The estimate leans low, so an error is certain."""

from collections.abc import Iterator, Mapping, Sequence

from orchestrator.doctor.finding import Finding
from orchestrator.doctor.hosts.gpus import DEFAULT_UTILIZATION
from orchestrator.doctor.inside.format import size, some
from orchestrator.doctor.inside.places import Places
from orchestrator.doctor.inside.shape import ModelShape
from orchestrator.doctor.inside.weights import flaws, shards
from orchestrator.hosts.hardware import Hardware
from orchestrator.node.checks.models import ModelCopy
from orchestrator.plan.cells import Cell

_UTILIZATION = "gpu-memory-utilization"
_TIGHT = 0.95
_FLOAT_BYTES = {"F32": 4, "F16": 2, "BF16": 2}


def judge(
    cell: Cell,
    shape: ModelShape,
    copies: Mapping[str, ModelCopy],
    hardware: Mapping[str, Hardware],
    gpus: Mapping[str, Sequence[str]],
    places: Places,
) -> Iterator[Finding]:
    """Report ranks whose weights overflow their memory. `gpus` has each node's GPUs as CUDA names them there."""
    flags, model, topology = cell.settings.serve, cell.settings.model, cell.topology
    whole = next((copy for copy in copies.values() if shards(copy) and not flaws(copy)), None)
    if whole is None:
        yield Finding("model-memory", "not_checked", places.of(cell, "model"), f"no node has all weights of {model}")
        return
    share = bytes_per_rank(cell, shape, whole)
    utilization = _number(flags.get(_UTILIZATION)) or DEFAULT_UTILIZATION
    alike: dict[tuple[float, float, str], list[str]] = {}
    for node in copies:
        memory, seen = (hardware[node].memory, hardware[node].gpus) if node in hardware else ({}, ())
        if topology.gpus:
            own = gpus[node] if topology.runtime == "process" else list(map(str, topology.gpu_indexes(node)))
            states = [gpu for gpu in seen if str(gpu.index) in own or gpu.uuid in own]
            total = min(((gpu.memory_mib or 0) << 20 or memory.get("MemTotal", 0) for gpu in states), default=0)
            need, room, source = share, utilization * total, f"{_UTILIZATION} {utilization:g} of {size(total)} allows"
        else:
            ranks = cell.layout.ranks_per_node * len(copies.keys() & topology.neighbours(node))
            need, room, source = share * ranks, memory.get("MemAvailable", 0), "available memory is"
        if not room:
            yield Finding("model-memory", "not_checked", node, "the size of its memory is unknown")
        elif need > _TIGHT * room:
            alike.setdefault((need, room, source), []).append(node)
    for (need, room, source), nodes in alike.items():
        where = f"on each GPU of {some(nodes)}" if topology.gpus else f"on the host of {some(nodes)}"
        fact = f"the weights of {model} take {size(need)} {where}, and {source} {size(room)}"
        fact += "" if need > room else ", which leaves almost nothing for the KV cache"
        helps = topology.gpus and need < _TIGHT * _TIGHT * room / utilization
        remedy = f"Raise {_UTILIZATION}, tp or pp" if helps else "Spread it wider with tp or pp, or use a smaller model"
        place = places.of(cell, "serve", _UTILIZATION) if helps and _UTILIZATION in flags else places.of(cell, "model")
        yield Finding("model-memory", "error" if need > room else "warning", place, fact, remedy)


def bytes_per_rank(cell: Cell, shape: ModelShape, copy: ModelCopy) -> float:
    """Estimate a rank's weights. Each replica holds the dense ones; experts spread over all, with or without EP."""
    flags, sizes = cell.settings.serve, cell.topology.parallelism
    width = 4.0 if flags.get("dtype") in ("float32", "float") else 2.0
    if (method := flags.get("quantization")) and not shape.quantized:
        width = 1.0 if "8" in str(method) else 0.5

    def loaded(by_type: Mapping[str, int]) -> float:
        return sum(count * width / _FLOAT_BYTES.get(kind, width) for kind, count in by_type.items())

    dense = experts = 0.0
    for file in (copy["files"][name] for name in shards(copy)):
        if "dense" in file:
            dense, experts = dense + loaded(file["dense"]), experts + loaded(file["experts"])
        elif shape.experts:
            experts += file["size"] * min(1, width / 2)
        else:
            dense += file["size"] * min(1, width / 2)
    kept = shape.layers / shape.stored_layers if shape.layers and shape.stored_layers else 1
    replicas = sizes.dp * int(flags.get("prefill-context-parallel-size") or 1)
    share = kept * (dense + experts / replicas) / (sizes.tp * sizes.pp)
    return max(0, share - _number(flags.get("cpu-offload-gb")) * (1 << 30))


def _number(value: object) -> float:
    """Return the value if it is a number, and else 0: the `flags` check reports it."""
    return float(value) if isinstance(value, int | float) else 0.0
