"""The changes of SGLang's flags that are worth trying against a failure."""

from collections.abc import Iterator

from orchestrator.engines.checks import Served
from orchestrator.engines.controls import (
    CODE,
    KERNELS,
    LINKS,
    MEMORY,
    STUCK,
    TRANSFER,
    Changes,
    Control,
    Failing,
    Shrinking,
)
from orchestrator.engines.launch import Flags
from orchestrator.engines.sglang.checks import ALL_TO_ALL, BACKEND, HANDSHAKE_FLAGS
from orchestrator.engines.sglang.flags import ATTENTION_DP
from orchestrator.engines.sglang.launch import GRAPH_SWITCHES, has_attention_dp, own_flags, spellings
from orchestrator.engines.sglang.split import TCP_SINCE
from orchestrator.spec.settings import DECODE, PREFILL

_ATTENTION = ("attention-backend", "prefill-attention-backend", "decode-attention-backend")
_GRAPH_CHOICES = ("cuda-graph-config", "cuda-graph-backend-decode", "cuda-graph-backend-prefill")
# The starts of the names of flags that SGLang takes only together.
_SPECULATION = ("speculative-",)
_ALL_TO_ALL = (ALL_TO_ALL, "deepep-", "enable-two-batch-overlap", "enable-single-batch-overlap")
_BALANCING = ("enable-eplb", "eplb-", "ep-num-redundant-experts", "ep-dispatch-algorithm")
_HOST_CACHE = ("enable-hierarchical-cache", "hicache-")


def _sign(field: str) -> str:
    """SGLang logs its settings once it has resolved them: as a dict, and in older releases as `name=value`."""
    return rf"\b{field.replace('-', '_')}(?:=|': )'?([\w.-]+)"


def _without(serve: Flags, starts: tuple[str, ...]) -> dict[tuple[str, ...], object]:
    return {("serve", name): None for name in serve if name.startswith(starts)}


def _setting(title: str, flag: str, value: object, needed: str | None = None) -> Control:
    return Control(title, {("serve", flag): value}, sign=_sign(flag), needed=needed)


