"""Which of a model repository's files an engine reads."""

import re
from collections.abc import Iterable

_SUPPORT = re.compile(r".*\.(json|txt|py|jinja|yaml|model|tiktoken|spm|bpe|vocab|codes)|.*tokenizer\.model\.v\w+")
# Exports for other runtimes, and what training and evaluation left behind.
_OTHER_USE = re.compile(
    r"(.*/)?\..*|(original|onnx|openvino|coreml|metal|gguf|tflite|runs|logs|assets|evals?|checkpoint[^/]*)/.*"
)
# Best first. `consolidated` is a second copy in Mistral's layout, and `.fp16.` one in another precision.
_WEIGHT_FORMATS = [
    re.compile(pattern)
    for pattern in (
        r"(?!consolidated|.*\.(fp16|bf16|fp32)[.-])[^/]*\.safetensors",
        r"[^/]*\.safetensors",
        r"pytorch_model[^/]*\.bin",
        r"(?!optimizer|scheduler|scaler|rng_state)[^/]*\.pth?",
    )
]


def weight_files(names: Iterable[str]) -> list[str]:
    """The weights in the best format on offer."""
    names = sorted(names)
    for pattern in _WEIGHT_FORMATS:
        if found := [name for name in names if pattern.fullmatch(name)]:
            # An embedding model keeps its last layers in numbered folders.
            return found + [name for name in names if re.match(r"\d+_", name) and pattern.fullmatch(_base(name))]
    return []


def needed_files(names: Iterable[str], *, weights: bool) -> list[str]:
    """Configs, tokenizer and remote code, then one format of weights."""
    names = sorted(names)
    chosen = weight_files(names)

    def indexes_other_weights(name: str) -> bool:
        stem, _, suffix = name.removesuffix(".index.json").rpartition(".")
        ours = any(file.startswith(stem) and file.endswith(suffix) for file in chosen)
        return name.endswith(".index.json") and not ours and not (stem == "model" and suffix == "safetensors")

    support = [
        name
        for name in names
        if _SUPPORT.fullmatch(name) and not _OTHER_USE.fullmatch(name) and not indexes_other_weights(name)
    ]
    return support + chosen if weights else support


def looks_complete(names: Iterable[str], *, weights: bool) -> bool:
    """A judgement from names alone, for a copy whose repository cannot be asked: config, tokenizer and every shard."""
    present = set(names)
    if not present & {"config.json", "params.json"}:
        return False
    has_tokenizer = present & {"tokenizer.json", "tekken.json", "vocab.txt"} or {"vocab.json", "merges.txt"} <= present
    if not (has_tokenizer or any(name.endswith((".model", ".tiktoken")) for name in present)):
        return False
    if not weights:
        return True
    found = weight_files(present)
    totals = [int(match[1]) for name in found if (match := re.search(r"-\d+-of-(\d+)\.", name))]
    return bool(found) and len(totals) >= max(totals, default=0)


def _base(name: str) -> str:
    return name.rpartition("/")[2]
