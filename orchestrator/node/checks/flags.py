"""Give command lines to the parser of the node's own `vllm serve`. Nothing is loaded or served."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import re
import sys
from typing import Any, TypedDict

_FLAG = r"--?[A-Za-z][\w-]*"


class Refusal(TypedDict):
    flag: str | None
    unknown: bool
    said: str


class Parsed(TypedDict, total=False):
    import_error: str  # If it is there, nothing else is.
    version: str
    known: list[str]
    refusals: list[list[Refusal]]


def answer(commands: list[list[str]]) -> Parsed:
    """Return the refusals of each command: what the parser said, and the flag that it meant, if it named one."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    sys.argv = ["vllm", "serve"]
    try:
        command = importlib.import_module("vllm.entrypoints.cli.serve").ServeSubcommand()
    except Exception as error:
        return {"import_error": f"{type(error).__name__}: {error}"}
    try:
        kind = importlib.import_module("vllm.utils.argparse_utils").FlexibleArgumentParser
    except ImportError:  # 0.11.0
        kind = importlib.import_module("vllm.utils").FlexibleArgumentParser
    parser = kind(prog="vllm")
    serve = command.subparser_init(parser.add_subparsers(required=True, dest="subparser"))
    return {
        "version": getattr(sys.modules["vllm"], "__version__", ""),
        "known": [flag for flag in serve._option_string_actions if flag.startswith("--")],
        "refusals": [_refusals(parser, command, argv[1:]) for argv in commands],
    }


def _refusals(parser: Any, command: Any, words: list[str]) -> list[Refusal]:
    """Collect the parser's complaints. It stops at the first, so each blamed flag is dropped and the rest retried."""
    found: list[Refusal] = []
    while said := _complaint(parser, command, words):
        given = {word.partition("=")[0].partition(".")[0]: n for n, word in enumerate(words) if re.match(_FLAG, word)}
        about = re.match(r"argument (\S+):|unrecognized arguments: (\S+)|ambiguous option: (\S+)", said)
        named = re.findall(_FLAG, about[about.lastindex or 0]) if about else []
        flag = next((name for name in named if name in given), None)
        unknown = bool(about and about[2] and flag)
        if flag or not found or about:  # Any other complaint may be about a flag that was dropped.
            found.append({"flag": flag, "unknown": unknown, "said": said})
        if flag is None:
            break
        end = min((n for n in given.values() if n > given[flag]), default=len(words))
        words = words[: given[flag]] + words[end:]
    return found


def _complaint(parser: Any, command: Any, words: list[str]) -> str | None:
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said), contextlib.redirect_stdout(said):
            command.validate(parser.parse_args(list(words)))
    except SystemExit:
        return " ".join(said.getvalue().split(": error: ", 1)[-1].split())[:600] or "the parser exited"
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split())[:600]
    return None
