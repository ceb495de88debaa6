"""A server's or a bench's flags, sorted into the draft."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from orchestrator.engines import DEFAULT
from orchestrator.importers.draft import Draft, count, is_unresolved
from orchestrator.importers.redact import keep_secret, names_secret, remember, remember_secrets
from orchestrator.spec.bench import BENCH_ALIASES, BENCH_IGNORED, Bench
from orchestrator.spec.flags import ANY_PROGRAM, KeyPath, flag_settings, parse_json, split_flags
from orchestrator.spec.model import fold_key
from orchestrator.spec.scalars import Plain, interpret, sounds_like_switch

Flags = list[tuple[str, Any]]
_FLAG = re.compile(r"--?[A-Za-z][\w.+-]*(=|$)")
_SHORT = {"n": "nnodes", "r": "node_rank", "dpl": "data_parallel_size_local", "dpr": "data_parallel_start_rank"}
_SHORT |= {"dpa": "data_parallel_address", "dpp": "data_parallel_rpc_port", "dpn": "data_parallel_rank"}
_PLACEMENT = {*_SHORT.values(), "host", "port", "headless", "master_addr", "master_port", "uds"}
_PLACEMENT |= {"dist_init_addr", "nccl_init_addr"}
_SECRET_VARIABLES = {"api_key": "VLLM_API_KEY", "hf_token": "HF_TOKEN"}
_SGLANG_SIZES = {
    name: short
    for short, long in (("tp", "tensor"), ("pp", "pipeline"), ("dp", "data"))
    for name in (short, f"{short}_size", f"{long}_parallel_size")
}
# The other keys of `bench` run a program or read a file, which imported text must not choose.
BENCH_KEYS = set(Bench.key_names()) - {"tool", "flags", "command", "result", "dataset_path", "duration"}
_BENCH_NAMES = BENCH_ALIASES | {"random_input": "random_input_len", "random_output": "random_output_len"}
_BENCH_NAMES |= {"num_prompt": "num_prompts"}


def split(words: Iterable[str]) -> tuple[list[str], Flags]:
    """Split a command's words into positional ones and flags with their values."""
    groups: list[list[str]] = [[]]
    for word in words:
        if _FLAG.match(word):
            groups.append([word])
        elif word not in ("...", "\u2026", "\\"):
            groups[-1].append(word)
    positional, flags = groups[0], []
    for first, *values in groups[1:]:
        name, equals, value = first.partition("=")
        values = [value, *values] if equals else values
        # vLLM takes the model after a flag too, and a script may pass on arguments of its own.
        keep = 0 if sounds_like_switch(name) and not equals and values and "/" in values[0] else 1
        if values[keep:] and not re.search(r"(name|s|key|goodput|\+)$", name):
            positional, values = positional + values[keep:], values[:keep]
        try:
            flags += split_flags([f"{name}={values[0]}", *values[1:]] if values else [name], ANY_PROGRAM)
        except ValueError:
            flags.append((name, values))
    return positional, flags


def words_of(items: Iterable[str]) -> list[str]:
    """Return the words of a YAML list of arguments, in which one item may hold a flag and its value."""
    return [word for item in items for word in (item.split(" ", 1) if re.match(r"--[\w.+-]+ ", item) else [item])]


def placement(flags: Flags) -> dict[str, object]:
    """Return the flags that say where a process runs."""
    folded = ((_SHORT.get(fold_key(name), fold_key(name)), value) for name, value in flags)
    return {name: value for name, value in folded if name in _PLACEMENT}


def is_worker(flags: Flags) -> bool:
    own = placement(flags)
    return "headless" in own or any(count(value) for name, value in own.items() if name.endswith("_rank"))


def shown(name: str, value: Any) -> str:
    flag = name if name.startswith("-") else f"--{name}"
    return flag if value is True else f"{flag} {value if isinstance(value, str) else json.dumps(value)}"


