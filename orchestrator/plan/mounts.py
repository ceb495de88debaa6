"""Folders that a cell's containers need and that no mount gives them."""

import posixpath
import re

from orchestrator.plan.cells import Cell


def named_models(cell: Cell) -> dict[tuple[str, ...], str]:
    """Return the model, the tokenizer and the draft model by their keys, and those in which a role differs."""
    named = {one.key: one.name for one in cell.needs.models}
    for role in cell.settings.roles:
        own = {one.key: one.name for one in cell.of_role(role).needs.models}
        named |= {("roles", role, *key): name for key, name in own.items() if named.get(key) != name}
    return named


def cache_folders(cell: Cell) -> list[str]:
    """Return the folders in the Hub's cache of the models that are given by their ids."""
    names = [name for name in named_models(cell).values() if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)]
    return [f"models--{name.replace('/', '--')}" for name in names]


def model_folders(cell: Cell) -> list[str]:
    """Return the models that are given by their paths. A Hub snapshot's files are links into its repository."""
    return [
        re.sub(r"(/models--[^/]+)/snapshots/.*", r"\1", posixpath.normpath(name))
        for name in named_models(cell).values()
        if name.startswith("/") and name.strip("/")
    ]


def model_paths(cell: Cell, on_hosts: bool = False) -> list[str]:
    """A model given by its path is mounted at that path. `on_hosts` adds the sources of those that `mounts` covers."""
    topology = cell.topology
    mounts = topology.all_mounts
    found = []
    for path in model_folders(cell):
        covering = [mount for mount in mounts if f"{path}/".startswith(f"{mount.target.rstrip('/')}/")]
        if not covering or not topology.isolated:
            found.append(path)
        elif on_hosts and covering[-1].source.startswith("/"):
            found.append(covering[-1].source.rstrip("/") + path.removeprefix(covering[-1].target.rstrip("/")))
    return found
