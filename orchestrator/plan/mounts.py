"""Folders that a cell's containers need and that no mount gives them."""

import posixpath
import re

from orchestrator.plan.cells import Cell


def model_paths(cell: Cell, on_hosts: bool = False) -> list[str]:
    """A model given by its path is mounted at that path. `on_hosts` adds the sources of those that `mounts` covers."""
    topology, flags = cell.topology, cell.settings.serve
    draft = flags.get("speculative-config")
    named = [cell.settings.model, flags.get("tokenizer"), draft.get("model") if isinstance(draft, dict) else None]
    # The files of a Hub snapshot are links into its repository's folder.
    paths = [
        re.sub(r"(/models--[^/]+)/snapshots/.*", r"\1", posixpath.normpath(name))
        for name in named
        if isinstance(name, str) and name.startswith("/") and name.strip("/")
    ]
    mounts = [*topology.mounts, *(mount for node in topology.nodes.values() for mount in node.mounts)]
    found = []
    for path in paths:
        covering = [mount for mount in mounts if f"{path}/".startswith(f"{mount.target.rstrip('/')}/")]
        if not covering or topology.runtime == "process":
            found.append(path)
        elif on_hosts and covering[-1].source.startswith("/"):
            found.append(covering[-1].source.rstrip("/") + path.removeprefix(covering[-1].target.rstrip("/")))
    return found
