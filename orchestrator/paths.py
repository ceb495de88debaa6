"""Where our files are on this machine."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent


def shipped(folder: str) -> Path:
    """`images`, `playbooks` or `topologies`: inside the wheel, or beside the package in a checkout."""
    packed = _PACKAGE / "_shipped" / folder
    return packed if packed.is_dir() else _PACKAGE.parent / folder


def shipped_names(folder: str) -> list[str]:
    return sorted(path.stem for path in shipped(folder).glob("*.yaml"))


def home() -> Path:
    """The folder for environments, caches and the state of clusters."""
    if chosen := os.environ.get("ORCHESTRATOR_HOME"):
        return Path(chosen).expanduser().absolute()
    return Path.home() / ".cache" / "orchestrator"
