"""The single changes worth trying against a failure. Pure."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.investigate.vary import Changes
from orchestrator.plan.archs import release_of
from orchestrator.plan.cells import Cell
from orchestrator.verdict.judge import Verdict
from orchestrator.verdict.logs.source import blocks

_KERNELS = {"cuda_launch_config", "cuda_illegal_access", "cuda_arch_mismatch", "native_crash"}
_STUCK = {"engine_stall", "nccl_timeout"}
_LINKS = {"nccl_error", "network_config", "ray_placement", "ray_node_lost", "shared_memory", "version_mismatch"}
_MEMORY = {"gpu_oom", "host_oom", "kv_cache_too_small"}
_CODE = {"assertion", "exception", "wrong_output"}
_VLLMS_OWN = {"compilation-config", "enforce-eager", "max-model-len", "max-num-seqs", "gpu-memory-utilization"}
# The releases in which a flag took over from a variable.
_FLAG_SINCE = {"attention-backend": (0, 13), "all2all-backend": (0, 11, 1)}
# Some models choose for themselves, whatever the flag says.
_SIGNS = {
    "eager": r"enforce_eager=(\w+)",
    "graphs": r"Capturing CUDA graphs \((?:[\w -]+, )?(\w+)\)",
    "chunked-prefill": r"(?:enable_chunked_prefill|chunked_prefill_enabled)=(\w+)",
    "prefix-caching": r"enable_prefix_caching=(\w+)",
    "attention-backend": r"(?i)Using (?:\w+\.)?([\w -]*?(?:attn|attention|mla)[\w -]*?|flashinfer) backend",
    "all2all-backend": r"Using ([\w -]+) all2all (?:manager|backend)",
}


@dataclass(frozen=True)
class Control:
    title: str
    changes: Changes
    needs: str | None = None
    """A control that must have passed, since it turns off all that this one does and more."""
    sign: str | None = None
    """A pattern for the place in the engine's log that says what the changed setting came to."""
    needed: str | None = None
    """If the control passes, this phrase says what the failure needs."""


