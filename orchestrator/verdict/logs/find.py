"""The log files that a command's arguments stand for."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.verdict.logs.result import Log
from orchestrator.verdict.logs.source import STDIN

_NOT_A_LOG = re.compile(
    r"\.(?:jsonl?|ya?ml|toml|csv|xml|html|md|py|pyc|sh|so|png|jpg|svg|pdf|zip|tar|tgz|whl|bin|pt|safetensors|gguf)"
    r"(?:\.gz)?$"
)


def find_logs(paths: Sequence[Path]) -> list[Log]:
    """A file is taken whatever its name. A folder gives its files at any depth, without data, code and hidden ones."""
    found: dict[str, Log] = {}
    problems = []
    for path in paths:
        if path == STDIN:
            found["-"] = Log(path, "stdin")
            continue
        files = _inside(path) if path.is_dir() else [path]
        if not path.exists():
            problems.append(f"{path}: there is no such file or folder. Give a log, a folder of logs or a run.")
        elif not files:
            problems.append(f"{path}: the folder holds no logs. Name the files themselves.")
        for file in files:
            node = file.parent.name if file.parent.parent.name == "nodes" else None
            found.setdefault(os.path.realpath(file), Log(file, str(file), node))
    if problems:
        raise InputError(problems)
    return list(found.values())


def _inside(folder: Path) -> list[Path]:
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".") and not _NOT_A_LOG.search(name)]
    return sorted(file for file in files if file.is_file())
