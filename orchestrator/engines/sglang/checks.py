"""What SGLang refuses, or runs badly, and its own validation does not see before the weights load."""

from collections.abc import Iterator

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
from orchestrator.engines.sglang.flags import ATTENTION_DP
from orchestrator.engines.sglang.launch import GRAPH_SWITCHES, has_attention_dp, spellings
from orchestrator.spec.settings import DECODE

ALL_TO_ALL, BACKEND = "moe-a2a-backend", "disaggregation-transfer-backend"
HANDSHAKE_FLAGS = ("page-size", "kv-cache-dtype")
"""Decode compares these with prefill's."""
_CONNECTORS = {"mooncake": ("mooncake.engine", "mooncake-transfer-engine"), "nixl": ("nixl._api", "nixl")}


def _group(served: Served) -> int:
    """Return how many attention replicas share one `--tp-size`."""
    return served.sizes.dp if has_attention_dp(served.flags, served.sizes, served.nodes) else 1


def _layout(served: Served, shape: ModelShape) -> Iterator[Problem]:
    sizes, model = served.sizes, served.model
    yield from heads_and_layers(served, shape)
    yield from _experts(served, shape)
    if shape.experts == 0 and _group(served) > 1:
        fact = f"dp {sizes.dp} is attention DP here, which SGLang lacks for many dense models like {model}"
        remedy = f"Write `roles: {{serve: {{replicas: {sizes.dp}}}}}` instead of dp"
        yield about_size("warning", "dp", fact, remedy if served.nodes > 1 else f"Set `{ATTENTION_DP}: false`")
    if served.role == DECODE and sizes.dcp > 1 and not shape.mla:
        fact = f"a decode with dcp takes KV only for latent attention (MLA), which {model} does not have"
        yield about_size("error", "dcp", fact, "Give decode `dcp: 1`")


def _experts(served: Served, shape: ModelShape) -> Iterator[Problem]:
    flags, model, ranks = served.flags, served.model, served.sizes.tp * _group(served)
    key: tuple[str, ...] = ("parallelism", "expert_parallel")
    if str(flags.get(ALL_TO_ALL) or "none") != "none":  # SGLang then takes every rank, whatever `--ep-size` says.
        key = key if served.sizes.expert_parallel else ("serve", ALL_TO_ALL)
    elif isinstance(chosen := flags.get("ep-size"), int):
        if ranks % chosen:
            fact = f"ep-size {chosen} does not divide the {ranks} ranks that share the experts"
            yield Problem("error", ("serve", "ep-size"), fact, f"Use a divisor of {ranks}")
        key, ranks = ("serve", "ep-size"), chosen
    elif not served.sizes.expert_parallel:
        return
    spare = flags.get("ep-num-redundant-experts")
    if ranks > 1 and shape.experts is None:
        yield unstated(served, "expert_parallel", "experts")
    elif shape.experts == 0:
        yield Problem("warning", key, f"expert parallelism is on, but {model} has no experts", "Turn it off")
    elif shape.experts and (experts := shape.experts + (spare if isinstance(spare, int) else 0)) % ranks:
        fact = f"the expert-parallel size {ranks} does not divide the {experts} experts of {model}"
        yield Problem("error", key, fact, f"Make it a divisor of {experts}, or change ep-num-redundant-experts")


def _spread(served: Served) -> tuple[int, int]:
    """Attention DP copies only the attention's weights. Whole replicas share nothing."""
    return _group(served), _group(served)


def _backend(flags: Flags) -> str:
    return str(flags.get(BACKEND) or "mooncake").removesuffix("_tcp")


def _split(prefill: Served, decode: Served) -> Iterator[Problem]:
    sends, takes = prefill.sizes, decode.sizes
    if _backend(prefill.flags) != _backend(decode.flags):
        fact = f"prefill sends KV with {_backend(prefill.flags)}, but decode takes it with {_backend(decode.flags)}"
        yield Problem("error", ("serve", BACKEND), fact, "Set it once, outside `roles`")
    elif (prefill.flags.get(BACKEND) == "mooncake_tcp") != (decode.flags.get(BACKEND) == "mooncake_tcp"):
        fact = "only one of prefill and decode is told to move KV over TCP"
        yield Problem("warning", ("serve", BACKEND), fact, "Set it once, outside `roles`")
    yield from flags_agree(prefill.flags, decode.flags, HANDSHAKE_FLAGS, "SGLang")
    yield from sizes_pair(prefill, decode, "tp", "SGLang")
    if takes.pp not in (1, sends.pp):
        fact = f"SGLang cannot pair prefill's pp {sends.pp} with decode's pp {takes.pp}"
        yield about_size("error", "pp", fact, "Give decode `pp: 1`, or the same as prefill")
    if sends.dcp not in (1, takes.dcp):
        fact = f"SGLang cannot pair prefill's dcp {sends.dcp} with decode's dcp {takes.dcp}"
        yield about_size("error", "dcp", fact, "Give prefill `dcp: 1`, or the same as decode")


def _written_as(flag: str, flags: Flags) -> str | None:
    name = flag.lstrip("-")
    names = spellings("disable-cuda-graph" if name in GRAPH_SWITCHES else name)
    return as_written(flag, flags) or next((one for one in names if one in flags), None)


CHECKS = Checks(
    _layout,
    _split,
    _spread,
    lambda flags: _CONNECTORS.get(_backend(flags)),
    _written_as,
    overrides_flag="json-model-override-args",
    all_to_all_flag=ALL_TO_ALL,
    port_flags=("port", "nccl-port", "disaggregation-bootstrap-port"),
    default_share=None,
    shares_free_memory=True,
    devices_flag="disaggregation-ib-device",
)
