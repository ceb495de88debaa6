"""What vLLM refuses, or runs badly."""

from collections.abc import Iterator, Mapping

from orchestrator.engines.checks import (
    Checks,
    ModelShape,
    Problem,
    Served,
    about_size,
    as_written,
    flags_agree,
    heads_and_layers,
    sizes_pair,
    unstated,
)
from orchestrator.engines.launch import Flags

_PCP = "prefill-context-parallel-size"
HANDSHAKE_FLAGS = ("dtype", "kv-cache-dtype", "attention-backend")
"""NIXL's handshake compares a hash of these, and of the model's name."""


def _layout(served: Served, shape: ModelShape) -> Iterator[Problem]:
    yield from heads_and_layers(served, shape)
    yield from _decode_context(served, shape)
    yield from _experts(served, shape)


def _decode_context(served: Served, shape: ModelShape) -> Iterator[Problem]:
    """Check dcp against the KV heads. That it divides tp is known without the model, and is all that MLA asks."""
    sizes, kv, model = served.sizes, shape.kv_heads, served.model
    if sizes.dcp == 1 or shape.mla:
        return
    if not (kv and shape.heads):
        yield unstated(served, "dcp", "KV heads")
    elif sizes.dcp > sizes.tp // kv:
        fact = f"dcp {sizes.dcp} needs a tp of {sizes.dcp * kv} or more for the {kv} KV heads of {model}"
        remedy = f"Raise tp, or lower dcp to {max(1, sizes.tp // kv)}"
        yield about_size("error", "dcp", f"{fact}, but tp is {sizes.tp}", remedy)
    elif (queries := shape.heads // kv) % sizes.dcp:
        fact = f"dcp {sizes.dcp} does not divide the {queries} query heads for each KV head of {model}"
        yield about_size("error", "dcp", fact, f"Use a divisor of {queries}")


def _experts(served: Served, shape: ModelShape) -> Iterator[Problem]:
    sizes, flags, model, key = served.sizes, served.flags, served.model, "expert_parallel"
    if not sizes.expert_parallel:
        return
    if shape.experts is None:
        yield unstated(served, key, "experts")
        return
    if shape.experts == 0:
        fact = f"expert parallelism is on, but {model} has no experts"
        yield about_size("error", key, fact, "Turn `expert_parallel` off")
        return
    ranks = sizes.tp * _spread(served)[1]
    balanced, options = flags.get("enable-eplb"), flags.get("eplb-config")
    spare = options.get("num_redundant_experts") if balanced and isinstance(options, dict) else 0
    experts = shape.experts + (spare if isinstance(spare, int) else 0)
    if experts % ranks == 0:
        return
    fact = f"the expert-parallel size {ranks} (tp × dp) does not divide the {experts} experts of {model}"
    remedy = f"Make tp × dp a divisor of {experts}" + (", or change num_redundant_experts" if balanced else "")
    if balanced or experts < ranks or "deepep" in str(flags.get("all2all-backend")):
        yield about_size("error", key, fact, remedy)
    else:
        fact += ", so ranks are loaded unevenly, which some models and kernels refuse"
        yield about_size("warning", key, fact, remedy)


def _spread(served: Served) -> tuple[int, int]:
    """Each replica holds the dense weights. Experts spread over all, with or without EP."""
    return 1, served.sizes.dp * int(served.flags.get(_PCP) or 1)


def _transfer_config(flags: Flags) -> Mapping[str, object]:
    return config if isinstance(config := flags.get("kv-transfer-config"), dict) else {}


def _connector(flags: Flags) -> tuple[str, str] | None:
    on_nixl = str(_transfer_config(flags).get("kv_connector", "Nixl")).startswith("Nixl")
    return ("nixl._api", "nixl") if on_nixl else None


def _split(prefill: Served, decode: Served) -> Iterator[Problem]:
    if not (_connector(prefill.flags) and _connector(decode.flags)):
        return
    yield from sizes_pair(prefill, decode, "tp", "NIXL")
    yield from sizes_pair(prefill, decode, "dcp", "NIXL")
    if decode.sizes.pp > 1 and _transfer_config(decode.flags).get("kv_role", "kv_consumer") == "kv_consumer":
        yield about_size("error", "pp", "NIXL cannot fill a decode that is a pipeline", "Give decode `pp: 1`")
    if int(decode.flags.get(_PCP) or 1) > 1:
        yield Problem("error", ("serve", _PCP), f"NIXL takes {_PCP} on prefill only", "Move it to `roles.prefill`")
    sent, taken = prefill.flags.get("block-size"), decode.flags.get("block-size")
    if isinstance(sent, int) and isinstance(taken, int) and sent and taken % sent:
        fact = f"NIXL cannot put prefill's blocks of {sent} tokens into decode's of {taken}"
        yield Problem("error", ("serve", "block-size"), fact, "Make decode's block-size a multiple of prefill's")
    extra = _transfer_config(decode.flags).get("kv_connector_extra_config")
    if isinstance(extra, dict) and not extra.get("enforce_handshake_compat", True):
        return
    yield from flags_agree(prefill.flags, decode.flags, HANDSHAKE_FLAGS, "NIXL")
    if prefill.model != decode.model:
        fact = f"NIXL needs the same model on both sides, but prefill has {prefill.model} and decode has {decode.model}"
        yield Problem("error", ("model",), fact, "Set it once, outside `roles`")


CHECKS = Checks(
    _layout,
    _split,
    _spread,
    _connector,
    as_written,
    overrides_flag="hf-overrides",
    all_to_all_flag="all2all-backend",
    port_flags=("port", "master-port", "data-parallel-rpc-port"),
    default_share=0.92,
    config_flag="hf-config-path",
)
