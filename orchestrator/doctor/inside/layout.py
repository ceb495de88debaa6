"""`layout`: the model's heads, layers and experts divide by the cell's parallel sizes, by vLLM's rules."""

from collections.abc import Iterator

from orchestrator.doctor.finding import Finding, Severity
from orchestrator.doctor.inside.places import Places
from orchestrator.doctor.inside.shape import ModelShape
from orchestrator.plan.cells import Cell

Problem = tuple[Severity, str, str, str]
"""With the size to blame, the fact and the remedy."""


def judge(cell: Cell, shape: ModelShape, places: Places) -> Iterator[Finding]:
    for rule in (_heads, _layers, _decode_context, _experts):
        for severity, key, fact, remedy in rule(cell, shape):
            yield Finding("layout", severity, places.of_size(cell, key), fact, remedy)


def _unstated(cell: Cell, key: str, what: str) -> Problem:
    return "not_checked", key, f"the config of {cell.settings.model} does not state its number of {what}", ""


def _heads(cell: Cell, shape: ModelShape) -> Iterator[Problem]:
    tp, model, heads = cell.topology.parallelism.tp, cell.settings.model, shape.heads
    if tp == 1:
        return
    if heads is None:
        yield _unstated(cell, "tp", "attention heads")
        return
    kv = 1 if shape.mla else shape.kv_heads or 1
    usable = [size for size in range(1, min(heads, 128) + 1) if heads % size == 0 and 0 in (kv % size, size % kv)]
    remedy = f"Use a tp of {', '.join(map(str, usable))}, and pp or dp for the other ranks"
    if heads % tp:
        yield "error", "tp", f"tp {tp} does not divide the {heads} attention heads of {model}", remedy
    elif kv % tp and tp % kv:
        yield "error", "tp", f"tp {tp} is neither a divisor nor a multiple of the {kv} KV heads of {model}", remedy


def _layers(cell: Cell, shape: ModelShape) -> Iterator[Problem]:
    pp = cell.topology.parallelism.pp
    if pp > 1 and shape.layers is None:
        yield _unstated(cell, "pp", "layers")
    elif shape.layers and pp > shape.layers:
        fact = f"pp {pp} is more than the {shape.layers} layers of {cell.settings.model}"
        yield "error", "pp", fact, f"Lower pp to {shape.layers} or less"


def _decode_context(cell: Cell, shape: ModelShape) -> Iterator[Problem]:
    """Check dcp against the KV heads. That it divides tp is known without the model, and is all that MLA asks."""
    sizes, kv, model = cell.topology.parallelism, shape.kv_heads, cell.settings.model
    if sizes.dcp == 1 or shape.mla:
        return
    if not (kv and shape.heads):
        yield _unstated(cell, "dcp", "KV heads")
    elif sizes.dcp > sizes.tp // kv:
        fact = f"dcp {sizes.dcp} needs a tp of {sizes.dcp * kv} or more for the {kv} KV heads of {model}"
        yield "error", "dcp", f"{fact}, but tp is {sizes.tp}", f"Raise tp, or lower dcp to {max(1, sizes.tp // kv)}"
    elif (queries := shape.heads // kv) % sizes.dcp:
        fact = f"dcp {sizes.dcp} does not divide the {queries} query heads for each KV head of {model}"
        yield "error", "dcp", fact, f"Use a divisor of {queries}"


def _experts(cell: Cell, shape: ModelShape) -> Iterator[Problem]:
    sizes, flags, model, key = cell.topology.parallelism, cell.settings.serve, cell.settings.model, "expert_parallel"
    if not sizes.expert_parallel:
        return
    if shape.experts is None:
        yield _unstated(cell, key, "experts")
        return
    if shape.experts == 0:
        yield "error", key, f"expert parallelism is on, but {model} has no experts", "Turn `expert_parallel` off"
        return
    ranks = sizes.tp * sizes.dp * int(flags.get("prefill-context-parallel-size") or 1)
    balanced, options = flags.get("enable-eplb"), flags.get("eplb-config")
    spare = options.get("num_redundant_experts") if balanced and isinstance(options, dict) else 0
    experts = shape.experts + (spare if isinstance(spare, int) else 0)
    if experts % ranks == 0:
        return
    fact = f"the expert-parallel size {ranks} (tp × dp) does not divide the {experts} experts of {model}"
    remedy = f"Make tp × dp a divisor of {experts}" + (", or change num_redundant_experts" if balanced else "")
    if balanced or experts < ranks or "deepep" in str(flags.get("all2all-backend")):
        yield "error", key, fact, remedy
    else:
        yield "warning", key, f"{fact}, so ranks are loaded unevenly, which some models and kernels refuse", remedy
