"""The `serve` section: the engine's flags, from a mapping or a pasted command line, as paths and values."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from orchestrator.spec.scalars import Plain, interpret, sounds_like_switch, within_command_limit
from orchestrator.spec.yamlfile import MAX_DEPTH

KeyPath = tuple[str, ...]

Sections = Mapping[str, Mapping[str, object]]
"""The `parallelism` and `serve` of a playbook or of a role, as they were read."""

COMMAND = re.compile(
    r"\s*(\$ +)?(?P<uv>uv run +)?(?P<program>[^-\s]\S*(?= +(bench +)?serve(\s|$))|\S*python[\d.]*(?= +-m +\w))"
    r" +(?P<job>(bench +)?serve|-m +\S+)"
)
_SHELL_PARTS = re.compile(
    r"""(?P<literal>\\.|'[^']*')|(?P<quoted>"(?:\\.|[^"\\])*")|(?P<comment>(?<!\S)\#[^\n]*)"""
    r"""|(?P<shell>(?<!\S)(?:[12&]?>\S*|(?:\|\|?|&&?|;)(?!\S))|\$[{(]?\w+[})]?|`)"""
    r"""|(?P<home>(?<!\S)~[\w-]*/\S*)""",
    re.S,
)


def as_written(written: str, nested: list[str], value: Any) -> Iterator[tuple[KeyPath, Any]]:
    """Read a flag of a program that we know nothing about. `-x`, or `--a_b` with its dashes, stays as it is."""
    if written.startswith("--") and "_" not in written:
        name = written[2:]
    else:
        name = written if written.startswith("-") else written.replace("_", "-")
    yield ("serve", name, *nested), typed(name, nested, value)


@dataclass(frozen=True)
class Dialect:
    """How one program's flags are read. Each engine has one, and hands it to the playbook's reader."""

    read_flag: Callable[[str, list[str], Any], Iterable[tuple[KeyPath, Any]]] = as_written
    """Given a flag's name, its dotted keys and its value, it yields the settings that the flag stands for."""
    commands: tuple[str, ...] = ()
    """The commands that may be pasted whole. Without any, the playbook's `command` names the program."""
    takes_model: bool = False
    """Whether a word that follows no flag is the model."""
    repeatable: tuple[str, ...] = ()
    """The flags of which the program takes every value, and not only the last."""
    secret_flags: Mapping[str, str] | None = None
    """For each flag that holds a secret, the variable that carries it instead. None refuses every secret flag."""
    settle: Callable[[Sections, Sections], Sections] = lambda own, base: own
    """It rewrites the flags whose meaning depends on other flags. A role's sections come with those of the base."""


ANY_PROGRAM = Dialect()
BENCH = Dialect(commands=("vllm bench serve",))


class Backend(Plain):
    """A launcher that was written as one of the engine's flags."""

    flag = written = ""


def flag_settings(key: str, value: Any, dialect: Dialect) -> Iterable[tuple[KeyPath, Any]]:
    """Return the settings that one flag stands for. Every spelling of a flag gives the same path."""
    written, *nested = key.split(".")
    if not re.fullmatch(r"-{0,2}\w[\w-]*", written) or not all(nested):
        raise ValueError(f"`{key}` is not a flag name. Write `name: value`, or put the whole line in one string")
    return dialect.read_flag(written, nested, value)


def typed(name: str, nested: list[str], value: Any, json_objects: bool = False) -> Any:
    """Return a flag's value as a number, a switch or, with `json_objects`, a mapping, where it is written as one."""
    if any(isinstance(item, str) and "\0" in item for item in (value if isinstance(value, list) else [value])):
        raise ValueError(f"{name} holds a NUL character, which no command can carry. Remove it")
    if json_objects and isinstance(value, str) and value.lstrip().startswith("{") and "template" not in name:
        value = parse_json(name, value)
    if isinstance(value, str) and not nested and (re.fullmatch(r"[0-9.]+", value) or sounds_like_switch(name)):
        value = Plain(value)  # A command line has no quotes, so "8" is 8.
    return interpret(value, (nested or [name])[-1], in_json=bool(nested))


