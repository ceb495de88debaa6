"""Find a file from an argument: a path, or the name of a shipped file."""

import os
from pathlib import Path
from typing import Literal

from orchestrator import paths
from orchestrator.errors import InputError
from orchestrator.spec.model import suggest

Kind = Literal["topologies", "playbooks"]


def locate(argument: str, kind: Kind, folder: Path = Path(), place: str = "") -> Path:
    """Find a file in `folder`. Without `./` in front, try its `topologies` or `playbooks`, then the shipped files."""
    given = os.path.expanduser(argument)
    explicit = given.startswith("./")
    for base in (folder,) if explicit else (folder, folder / kind, paths.shipped(kind)):
        for suffix in ("", ".yaml", ".yml"):
            path = base / (given + suffix)
            if os.path.exists(path) and not path.is_dir():
                return path
    place = f"{place}: " if place else ""
    if explicit:
        raise InputError(f"{place}`{argument}` is no file. Check the path.")
    raise InputError(
        f"{place}`{argument}` is neither a file nor one of the shipped {kind}. "
        + suggest(Path(argument).stem, paths.shipped_names(kind))
    )
