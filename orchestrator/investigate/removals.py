"""What a failing cell may be able to do without, in groups that can start. Pure."""

import re
from collections.abc import Iterator

from orchestrator.investigate.vary import Changes
from orchestrator.plan.cells import Cell
from orchestrator.secrets import is_secret

# Without these the engine would take more memory or a download, or could not load the model at all.
_KEPT = {
    "gpu-memory-utilization",
    "max-model-len",
    "kv-cache-memory-bytes",
    "cpu-offload-gb",
    "load-format",
    "trust-remote-code",
    "config-format",
    "tokenizer",
    "tokenizer-mode",
    "skip-tokenizer-init",
    "hf-config-path",
    "revision",
}
# vLLM refuses to start with only a part of one of these sets.
_TOGETHER = (
    ("enable-auto-tool-choice", "tool-call-parser", "tool-parser-plugin"),
    ("reasoning-parser", "reasoning-parser-plugin"),
    ("enable-lora", "lora-modules", "max-loras", "max-lora-rank"),
    ("enable-eplb", "eplb-config"),
    ("enable-dbo", "all2all-backend"),
)
_VAGUE = {"vllm", "use", "enable", "enabled", "disable", "max", "num", "size", "config", "model", "torch", "cuda"}


def removals(cell: Cell) -> Iterator[Changes]:
    """Yield the changes that leave the model the memory it had."""
    settings = cell.settings
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in settings.serve:
        if name not in _KEPT and not is_secret(name):
            groups.setdefault(next((one for one in _TOGETHER if name in one), (name,)), []).append(name)
    yield from ({("serve", name): None for name in names} for names in groups.values())
    yield from ({("env", name): None} for name in settings.env if not is_secret(name))
    if cell.engine.traits.managed and settings.serve.get("load-format") != "dummy" and not settings.checks:
        yield {("serve", "load-format"): "dummy"}


def layouts(cell: Cell) -> Iterator[Changes]:
    """Yield the changes to a plainer layout, on which the model may not fit."""
    sizes = cell.topology.parallelism
    if not cell.engine.traits.managed:
        return
    if sizes.expert_parallel:
        yield {("parallelism", "expert_parallel"): False}
    yield from ({("parallelism", key): 1} for key in ("dcp", "dp", "pp", "tp") if getattr(sizes, key) > 1)
    if cell.topology.launcher == "ray":
        yield {("launcher",): "native"}


def is_named(changes: Changes, error: str) -> bool:
    """Return whether the error of a start speaks of one of these settings, or of the library that it switches."""
    text = f" {' '.join(re.findall('[a-z0-9]+', error.lower()))} "
    for path in changes:
        words = [word for word in re.findall("[a-z0-9]+", path[-1].lower()) if word not in _VAGUE]
        spellings = [" ".join(words), "".join(words), *(word for word in words if len(word) > 8)]
        if words and any(f" {spelling} " in text for spelling in spellings):
            return True
    return False
