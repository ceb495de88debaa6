"""Copies of a shipped playbook and topology, for a user to edit."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from orchestrator import paths
from orchestrator.errors import InputError
from orchestrator.spec.yamlfile import Document, read_document


@dataclass(frozen=True)
class Starter:
    playbook: Path
    topology: Path
    kept_topology: bool
    """The topology was there already, and may have been edited."""
    placeholders: list[str]
    """The ssh destinations to replace."""


def copy_shipped(playbook_name: str, topology_name: str | None, folder: Path) -> Starter:
    """Copy a playbook and its topology, overwriting nothing. Several playbooks in one folder share a topology."""
    playbook = _shipped(playbook_name, "playbooks")
    topology = _shipped(topology_name or playbook.data["topology"], "topologies")
    playbook_copy, topology_copy = folder / playbook.path.name, folder / topology.path.name
    if os.path.lexists(playbook_copy):
        raise InputError(f"{playbook_copy}: exists. Remove it, or name another folder with -o.")
    kept = topology_copy.is_file()
    texts = {} if kept else {topology_copy: topology.text}
    texts[playbook_copy] = re.sub(r"(?m)^topology: *\S+", f"topology: ./{topology_copy.name}", playbook.text)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        place = error.filename or folder
        raise InputError(f"{place}: cannot be written: {error.strerror}. Name another folder with -o.") from None
    hosts = re.findall(r"(?<=ssh: )[\w.-]+|[\w-]+\.invalid|YOUR_\w+", re.sub(r"#.*", "", topology.text))
    return Starter(playbook_copy, topology_copy, kept, [] if kept else hosts)


def _shipped(name: str, kind: str) -> Document:
    names = paths.shipped_names(kind)
    if (stem := name.removesuffix(".yaml")) not in names:
        raise InputError(f"`{name}` is not one of the shipped {kind}. Use one of: {', '.join(names)}.")
    return read_document(paths.shipped(kind) / f"{stem}.yaml")
