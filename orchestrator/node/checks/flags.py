"""Give command lines to the parsers of the node's own engine and router. No weights are loaded, and nothing served."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import re
import sys
from typing import TypedDict

from .parsers import PROGRAMS, Parser

_FLAG = r"--?[A-Za-z][\w-]*"
_ABOUT = r"argument (\S+):|unrecognized arguments: (\S+)|ambiguous option: (\S+)|(--\S+) was removed"


class Command(TypedDict):
    argv: list[str]
    env: dict[str, str]
    connector: str | None  # A module that it will import.


class Refusal(TypedDict):
    flag: str | None
    unknown: bool
    said: str


class Parsed(TypedDict):
    program: str
    refusals: list[Refusal]
    connector_error: str | None


class Installed(TypedDict):
    error: str | None
    version: str
    known: list[str]


class Answer(TypedDict):
    parsers: dict[str, Installed]  # By program.
    commands: list[Parsed]


def answer(commands: list[Command]) -> Answer:
    """Return the refusals of each command: what the parser said, and the flag that it meant, if it named one."""
    found: Answer = {"parsers": {}, "commands": []}
    parsers: dict[str, Parser | None] = {}
    for command in commands:
        program = next(name for name in PROGRAMS if command["argv"][: len(name.split())] == name.split())
        sys.argv = program.split()
        before = dict(os.environ)
        os.environ.update(command["env"], HF_HUB_OFFLINE="1")
        if program not in parsers:
            parsers[program], found["parsers"][program] = _load(program)
        parser = parsers[program]
        refusals = _refusals(parser, command["argv"][len(program.split()) :]) if parser else []
        lacking = _import_error(command["connector"]) if command["connector"] else None
        found["commands"].append({"program": program, "refusals": refusals, "connector_error": lacking})
        os.environ.clear()  # Validation sets variables too.
        os.environ.update(before)
    return found


def _load(program: str) -> tuple[Parser | None, Installed]:
    make, module = PROGRAMS[program]
    try:
        parser = make(module)
    except Exception as error:
        return None, {"error": _words(error), "version": "", "known": []}
    known = [flag for flag in parser.flags._option_string_actions if flag.startswith("--")]
    return parser, {"error": None, "version": getattr(sys.modules[parser.package], "__version__", ""), "known": known}


def _import_error(module: str) -> str | None:
    try:
        importlib.import_module(module)
    except Exception as error:
        return _words(error)
    return None


def _words(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:600]


def _refusals(parser: Parser, words: list[str]) -> list[Refusal]:
    """Collect the parser's complaints. It stops at the first, so each blamed flag is dropped and the rest retried."""
    found: list[Refusal] = []
    while said := _complaint(parser, words):
        given = {word.partition("=")[0].partition(".")[0]: n for n, word in enumerate(words) if re.match(_FLAG, word)}
        about = re.match(_ABOUT, said)
        named = re.findall(_FLAG, about[about.lastindex or 0]) if about else []
        flag = next((name for name in named if name in given), None)
        unknown = bool(about and about[2] and flag)
        if flag or not found or about:  # Any other complaint may be about a flag that was dropped.
            spoken_of = next((name for name in re.findall(_FLAG, said) if name in given), None)
            found.append({"flag": flag or spoken_of, "unknown": unknown, "said": said})
        if flag is None:
            break
        end = min((n for n in given.values() if n > given[flag]), default=len(words))
        words = words[: given[flag]] + words[end:]
    return found


def _complaint(parser: Parser, words: list[str]) -> str | None:
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said), contextlib.redirect_stdout(said):
            parser.run(list(words))
    except SystemExit:
        return " ".join(said.getvalue().split(": error: ", 1)[-1].split())[:600] or "the parser exited"
    except Exception as error:
        return _words(error)
    return None
