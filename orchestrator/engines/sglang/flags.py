"""How SGLang's flags are read.

SGLang's `--tp-size` counts every rank of an attention-DP group, where our `tp` is one replica's, as in vLLM.
"""

from collections.abc import Iterator
from typing import Any

from orchestrator.spec.flags import Dialect, KeyPath, Sections, layout_size, refuse_hidden, typed
from orchestrator.spec.scalars import Plain

ATTENTION_DP = "enable-dp-attention"
"""This stays among a cell's flags as the choice between attention DP and whole replicas, in every release."""

# SGLang takes any unambiguous prefix of a flag. These would otherwise change the layout behind the plan's back.
_SPELLINGS = {
    "tp-size": ("tp", "tensor-parallel-size"),
    "pp-size": ("pp", "pipeline-parallel-size"),
    "dp-size": ("dp", "data-parallel-size"),
    "dcp-size": ("dcp", "decode-context-parallel-size"),
    "ep-size": ("ep", "expert-parallel-size"),
    "attn-dp-size": ("attn-dp", "attention-data-parallel-size"),
}
_ALIASES = {"model-path": "model", "nccl-init-addr": "dist-init-addr"}
_PER_NODE = ("nnodes", "node-rank", "dist-init-addr")


class _AllRanks(Plain):
    """A size that was written as `--tp-size`."""


class _Replicas(Plain):
    """A size that was written as `--dp-size`."""


def _read_flag(written: str, nested: list[str], value: Any) -> Iterator[tuple[KeyPath, Any]]:
    name = _name(written)
    value = typed(name, nested, value, json_objects=True)
    refuse_hidden(name, _PER_NODE)
    if name == "use-ray":
        raise ValueError("--use-ray would start the ranks behind the plan's back. Remove it")
    if name == "model" and not nested:
        yield ("model",), None if value is None else Plain(value)
    elif name not in _SPELLINGS:
        yield ("serve", name, *nested), value
    elif name == "ep-size":
        size = None if value is None else layout_size(name, nested, value)
        if size:  # Without a size of its own, `expert_parallel` takes every rank.
            yield ("parallelism", "expert_parallel"), Plain(size > 1)
        yield ("serve", name), size
    else:
        kind = {"tp-size": _AllRanks, "dp-size": _Replicas}.get(name, Plain)
        key = name.removeprefix("attn-").removesuffix("-size")
        yield ("parallelism", key), None if value is None else kind(layout_size(name, nested, value))
        if name == "attn-dp-size":
            yield ("serve", ATTENTION_DP), None if value is None else True


def _name(written: str) -> str:
    name = written.lstrip("-").replace("_", "-")
    for short, (least, long) in _SPELLINGS.items():
        if (name.startswith(least) and short.startswith(name)) or (len(name) > 12 and long.startswith(name)):
            return short
    return _ALIASES.get(name, name)


def _settle(own: Sections, base: Sections) -> Sections:
    """Turn the sizes that were written as SGLang's flags into ours."""
    sizes, flags = dict(own.get("parallelism", {})), dict(own.get("serve", {}))
    for name in flags:
        if _name(name) in _SPELLINGS and name != "ep-size":  # The flags were read for another engine of the matrix.
            raise ValueError(f"only SGLang reads --{name} as a size. Use `parallelism`, which holds for each engine")
    in_force = {**base.get("parallelism", {}), **sizes}
    tp, dp = in_force.get("tp"), str(in_force.get("dp") or 1)
    attention = {**base.get("serve", {}), **flags}.get(ATTENTION_DP)
    if isinstance(sizes.get("dp"), _Replicas) and not attention:
        flags[ATTENTION_DP] = False
    elif isinstance(tp, _AllRanks) and dp.isdecimal() and int(dp) > 1 and sizes.keys() & {"tp", "dp"}:
        if attention is None and not isinstance(in_force["dp"], _Replicas):
            raise ValueError("--tp-size beside `parallelism.dp` has two meanings. Write `parallelism.tp` instead")
        if attention and int(tp) % int(dp):
            raise ValueError(f"attention DP {dp} does not divide --tp-size {tp}. Make --tp-size a multiple of it")
        sizes["tp"] = Plain(int(tp) // int(dp) if attention else tp)
    if (isinstance(tp, _AllRanks) and flags.get("ep-size") == int(tp)) or flags.get("ep-size") == 1:
        del flags["ep-size"]  # The plan gives the same, and goes on doing so when the layout is varied.
    return {key: found for key, found in (("parallelism", sizes), ("serve", flags)) if found or key in own}


DIALECT = Dialect(
    _read_flag, commands=("sglang serve", "python -m sglang.launch_server"), takes_model=True, settle=_settle
)
