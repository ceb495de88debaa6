"""The `serve` section: the engine's flags, from a mapping or a pasted command line, as paths and values."""

import json
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from orchestrator.spec.scalars import Plain, interpret, sounds_like_switch, within_command_limit
from orchestrator.spec.yamlfile import MAX_DEPTH

KeyPath = tuple[str, ...]

_VLLM_ALIASES = {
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
_VLLM_SETTINGS = {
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
COMMAND = re.compile(
    r"\s*(\$ +)?(?P<uv>uv run +)?(?P<program>\S*vllm(?= +(bench +)?serve(\s|$))|\S*python[\d.]*(?= +-m +vllm\.))"
    r" +(?P<job>(bench +)?serve|-m +\S+)"
)
_SERVERS = ("serve", "-m vllm.entrypoints.openai.api_server")
_SHELL_PARTS = re.compile(
    r"""(?P<literal>\\.|'[^']*')|(?P<quoted>"(?:\\.|[^"\\])*")|(?P<comment>(?<!\S)\#[^\n]*)"""
    r"""|(?P<shell>(?<!\S)(?:[12&]?>\S*|(?:\|\|?|&&?|;)(?!\S))|\$[{(]?\w+[})]?|`)"""
    r"""|(?P<home>(?<!\S)~[\w-]*/\S*)""",
    re.S,
)


class Backend(Plain):
    """A launcher that was written as one of vLLM's flags."""

    flag = written = ""


def flag_settings(key: str, value: Any, engine: str) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the settings that one flag stands for. Every spelling of a flag gives the same path."""
    written, *nested = key.split(".")
    if not re.fullmatch(r"-{0,2}\w[\w-]*", written) or not all(nested):
        raise ValueError(f"`{key}` is not a flag name. Write `name: value`, or put the whole line in one string")
    name = _vllm_name(written) if engine == "vllm" else _custom_name(written)
    if engine == "vllm" and (level := re.fullmatch(r"O([0-3])", name)):
        name, value = "optimization-level", Plain(level[1])
    if any(isinstance(item, str) and "\0" in item for item in (value if isinstance(value, list) else [value])):
        raise ValueError(f"{name} holds a NUL character, which no command can carry. Remove it")
    if engine == "vllm" and isinstance(value, str) and value.lstrip().startswith("{") and "template" not in name:
        value = parse_json(name, value)
    if isinstance(value, str) and not nested and (re.fullmatch(r"[0-9.]+", value) or sounds_like_switch(name)):
        value = Plain(value)  # A command line has no quotes, so "8" is 8.
    value = interpret(value, (nested or [name])[-1], in_json=bool(nested))
    if engine == "vllm":
        if name.startswith("no-") and isinstance(value, bool):
            name, value = name.removeprefix("no-"), not value
        if name in _PER_NODE:
            raise ValueError(f"--{name} differs between nodes, so the plan sets it from the topology. Remove it")
        if name == "config":
            raise ValueError("--config would hide flags from the plan. Move the file's keys under `serve`")
        if name in ("api-key", "hf-token") and (nested or isinstance(value, list | dict)):
            raise ValueError(f"--{name} travels in a variable, which holds one value. Give one")
        if name in _SIZES and (nested or value is not None):
            if nested or not re.fullmatch(r"[1-9][0-9]{0,5}", str(value)):
                raise ValueError(f"--{name} shapes the layout. It must be a whole number above 0")
            value = int(value)
        if name in _VLLM_SETTINGS and not nested:
            path = _VLLM_SETTINGS[name]
            yield path, None if value is None else _backend(name, value) if path == ("launcher",) else Plain(value)
            return
        if name.endswith("-config"):
            nested[:1] = [part.replace("-", "_") for part in nested[:1]]
            if isinstance(value, dict) and not nested:
                value = {part.replace("-", "_"): item for part, item in value.items()}
    yield ("serve", name, *nested), value


def _backend(flag: str, value: Any) -> Backend:
    backend = Backend("native" if value in ("mp", "uni") else value)
    backend.flag, backend.written = flag, str(value)
    return backend


def parse_json(name: str, text: str) -> Any:
    depth = 0
    for bracket in re.findall(r"[][{}]", re.sub(r'"(?:\\.|[^"\\])*"', "", text)):
        if (depth := depth + (1 if bracket in "[{" else -1)) > MAX_DEPTH:
            raise ValueError(f"{name} nests deeper than the limit of {MAX_DEPTH}. Flatten it")
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"{name} is not valid JSON ({error}). Quote it once, or write it as YAML") from None


def _vllm_name(written: str) -> str:
    name = written.lstrip("-").replace("_", "-")
    for full, prefix in _SHORTEST_PREFIXES.items():
        if name.startswith(prefix) and full.startswith(name):
            return full
    return _VLLM_ALIASES.get(name, name)


def _custom_name(written: str) -> str:
    """Name another server's flag. It has no aliases, and `-x` or `--a_b` written with its dashes stays as it is."""
    if written.startswith("--") and "_" not in written:
        return written[2:]
    return written if written.startswith("-") else written.replace("_", "-")


def split_flags(text: str | list[Any], engine: str) -> list[tuple[str, Any]]:
    """Split a pasted command line, or a list of its words, into flags and their values."""
    within_command_limit(text if isinstance(text, str) else " ".join(map(str, text)))
    if isinstance(text, str):
        text = _SHELL_PARTS.sub(lambda found: _without_shell(found, engine), re.sub(r"\\[ \t]*\n", " ", text))
        if found := re.match(r"\s*(?:\$ +)?(?:export +|env +)?(\w+)=", text):
            raise ValueError(f"{found[1]} is a variable, not a flag. Move it under `env`")
        text = _without_program(text, engine)
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise ValueError(f"the flags cannot be split: {str(error).lower()}. Check the quotes") from None
    elif all(isinstance(word, str) for word in text):
        words = [part for word in text for part in (shlex.split(word) if re.match(r"--?[\w.-]+ ", word) else [word])]
    else:
        raise ValueError("a list of flags holds words only. Write a mapping of `flag: value` instead")
    if any(pair in (("vllm", "serve"), ("vllm", "bench")) for pair in pairwise(words[1:])):
        raise ValueError("a second command starts here. Keep the server's under `serve`, and the load's under `bench`")
    flags: list[tuple[str, list[Any]]] = []
    for word in words:
        if word == "\\" or (word and not word.strip("\n")):
            continue
        if re.match(r"[\u2013\u2014]-?\w", word):
            raise ValueError(f"`{word}` starts with a typographic dash. Type two hyphens")
        if re.match(r"--?[A-Za-z][\w.+-]*(=|$)", word):
            name, equals, value = word.partition("=")
            flags.append((name, [Plain(value)] if equals else []))
        elif flags and flags[-1][0] == "model" and flags[-1][1]:
            raise ValueError(f"`{flags[-1][1][0]} {word}` is neither a model nor a flag. Start at `vllm serve`")
        elif flags:
            flags[-1][1].append(Plain(word))
        elif engine == "vllm" and not word.startswith("-"):
            flags.append(("model", [word]))
        else:
            remedy = "Put positional arguments in `command`" if engine == "custom" else "Write `--name value`"
            raise ValueError(f"`{word}` follows no flag. {remedy}")
    return [_flag_value(name, values) for name, values in flags]


def _without_program(text: str, engine: str) -> str:
    if not (found := COMMAND.match(text)):
        return text
    wanted = ("bench serve",) if engine == "bench" else _SERVERS
    if " ".join(found["job"].split()) not in wanted:
        remedy = "Paste that command" if engine == "bench" else "Paste that command, or use `engine: custom`"
        raise ValueError(f"`{found['program']} {found['job']}` is not `vllm {wanted[0]}`. {remedy}")
    return text[found.end() :]


def _without_shell(found: re.Match[str], engine: str) -> str:
    """Drop a comment, and refuse what only a shell could carry out."""
    if found["home"] and engine != "bench":  # A data set's path is on this machine, and is expanded later.
        raise ValueError(f"`{found['home']}` needs a shell, and the server runs without one. Write the whole path")
    variable = re.search(r"(?<!\\)\$[{(]?\w+[})]?", found["quoted"] or "")
    if part := found["shell"] or (variable and variable[0]):
        remedy = "Write the value itself, or put it in single quotes" if part[0] in "$`" else "Keep only the flags"
        raise ValueError(f"`{part}` needs a shell, and the server runs without one. {remedy}")
    return "" if found["comment"] else found[0]


def _flag_value(name: str, values: list[Any]) -> tuple[str, Any]:
    if name.endswith("+"):
        return name[:-1], [Plain(item) for value in values for item in value.split(",")]
    if "." in name and len(values) == 1 and values[0].startswith("["):
        try:
            return name, parse_json(name, values[0])
        except ValueError:
            pass  # vLLM too takes it as text.
    return name, True if not values else values[0] if len(values) == 1 else values