def controls_for(cell: Cell, verdict: Verdict, packages: Mapping[str, str]) -> Iterator[Control]:
    """Yield the changes to try against a verdict. `packages` are the engine's, with their versions."""
    category = "wrong_output" if verdict.outcome == "wrong_output" else verdict.category
    serve, sizes, vllm = cell.settings.serve, cell.topology.parallelism, cell.settings.engine == "vllm"
    if vllm or _VLLMS_OWN & serve.keys() or re.search(r"\bvllm\b", str(cell.settings.command)):
        yield from _of_the_engine(cell, verdict, category, release_of(packages.get("vllm", "")))
    if not vllm:
        return
    if sizes.expert_parallel and category in _KERNELS | _STUCK | _CODE | _LINKS:
        yield Control(
            "no expert parallelism", {("parallelism", "expert_parallel"): False}, needed="with expert parallelism"
        )
    if sizes.tp * sizes.pp * sizes.dp > 1 and category in _STUCK | _LINKS | _CODE:
        other = "native" if cell.topology.launcher == "ray" else "ray"
        if other == "native" or "ray" in packages:
            yield Control(
                f"the {other} launcher", {("launcher",): other}, needed=f"with the {cell.topology.launcher} launcher"
            )
    if sizes.tp > 1 and sizes.pp == sizes.dcp == 1 and cell.layout.nodes > 1 and category in _STUCK | _LINKS:
        split = {("parallelism", "tp"): sizes.tp // cell.layout.nodes, ("parallelism", "pp"): cell.layout.nodes}
        yield Control("a pipeline between nodes", split)
    if category in _KERNELS | _STUCK | _CODE | _LINKS:
        halvable = [key for key in ("dcp", "dp", "pp", "tp") if getattr(sizes, key) > 1]
        for key in halvable[:2]:
            size = getattr(sizes, key)
            yield Control("a smaller layout", {("parallelism", key): size // 2}, needed=f"with {key.upper()} {size}")


def took_effect(control: Control, before: Path, after: Path) -> bool | None:
    """Compare what the logs of two attempts say of the control's setting. Return None if they do not say."""

    def said(attempt: Path) -> set[bytes]:
        starts = (next(iter(blocks(log)), b"") for log in attempt.glob("nodes/*/serve.log"))
        return {found for text in starts for found in re.findall(str(control.sign).encode(), text)}

    old, new = (said(before), said(after)) if control.sign else (set(), set())
    return old != new if old and new else None


def _of_the_engine(cell: Cell, verdict: Verdict, category: str | None, release: tuple[int, ...]) -> Iterator[Control]:
    serve, gpus = cell.settings.serve, cell.topology.gpus
    config = serve.get("compilation-config")
    mode = config.get("cudagraph_mode") if isinstance(config, dict) else None
    if not serve.get("enforce-eager") and category in _KERNELS | _STUCK | _CODE | _MEMORY:
        yield Control("eager mode", {("serve", "enforce-eager"): True}, None, _SIGNS["eager"], "not in eager mode")
        if (gpus or mode) and mode not in ("PIECEWISE", "NONE") and not () < release < (0, 10, 1):
            graphs = {("serve", "compilation-config", "cudagraph_mode"): "PIECEWISE"}
            yield Control("piecewise graphs", graphs, "eager mode", _SIGNS["graphs"], "with full CUDA graphs")
    if verdict.outcome != "start_failure" and category in _STUCK | _CODE | {"cuda_illegal_access"}:
        for title, name in (("no chunked prefill", "chunked-prefill"), ("no prefix cache", "prefix-caching")):
            changes = {("serve", f"enable-{name}"): False}
            yield Control(title, changes, sign=_SIGNS[name], needed=f"with {name.replace('-', ' ')}")
        if serve.get("speculative-config"):
            yield Control(
                "no speculative decoding", {("serve", "speculative-config"): None}, needed="with speculative decoding"
            )
    if category in _MEMORY | {"cuda_launch_config", "assertion"}:
        batch = serve.get("max-num-seqs")
        yield Control(
            "smaller batches", {("serve", "max-num-seqs"): max(batch // 4, 1) if isinstance(batch, int) else 64}
        )
    if category in _MEMORY:
        yield from _for_memory(serve, category)
    if gpus and category in _KERNELS | _STUCK | _CODE:
        latent = re.search(r"(?i)mla|deepseek", f"{cell.settings.model} {verdict.root_cause}")
        yield _backend(cell, "attention-backend", "TRITON_MLA" if latent else "TRITON_ATTN", release)
        if serve.get("moe-backend"):
            yield Control("the default moe-backend", {("serve", "moe-backend"): None})
    if gpus and category in _STUCK | _LINKS and cell.topology.parallelism.expert_parallel:
        yield _backend(cell, "all2all-backend", "allgather_reducescatter", release)


def _for_memory(serve: dict[str, object], category: str | None) -> Iterator[Control]:
    if category != "kv_cache_too_small":
        share = serve.get("gpu-memory-utilization")
        lower = round((share if isinstance(share, float) else 0.9) - 0.1, 2)
        yield Control("less memory for the cache", {("serve", "gpu-memory-utilization"): lower})
    length = serve.get("max-model-len")
    yield Control("a shorter context", {("serve", "max-model-len"): length // 2 if isinstance(length, int) else 8192})


def _backend(cell: Cell, flag: str, plain: str, release: tuple[int, ...]) -> Control:
    """Switch a chosen backend to the default, or the default to the plainest. An unknown release counts as new."""
    variable = "VLLM_" + flag.upper().replace("-", "_")
    if chosen := cell.settings.env.get(variable) or cell.settings.serve.get(flag):
        path = ("env", variable) if variable in cell.settings.env else ("serve", flag)
        return Control(f"the default {flag}", {path: None}, sign=_SIGNS[flag], needed=f"with {flag} {chosen}")
    old = () < release < _FLAG_SINCE[flag]
    path = ("env", variable) if old else ("serve", flag)
    return Control(f"another {flag}", {path: plain}, sign=_SIGNS[flag], needed=f"with the default {flag}")