def layout_size(name: str, nested: list[str], value: object) -> int:
    if nested or not re.fullmatch(r"[1-9][0-9]{0,5}", str(value)):
        raise ValueError(f"--{name} shapes the layout. It must be a whole number above 0")
    return int(str(value))


def refuse_hidden(name: str, per_node: Iterable[str]) -> None:
    """Refuse a flag that the plan sets for each node, and a file of further flags."""
    if name in per_node:
        raise ValueError(f"--{name} differs between nodes, so the plan sets it from the topology. Remove it")
    if name == "config":
        raise ValueError("--config would hide flags from the plan. Move the file's keys under `serve`")


def parse_json(name: str, text: str) -> Any:
    depth = 0
    for bracket in re.findall(r"[][{}]", re.sub(r'"(?:\\.|[^"\\])*"', "", text)):
        if (depth := depth + (1 if bracket in "[{" else -1)) > MAX_DEPTH:
            raise ValueError(f"{name} nests deeper than the limit of {MAX_DEPTH}. Flatten it")
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"{name} is not valid JSON ({error}). Quote it once, or write it as YAML") from None


def split_flags(text: str | list[Any], dialect: Dialect) -> list[tuple[str, Any]]:
    """Split a pasted command line, or a list of its words, into flags and their values."""
    within_command_limit(text if isinstance(text, str) else " ".join(map(str, text)))
    if isinstance(text, str):
        text = _SHELL_PARTS.sub(lambda found: _without_shell(found, dialect), re.sub(r"\\[ \t]*\n", " ", text))
        if found := re.match(r"\s*(?:\$ +)?(?:export +|env +)?(\w+)=", text):
            raise ValueError(f"{found[1]} is a variable, not a flag. Move it under `env`")
        text = _without_program(text, dialect)
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise ValueError(f"the flags cannot be split: {str(error).lower()}. Check the quotes") from None
    elif all(isinstance(word, str) for word in text):
        words = [part for word in text for part in (shlex.split(word) if re.match(r"--?[\w.-]+ ", word) else [word])]
    else:
        raise ValueError("a list of flags holds words only. Write a mapping of `flag: value` instead")
    if any(pair in (("vllm", "serve"), ("vllm", "bench"), ("sglang", "serve")) for pair in pairwise(words[1:])):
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
            start = dialect.commands[0]
            raise ValueError(f"`{flags[-1][1][0]} {word}` is neither a model nor a flag. Start at `{start}`")
        elif flags:
            flags[-1][1].append(Plain(word))
        elif dialect.takes_model and not word.startswith("-"):
            flags.append(("model", [word]))
        else:
            remedy = "Write `--name value`" if dialect.commands else "Put positional arguments in `command`"
            raise ValueError(f"`{word}` follows no flag. {remedy}")
    return [_flag_value(name, values) for name, values in flags]


def _without_program(text: str, dialect: Dialect) -> str:
    if not (found := COMMAND.match(text)):
        return text
    program = re.sub(r"^python[\d.]*$", "python", found["program"].rpartition("/")[2])
    if " ".join([program, *found["job"].split()]) in dialect.commands:
        return text[found.end() :]
    said = f"`{found['program']} {found['job']}`"
    if not dialect.commands:
        raise ValueError(f"{said} is a program, and only flags can stand here. Put it in `command`")
    remedy = "Paste that command" + ", or set `engine` to this program's, or `engine: custom`" * (dialect is not BENCH)
    raise ValueError(f"{said} is not `{dialect.commands[0]}`. {remedy}")


def _without_shell(found: re.Match[str], dialect: Dialect) -> str:
    """Drop a comment, and refuse what only a shell could carry out."""
    if found["home"] and dialect is not BENCH:  # A data set's path is on this machine, and is expanded later.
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
