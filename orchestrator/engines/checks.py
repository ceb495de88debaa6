"""What `doctor` may ask of an engine, and the rules that engines share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from orchestrator.engines.launch import Flags
from orchestrator.spec.settings import DECODE, PREFILL, SERVE
from orchestrator.spec.topology import Parallelism

Severity = Literal["error", "warning", "not_checked"]


@dataclass(frozen=True)
class Served:
    """One replica's settings, with its flags as they are written."""

    model: str | None
    flags: Flags
    sizes: Parallelism
    nodes: int
    role: str = SERVE


@dataclass(frozen=True)
class ModelShape:
    """A size is None where the config leaves it to the model's code."""

    heads: int | None
    kv_heads: int | None
    layers: int | None
    stored_layers: int | None
    """Before a flag overrides the config."""
    experts: int | None
    """0 for a model that is certainly dense."""
    mla: bool
    quantized: bool


@dataclass(frozen=True)
class Problem:
    severity: Severity
    key: tuple[str, ...]
    """The setting to blame."""
    fact: str
    remedy: str = ""


@dataclass(frozen=True)
class Checks:
    layout: Callable[[Served, ModelShape], Iterable[Problem]]
    """What keeps a model from being split by these sizes."""
    split: Callable[[Served, Served], Iterable[Problem]]
    """What keeps KV from moving from this prefill to this decode."""
    spread: Callable[[Served], tuple[int, int]]
    """Over how many more ranks than tp × pp the dense weights spread at most, and over how many the experts."""
    connector: Callable[[Flags], tuple[str, str] | None]
    """The module that a split imports to move KV, and its distribution, where they are known."""
    written_as: Callable[[str, Flags], str | None]
    """The name under which the playbook has a flag of the command line."""
    overrides_flag: str
    """It changes the model's config."""
    all_to_all_flag: str
    port_flags: tuple[str, ...]
    default_share: float | None
    """The share of each GPU that it reserves. This is None if it works one out for itself."""
    shares_free_memory: bool = False
    """Whether that is a share of the memory that is free at its start, and not of all."""
    config_flag: str | None = None
    """It names another model, whose config is used."""
    devices_flag: str | None = None
    """It lists the RDMA devices for KV."""


def as_written(flag: str, flags: Flags) -> str | None:
    return next((name for name in (flag, flag.lstrip("-"), flag.removeprefix("--no-")) if name in flags), None)


def about_size(severity: Severity, key: str, fact: str, remedy: str = "") -> Problem:
    return Problem(severity, ("parallelism", key), fact, remedy)


def unstated(served: Served, key: str, what: str) -> Problem:
    return about_size("not_checked", key, f"the config of {served.model} does not state its number of {what}")


def heads_and_layers(served: Served, shape: ModelShape) -> Iterator[Problem]:
    tp, pp, model, heads = served.sizes.tp, served.sizes.pp, served.model, shape.heads
    if tp > 1 and heads is None:
        yield unstated(served, "tp", "attention heads")
    elif heads:
        kv = 1 if shape.mla else shape.kv_heads or 1
        usable = [size for size in range(1, min(heads, 128) + 1) if heads % size == 0 and nest(kv, size)]
        remedy = f"Use a tp of {', '.join(map(str, usable))}, and pp or dp for the other ranks"
        if heads % tp:
            yield about_size("error", "tp", f"tp {tp} does not divide the {heads} attention heads of {model}", remedy)
        elif not nest(kv, tp):
            fact = f"tp {tp} is neither a divisor nor a multiple of the {kv} KV heads of {model}"
            yield about_size("error", "tp", fact, remedy)
    if pp > 1 and shape.layers is None:
        yield unstated(served, "pp", "layers")
    elif shape.layers and pp > shape.layers:
        fact = f"pp {pp} is more than the {shape.layers} layers of {model}"
        yield about_size("error", "pp", fact, f"Lower pp to {shape.layers} or less")


def nest(one: int, other: int) -> bool:
    return 0 in (one % other, other % one)


def sizes_pair(prefill: Served, decode: Served, key: str, connector: str) -> Iterator[Problem]:
    one, other = getattr(prefill.sizes, key), getattr(decode.sizes, key)
    if not nest(one, other):
        fact = f"{connector} cannot pair {PREFILL}'s {key} {one} with {DECODE}'s {key} {other}"
        yield about_size("error", key, fact, "Make one a multiple of the other")


_SPELLINGS = {"half": "float16", "float": "float32", "bf16": "bfloat16", "auto": None}


def flags_agree(prefill: Flags, decode: Flags, names: Iterable[str], connector: str) -> Iterator[Problem]:
    """A flag that only one role has is a warning, since the other's default may come to the same."""
    for name in names:
        values: Mapping[str, object] = {
            role: _SPELLINGS.get(text := str(flags.get(name) or "auto").lower(), text)
            for role, flags in ((PREFILL, prefill), (DECODE, decode))
        }
        if values[PREFILL] != values[DECODE]:
            has = " and ".join(f"{role} has {value or 'the default'}" for role, value in values.items())
            fact = f"{connector} needs the same {name} on both sides, but {has}"
            severity: Severity = "error" if all(values.values()) else "warning"
            yield Problem(severity, ("serve", name), fact, "Set it once, outside `roles`")
