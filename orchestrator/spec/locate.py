"""Find a file from an argument: a path, or the name of a shipped file."""

import os
from pathlib import Path
from typing import Literal

from orchestrator import paths
from orchestrator.errors import InputError
from orchestrator.spec.model import suggest

Kind = Literal["topologies", "playbooks"]


def locate(argument: str, kind: Kind, folder: Path = Path(), place: str = "") -> Path:
    """Look in `folder`, then in its `topologies` or `playbooks`, then among the shipped files."""
    given = os.path.expanduser(argument)
    for base in (folder, folder / kind, paths.shipped(kind)):
        for suffix in ("", ".yaml", ".yml"):
            path = base / (given + suffix)
            if os.path.exists(path) and not path.is_dir():
                return path
    shipped = sorted(path.stem for path in paths.shipped(kind).glob("*.yaml"))
    raise InputError(
        f"{place + ': ' if place else ''}`{argument}` is neither a file nor one of the shipped {kind}. "
        + suggest(Path(argument).stem, shipped)
    )
