"""The single changes worth trying against a failure. Pure."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from orchestrator.investigate.vary import Changes
from orchestrator.plan.cells import Cell
from orchestrator.verdict.judge import Verdict

_KERNELS = {"cuda_launch_config", "cuda_illegal_access", "cuda_arch_mismatch", "native_crash"}
_STUCK = {"engine_stall", "nccl_timeout"}
_LINKS = {"nccl_error", "network_config", "ray_placement", "ray_node_lost", "shared_memory", "version_mismatch"}
_MEMORY = {"gpu_oom", "host_oom", "kv_cache_too_small"}
_CODE = {"assertion", "exception", "wrong_output"}
_VLLMS_OWN = {"compilation-config", "enforce-eager", "max-model-len", "max-num-seqs", "gpu-memory-utilization"}
# The releases in which a flag took over from a variable.
_FLAG_SINCE = {"attention-backend": (0, 13), "all2all-backend": (0, 11, 1)}


@dataclass(frozen=True)
class Control:
    title: str
    changes: Changes
    needs: str | None = None
    """A control that must have passed, since it turns off all that this one does and more."""


def controls_for(cell: Cell, verdict: Verdict, packages: Mapping[str, str]) -> Iterator[Control]:
    """Yield the changes to try against a verdict. `packages` are the engine's, with their versions."""
    category = "wrong_output" if verdict.outcome == "wrong_output" else verdict.category
    serve, sizes, vllm = cell.settings.serve, cell.topology.parallelism, cell.settings.engine == "vllm"
    if vllm or _VLLMS_OWN & serve.keys() or re.search(r"\bvllm\b", str(cell.settings.command)):
        release = tuple(map(int, re.findall(r"\d+", packages.get("vllm", "").partition("+")[0])[:3]))
        yield from _of_the_engine(cell, verdict, category, release)
    if not vllm:
        return
    if sizes.expert_parallel and category in _KERNELS | _STUCK | _CODE | _LINKS:
        yield Control("no expert parallelism", {("parallelism", "expert_parallel"): False})
    if sizes.tp * sizes.pp * sizes.dp > 1 and category in _STUCK | _LINKS | _CODE:
        other = "native" if cell.topology.launcher == "ray" else "ray"
        if other == "native" or "ray" in packages:
            yield Control(f"the {other} launcher", {("launcher",): other})
    if sizes.tp > 1 and sizes.pp == sizes.dcp == 1 and cell.layout.nodes > 1 and category in _STUCK | _LINKS:
        split = {("parallelism", "tp"): sizes.tp // cell.layout.nodes, ("parallelism", "pp"): cell.layout.nodes}
        yield Control("a pipeline between nodes", split)
    if category in _KERNELS | _STUCK | _CODE | _LINKS:
        halvable = [key for key in ("dcp", "dp", "pp", "tp") if getattr(sizes, key) > 1]
        for key in halvable[:2]:
            yield Control("a smaller layout", {("parallelism", key): getattr(sizes, key) // 2})


def _of_the_engine(cell: Cell, verdict: Verdict, category: str | None, release: tuple[int, ...]) -> Iterator[Control]:
    serve, gpus = cell.settings.serve, cell.topology.gpus
    config = serve.get("compilation-config")
    mode = config.get("cudagraph_mode") if isinstance(config, dict) else None
    if not serve.get("enforce-eager") and category in _KERNELS | _STUCK | _CODE | _MEMORY:
        yield Control("eager mode", {("serve", "enforce-eager"): True})
        if (gpus or mode) and mode not in ("PIECEWISE", "NONE") and not () < release < (0, 10, 1):
            graphs = {("serve", "compilation-config", "cudagraph_mode"): "PIECEWISE"}
            yield Control("piecewise graphs", graphs, needs="eager mode")
    if verdict.outcome != "start_failure" and category in _STUCK | _CODE | {"cuda_illegal_access"}:
        yield Control("no chunked prefill", {("serve", "enable-chunked-prefill"): False})
        yield Control("no prefix cache", {("serve", "enable-prefix-caching"): False})
        if serve.get("speculative-config"):
            yield Control("no speculative decoding", {("serve", "speculative-config"): None})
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
    if variable in cell.settings.env or flag in cell.settings.serve:
        return Control(
            f"the default {flag}", {("env", variable) if variable in cell.settings.env else ("serve", flag): None}
        )
    old = () < release < _FLAG_SINCE[flag]
    return Control(f"another {flag}", {("env", variable) if old else ("serve", flag): plain})
