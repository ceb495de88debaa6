"""The changes of vLLM's flags that are worth trying against a failure."""

import re
from collections.abc import Iterator

from orchestrator.engines.controls import CODE, KERNELS, LINKS, MEMORY, STUCK, Control, Failing, Shrinking
from orchestrator.engines.launch import Flags
from orchestrator.engines.vllm.checks import HANDSHAKE_FLAGS

SHRINKING = Shrinking(
    kept=frozenset(
        {"gpu-memory-utilization", "max-model-len", "kv-cache-memory-bytes", "cpu-offload-gb", "load-format"}
        | {"trust-remote-code", "config-format", "hf-config-path", "revision"}
        | {"tokenizer", "tokenizer-mode", "skip-tokenizer-init"}
    ),
    together=(
        ("enable-auto-tool-choice", "tool-call-parser", "tool-parser-plugin"),
        ("reasoning-parser",),
        ("enable-lora", "lora-modules", "max-loras", "max-lora-rank"),
        ("enable-eplb", "eplb-config"),
        ("enable-dbo", "all2all-backend"),
        *((name,) for name in (*HANDSHAKE_FLAGS, "block-size", "kv-transfer-config")),
    ),
    of_a_split=("kv-transfer-config",),
)

_OWN_FLAGS = {"compilation-config", "enforce-eager", "max-model-len", "max-num-seqs", "gpu-memory-utilization"}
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


def seems_to_run(failing: Failing) -> bool:
    """Tell whether a command of the user's own starts vLLM."""
    return bool(_OWN_FLAGS & failing.serve.keys() or re.search(r"\bvllm\b", str(failing.command)))


def controls(failing: Failing) -> Iterator[Control]:
    serve, gpus, category, release = failing.serve, failing.gpus, failing.category, failing.release
    config = serve.get("compilation-config")
    mode = config.get("cudagraph_mode") if isinstance(config, dict) else None
    if not serve.get("enforce-eager") and category in KERNELS | STUCK | CODE | MEMORY:
        yield Control("eager mode", {("serve", "enforce-eager"): True}, None, _SIGNS["eager"], "not in eager mode")
        if (gpus or mode) and mode not in ("PIECEWISE", "NONE") and not () < release < (0, 10, 1):
            graphs = {("serve", "compilation-config", "cudagraph_mode"): "PIECEWISE"}
            yield Control("piecewise graphs", graphs, "eager mode", _SIGNS["graphs"], "with full CUDA graphs")
    if failing.outcome != "start_failure" and category in STUCK | CODE | {"cuda_illegal_access"}:
        for title, name in (("no chunked prefill", "chunked-prefill"), ("no prefix cache", "prefix-caching")):
            changes = {("serve", f"enable-{name}"): False}
            yield Control(title, changes, sign=_SIGNS[name], needed=f"with {name.replace('-', ' ')}")
        if serve.get("speculative-config"):
            yield Control(
                "no speculative decoding", {("serve", "speculative-config"): None}, needed="with speculative decoding"
            )
    if category in MEMORY | {"cuda_launch_config", "assertion"}:
        batch = serve.get("max-num-seqs")
        yield Control(
            "smaller batches", {("serve", "max-num-seqs"): max(batch // 4, 1) if isinstance(batch, int) else 64}
        )
    if category in MEMORY:
        yield from _for_memory(serve, category)
    if gpus and category in KERNELS | STUCK | CODE:
        latent = re.search(r"(?i)mla|deepseek", f"{failing.model} {failing.cause}")
        yield _backend(failing, "attention-backend", "TRITON_MLA" if latent else "TRITON_ATTN")
        if serve.get("moe-backend"):
            yield Control("the default moe-backend", {("serve", "moe-backend"): None})
    if gpus and category in STUCK | LINKS and failing.sizes.expert_parallel:
        yield _backend(failing, "all2all-backend", "allgather_reducescatter")


def _for_memory(serve: Flags, category: str | None) -> Iterator[Control]:
    if category != "kv_cache_too_small":
        share = serve.get("gpu-memory-utilization")
        lower = round((share if isinstance(share, float) else 0.9) - 0.1, 2)
        yield Control("less memory for the cache", {("serve", "gpu-memory-utilization"): lower})
    length = serve.get("max-model-len")
    yield Control("a shorter context", {("serve", "max-model-len"): length // 2 if isinstance(length, int) else 8192})


def _backend(failing: Failing, flag: str, plain: str) -> Control:
    """Switch a chosen backend to the default, or the default to the plainest. An unknown release counts as new."""
    variable = "VLLM_" + flag.upper().replace("-", "_")
    if chosen := failing.env.get(variable) or failing.serve.get(flag):
        path = ("env", variable) if variable in failing.env else ("serve", flag)
        return Control(f"the default {flag}", {path: None}, sign=_SIGNS[flag], needed=f"with {flag} {chosen}")
    old = () < failing.release < _FLAG_SINCE[flag]
    path = ("env", variable) if old else ("serve", flag)
    return Control(f"another {flag}", {path: plain}, sign=_SIGNS[flag], needed=f"with the default {flag}")
