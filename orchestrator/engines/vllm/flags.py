"""How vLLM's flags are read."""

import re
from collections.abc import Iterator
from typing import Any

from orchestrator.spec.flags import Backend, Dialect, KeyPath, layout_size, refuse_hidden, typed
from orchestrator.spec.scalars import Plain

# vLLM reads these secrets from the environment too, which keeps them out of argv.
SECRET_FLAGS = {"api-key": "VLLM_API_KEY", "hf-token": "HF_TOKEN"}

_ALIASES = {
    "tp": "tensor-parallel-size",
    "pp": "pipeline-parallel-size",
    "dp": "data-parallel-size",
    "dcp": "decode-context-parallel-size",
    "pcp": "prefill-context-parallel-size",
    "dpl": "data-parallel-size-local",
    "dpr": "data-parallel-start-rank",
    "dpn": "data-parallel-rank",
    "dpa": "data-parallel-address",
    "dpp": "data-parallel-rpc-port",
    "dpb": "data-parallel-backend",
    "dph": "data-parallel-hybrid-lb",
    "dpe": "data-parallel-external-lb",
    "dpm": "data-parallel-multi-port-external-lb",
    "ep": "enable-expert-parallel",
    "n": "nnodes",
    "r": "node-rank",
    "cc": "compilation-config",
    "sc": "speculative-config",
    "ac": "attention-config",
    "O": "optimization-level",
    "q": "quantization",
    "asc": "api-server-count",
}

# Flags that are settings of the playbook under another name.
_SETTINGS = {
    "tensor-parallel-size": ("parallelism", "tp"),
    "pipeline-parallel-size": ("parallelism", "pp"),
    "data-parallel-size": ("parallelism", "dp"),
    "decode-context-parallel-size": ("parallelism", "dcp"),
    "enable-expert-parallel": ("parallelism", "expert_parallel"),
    "distributed-executor-backend": ("launcher",),
    "data-parallel-backend": ("launcher",),
    "model": ("model",),
}
# vLLM takes any unambiguous prefix of a flag. These would otherwise change the layout behind the plan's back.
_SHORTEST_PREFIXES = {
    "tensor-parallel-size": "tensor-",
    "pipeline-parallel-size": "pipeline",
    "decode-context-parallel-size": "decode-c",
    "prefill-context-parallel-size": "prefill-c",
    "enable-expert-parallel": "enable-expert",
    "distributed-executor-backend": "distributed-e",
}
_SIZES = ("prefill-context-parallel-size", "data-parallel-size-local")
_PER_NODE = {"nnodes", "node-rank", "master-addr", "headless", "data-parallel-address", "data-parallel-start-rank"}


def _read_flag(written: str, nested: list[str], value: Any) -> Iterator[tuple[KeyPath, Any]]:
    name = _name(written)
    if level := re.fullmatch(r"O([0-3])", name):
        name, value = "optimization-level", Plain(level[1])
    value = typed(name, nested, value, json_objects=True)
    if name.startswith("no-") and isinstance(value, bool):
        name, value = name.removeprefix("no-"), not value
    refuse_hidden(name, _PER_NODE)
    if name in SECRET_FLAGS and (nested or isinstance(value, list | dict)):
        raise ValueError(f"--{name} travels in a variable, which holds one value. Give one")
    if name in _SIZES and (nested or value is not None):
        value = layout_size(name, nested, value)
    if name in _SETTINGS and not nested:
        path = _SETTINGS[name]
        yield path, None if value is None else _backend(name, value) if path == ("launcher",) else Plain(value)
        return
    if name.endswith("-config"):
        nested[:1] = [part.replace("-", "_") for part in nested[:1]]
        if isinstance(value, dict) and not nested:
            value = {part.replace("-", "_"): item for part, item in value.items()}
    yield ("serve", name, *nested), value


def _name(written: str) -> str:
    name = written.lstrip("-").replace("_", "-")
    for full, prefix in _SHORTEST_PREFIXES.items():
        if name.startswith(prefix) and full.startswith(name):
            return full
    return _ALIASES.get(name, name)


def _backend(flag: str, value: Any) -> Backend:
    backend = Backend("native" if value in ("mp", "uni") else value)
    backend.flag, backend.written = flag, str(value)
    return backend


DIALECT = Dialect(
    _read_flag,
    commands=("vllm serve", "python -m vllm.entrypoints.openai.api_server"),
    takes_model=True,
    repeatable=("middleware",),
    secret_flags=SECRET_FLAGS,
)