def read_serve(draft: Draft, positional: list[str], flags: Flags) -> None:
    for path, value in settings(draft, flags):
        if path == ("model",):
            draft.model = str(value)
        elif path == ("launcher",):
            draft.launcher = "ray" if draft.launcher == "ray" else str(value)
        elif path[0] == "parallelism":
            draft.sizes[path[1]] = value
        else:
            draft.serve[path[1:]] = value
    if positional and not (draft.model and is_unresolved(positional[0])):
        draft.model, *positional = positional
    if positional:
        draft.note("LEFTOVER", "serve", f"words that follow no flag: {' '.join(positional)}")
    parents = {path[:length] for path in draft.serve for length in range(1, len(path))}
    for path in sorted(parents & draft.serve.keys()):
        draft.note("LEFTOVER", "serve", f"{shown('.'.join(path), draft.serve.pop(path))}: dotted keys replace it.")
    own = placement(flags)
    dp, local = count(draft.sizes.get("dp")), count(own.get("data_parallel_size_local"))
    draft.nodes = count(own.get("nnodes"), 512) or draft.nodes or (-(-dp // local) if dp and local else None)
    if own:
        draft.note("LEFTOVER", "serve", f"the plan sets {', '.join(name.replace('_', '-') for name in own)} itself.")


def settings(draft: Draft, flags: Flags) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the playbook's settings for these flags. A flag that cannot be one becomes a note."""
    for name, value in flags:
        key = fold_key(name)
        if placement([(name, value)]):
            continue
        if draft.engine == "vllm" and key in _SECRET_VARIABLES:
            keep_secret(draft, _SECRET_VARIABLES[key], value)
        elif names_secret(key, value) and not isinstance(value, bool):
            remember(draft, value)
            draft.note("BLANK", "serve", f"the value of {name} is a secret, and was not copied.")
        elif key in ("model", "model_path", "model_tag") and isinstance(value, str):
            yield ("model",), value
        elif is_unresolved(value) and "template" not in key and "media" not in key:
            draft.note("BLANK", "serve", f"{shown(name, value)}: the text does not give the value.")
        elif draft.engine == "sglang" and key in _SGLANG_SIZES:
            yield from _checked(draft, name, ("parallelism", _SGLANG_SIZES[key]), value)
        else:
            if key in ("ep", "ep_size", "enable_ep_moe") and draft.engine == "sglang" and value != "1":
                yield ("parallelism", "expert_parallel"), True
            try:
                for path, item in flag_settings(
                    *_respelled(name, value), DEFAULT.dialect if draft.engine == "vllm" else ANY_PROGRAM
                ):
                    yield from _checked(draft, name, path, item)
            except ValueError as error:
                draft.note("LEFTOVER", "serve", f"{shown(name, value)}: {error}.")


def _respelled(name: str, value: Any) -> tuple[str, Any]:
    """Respell `-O`, which older releases took for the compilation config, as `-cc`."""
    if name.startswith("-O.") or (name == "-O" and str(value).startswith("{")):
        return "-cc" + name[2:], value
    return name, value


def _checked(draft: Draft, name: str, path: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Any]]:
    if path == ("parallelism", "expert_parallel"):
        yield path, str(value).lower() in ("true", "1")
    elif path[0] == "parallelism" and count(value):
        yield path, int(value)
    elif value is not None and (path[0] == "serve" or (path == ("launcher",) and value in ("ray", "native"))):
        yield path, value
    else:
        draft.note("LEFTOVER", "serve", f"{shown(name, value)}: a playbook cannot have this value.")


def bench_settings(draft: Draft, flags: Flags) -> dict[str, object]:
    found: dict[str, object] = {}
    for name, value in flags:
        key = _BENCH_NAMES.get(fold_key(name), fold_key(name))
        if key in BENCH_IGNORED:
            continue
        if key == "backend" and str(value).startswith("sglang"):
            value = "openai-chat" if "chat" in value else "openai"
        if key == "endpoint" and "chat" in str(value):
            found["backend"] = "openai-chat"
        if key == "dataset_name" and value != "random":
            draft.note("GUESS", "bench", f"random prompts stand in for the data set {value}.")
        elif is_unresolved(value):
            draft.note("BLANK", "bench", f"{shown(name, value)}: the text does not give the value.")
        elif (typed := _bench_value(key, value)) is None:
            remember_secrets(draft, [(key, value)])
            draft.note("LEFTOVER", "bench", f"{shown(name, value)}: the load generator does not take this.")
        else:
            found[key.replace("_", "-")] = typed
    return found


def _bench_value(key: str, value: Any) -> Any:
    if key not in BENCH_KEYS:
        return None
    try:
        value = parse_json(key, value) if key == "extra_body" and isinstance(value, str) else value
        taken = getattr(Bench.model_validate({key: value}), key)
    except ValueError:
        return None
    if isinstance(value, bool) and not isinstance(taken, bool):
        return None  # A flag that lost its value.
    return interpret(Plain(value)) if isinstance(value, str) else value
