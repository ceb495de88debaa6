"""What the shell offers for a topology or a playbook. When nothing is offered, it completes file names itself."""

import os

from orchestrator import paths


def shipped_playbooks() -> list[str]:
    return paths.shipped_names("playbooks")


def shipped_topologies() -> list[str]:
    return paths.shipped_names("topologies")


def playbooks(incomplete: str) -> list[str]:
    return _with_files(shipped_playbooks(), incomplete)


def topologies(incomplete: str) -> list[str]:
    return _with_files(shipped_topologies(), incomplete)


def _with_files(shipped: list[str], incomplete: str) -> list[str]:
    """Any offer turns the shell's own completion off, so the files that it would hide are offered too."""
    names = [name for name in shipped if name.startswith(incomplete)]
    if not names:
        return []
    here = [entry for entry in os.scandir() if entry.name.startswith(incomplete) and not entry.name.startswith(".")]
    files = [entry.name for entry in here if entry.name.endswith((".yaml", ".yml"))]
    folders = [f"{entry.name}/" for entry in here if entry.is_dir()]
    return sorted([*files, *folders, *(name for name in names if f"{name}.yaml" not in files)])