def controls(failing: Failing) -> Iterator[Control]:
    serve, category = own_flags(failing.serve), failing.category
    if failing.gpus and category in KERNELS | STUCK | CODE | MEMORY:
        yield from _for_graphs(failing, serve)
    if failing.outcome != "start_failure" and category in STUCK | CODE | {"cuda_illegal_access"}:
        yield from _for_scheduling(failing, serve)
    if category in MEMORY | {"cuda_launch_config", "assertion"}:
        # Attention DP divides the limit among its ranks, and each needs a request.
        batch = serve.get("max-running-requests")
        fewer = max(batch // 4 if isinstance(batch, int) else 64, failing.sizes.dp)
        yield _setting("smaller batches", "max-running-requests", fewer)
    if category in MEMORY:
        yield from _for_memory(failing, serve)
    if failing.gpus and category in KERNELS | STUCK | CODE:
        yield from _for_kernels(serve)
    if failing.gpus and category in KERNELS | STUCK | LINKS:
        if serve.get(ALL_TO_ALL) not in (None, "none"):
            needed = f"with {ALL_TO_ALL} {serve[ALL_TO_ALL]}"
            yield Control(f"no {ALL_TO_ALL}", _without(serve, _ALL_TO_ALL), sign=_sign(ALL_TO_ALL), needed=needed)
        if failing.sizes.tp * failing.sizes.dp > 1 and not serve.get("disable-custom-all-reduce"):
            yield _setting("NCCL's all-reduce", "disable-custom-all-reduce", True, "with the custom all-reduce")
    over_rdma = failing.rdma and failing.role in (PREFILL, DECODE)
    if over_rdma and category in STUCK | LINKS | TRANSFER and not () < failing.release < TCP_SINCE:
        yield Control("KV over TCP", {("serve", BACKEND): "mooncake_tcp"}, needed="with KV over RDMA")


def _for_graphs(failing: Failing, serve: Flags) -> Iterator[Control]:
    if serve.get("disable-cuda-graph") or all(serve.get(name) for name in GRAPH_SWITCHES[:2]):
        return
    chosen = _without(serve, _GRAPH_CHOICES)  # A backend that is named would win over the switches.
    sign = _sign("disable_(?:decode_)?cuda_graph")
    yield Control("eager mode", {("serve", "enforce-eager"): True, **chosen}, None, sign, "not in eager mode")
    switch = GRAPH_SWITCHES[2 if () < failing.release < (0, 5, 14) else 1]
    if not (() < failing.release < (0, 5, 10) or chosen or serve.get(switch) or failing.role == DECODE):
        yield Control(
            "no prefill graphs", {("serve", switch): True}, "eager mode", _sign(switch), "with prefill graphs"
        )


def _for_scheduling(failing: Failing, serve: Flags) -> Iterator[Control]:
    if not serve.get("disable-overlap-schedule") and failing.sizes.pp == 1:  # A pipeline has none.
        yield _setting("no overlap scheduler", "disable-overlap-schedule", True, "with the overlap scheduler")
    if failing.role != DECODE:  # It computes no prompts, and has no prefix cache.
        if serve.get("chunked-prefill-size") != -1:
            yield _setting("no chunked prefill", "chunked-prefill-size", -1, "with chunked prefill")
        if not serve.get("disable-radix-cache"):
            changes = {("serve", "disable-radix-cache"): True, **_without(serve, _HOST_CACHE)}
            yield Control("no prefix cache", changes, sign=_sign("disable-radix-cache"), needed="with prefix caching")
    if serve.get("speculative-algorithm"):
        changes, sign = _without(serve, _SPECULATION), _sign("speculative-algorithm")
        yield Control("no speculative decoding", changes, sign=sign, needed="with speculative decoding")


def _for_memory(failing: Failing, serve: Flags) -> Iterator[Control]:
    if failing.category != "kv_cache_too_small":
        share, chunk = serve.get("mem-fraction-static"), serve.get("chunked-prefill-size")
        lower = round(share - 0.1, 2) if isinstance(share, float) else 0.7
        yield _setting("less memory for the cache", "mem-fraction-static", lower)
        if failing.role != DECODE:
            smaller = chunk // 2 if isinstance(chunk, int) and chunk > 1 else 2048
            yield _setting("smaller prefill chunks", "chunked-prefill-size", smaller)
    length = serve.get("context-length")
    yield _setting("a shorter context", "context-length", length // 2 if isinstance(length, int) else 8192)


def _for_kernels(serve: Flags) -> Iterator[Control]:
    if chosen := next((name for name in _ATTENTION if serve.get(name)), None):
        needed = f"with {chosen} {serve[chosen]}"
        yield Control("the default attention-backend", _without(serve, _ATTENTION), sign=_sign(chosen), needed=needed)
    else:
        needed = "with the default attention-backend"
        yield _setting("another attention-backend", "attention-backend", "triton", needed)
    if serve.get("moe-runner-backend") not in (None, "auto"):
        yield _setting("the default moe-runner-backend", "moe-runner-backend", None)
    if serve.get("enable-torch-compile"):
        yield _setting("no torch.compile", "enable-torch-compile", None, "with torch.compile")


def _completed(served: Served, changes: Changes) -> Changes:
    """Remove a flag's other name, and the flags that would undo a change of the layout."""
    flags, sizes = served.flags, served.sizes
    more: dict[tuple[str, ...], object] = {
        ("serve", other): None
        for path in changes
        if path[0] == "serve" and len(path) == 2
        for other in spellings(path[1])
        if other in flags
    }
    new = {path[1]: value for path, value in changes.items() if path[0] == "parallelism" and len(path) == 2}
    if new.keys() & {"tp", "dp", "expert_parallel"}:
        more |= _without(flags, ("ep-size",))
    if new.get("expert_parallel") is False:
        more |= _without(flags, (*_ALL_TO_ALL, *_BALANCING))
    if new.get("dp") == 1:
        more |= _without(flags, (ATTENTION_DP, "enable-dp-lm-head"))
    elif new and ATTENTION_DP not in flags and has_attention_dp(flags, sizes, served.nodes):
        more["serve", ATTENTION_DP] = True  # On one node and without EP, dp would turn into whole replicas.
    return {**changes, **{path: value for path, value in more.items() if path not in changes}}


SHRINKING = Shrinking(
    kept=frozenset(
        spelling
        for name in (
            *("mem-fraction-static", "context-length", "max-total-tokens", "cpu-offload-gb", ATTENTION_DP),
            *("load-format", "trust-remote-code", "revision", "download-dir", "model-impl", "device"),
            *("tokenizer-path", "tokenizer-mode", "skip-tokenizer-init"),
        )
        for spelling in spellings(name)
    ),
    together=(
        _SPECULATION,
        _ALL_TO_ALL,
        _BALANCING,
        _HOST_CACHE,
        ("enable-lora", "lora-", "max-lora", "max-loaded-loras", "max-host-loras", "max-device-loras"),
        ("enable-prefill-cp", "cp-strategy", "attn-cp-size"),
        ("enable-priority-scheduling", "retraction-policy"),
        *((name,) for name in (*HANDSHAKE_FLAGS, BACKEND)),
    ),
    of_a_split=("disaggregation-", "deepep-mode"),
    completed=_completed,
)
