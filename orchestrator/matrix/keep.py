"""After a failure, keep what a bug report needs and only the live cluster can tell."""

import getpass
import json
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.node import Node
from orchestrator.cluster.watch import Watcher
from orchestrator.errors import BedError
from orchestrator.hosts.facts import describe_host
from orchestrator.imaging.changes import code_of
from orchestrator.imaging.portable import portable_image
from orchestrator.imaging.software import Software
from orchestrator.matrix.withhold import has_own_prompts
from orchestrator.node.environment import PREFIX
from orchestrator.plan.cells import Cell
from orchestrator.plan.flat import difference
from orchestrator.plan.portable import portable_playbook, portable_topology
from orchestrator.store import case
from orchestrator.store.files import write_json
from orchestrator.store.run import RunFolder

_ENVIRONMENT_SECONDS = 120
_MOST_EARLIER_BENCHES = 50


@dataclass
class Keeper:
    run: RunFolder
    _environments: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    """By software and node. Importing vLLM takes seconds, so each is asked once."""

    def keep(
        self, watcher: Watcher, cell: Cell, references: Sequence[Cell], benched: Sequence[Cell], software: Software
    ) -> None:
        cluster, folder = watcher.cluster, watcher.folder
        before = run_before(cell, references, benched)
        revisions = software.lock.get("models", {})
        playbook, notes = portable_playbook(cell, revisions)
        image = portable_image(
            cell.topology.image, code_of(cell.topology.image, cluster.progress.say), software.lock.get("packages", {})
        )
        entries = [difference(playbook, portable_playbook(other, revisions)[0]) for other in before]
        if any(other.settings.bench.dataset for other in before):
            notes.append("Earlier benches on the server had the reporter's prompts, and get random ones.")
        lock = {
            "orchestrator": self.run.lock["orchestrator"],
            **software.lock,
            "nodes": {name: describe_host(node.host.facts) for name, node in cluster.nodes.items()},
        }
        kept = case.Case(
            playbook | {"image": image.data},
            [entry for entry in entries if entry],
            portable_topology(cell.topology),
            lock,
            _identities(cluster),
            has_own_prompts(cell),
            notes + image.notes,
        )
        for name, diff in image.patches.items():
            (folder / case.FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / case.FOLDER / name).write_bytes(diff)
        self._write(folder / case.FOLDER / "case.json", kept.to_json())
        with suppress(BedError):  # A head that is gone has no requests to give.
            watcher.copy_sent(f"{case.FOLDER}/{case.SENT}")
        cluster.progress.status("reading each node's environment")
        for name, found in cluster.each(lambda node: self._environment(node, software)).items():
            self._write(folder / "nodes" / name / "environment.json", {"format": 1, **found})

    def _write(self, path: Path, value: Any) -> None:
        write_json(path, self.run.hide(value))

    def _environment(self, node: Node, software: Software) -> dict[str, Any]:
        key = (software.key, f"{node.host} {node.name}")
        if key not in self._environments:
            argv = node.runtime.program("environment", site_packages=True)
            try:
                said = node.link.call("run", takes=_ENVIRONMENT_SECONDS, argv=argv, limit=_ENVIRONMENT_SECONDS)[
                    "output"
                ]
            except BedError as error:
                return {"missing": str(error)}
            try:
                self._environments[key] = json.loads(said.rpartition(f"\n{PREFIX}")[2].partition("\n")[0])
            except ValueError:
                self._environments[key] = {"missing": said.strip()[-500:] or "it printed nothing"}
        return self._environments[key]


def run_before(cell: Cell, references: Sequence[Cell], benched: Sequence[Cell]) -> list[Cell]:
    """What a replay runs first: every reference, and the latest of the other benches that the server had."""
    return [*references, *[other for other in benched if other.id != cell.id][-_MOST_EARLIER_BENCHES:]]


def _identities(cluster: Cluster) -> dict[str, list[str]]:
    facts = [node.host.facts for node in cluster.nodes.values()]
    logins = [(node.ssh or "").removeprefix("ssh://").rpartition("@") for node in cluster.topology.nodes.values()]
    homes = [os.path.expanduser("~"), *(one.home for one in facts)]
    users = [*(user for user, _, _ in logins), *map(os.path.basename, homes)]
    with suppress(OSError, KeyError):  # An account may have no name.
        users.append(getpass.getuser())
    hosts = [name for (_, _, host), one in zip(logins, facts, strict=True) for name in (_bare(host), one.hostname)]
    found = {
        "users": users,
        "homes": homes,
        "hosts": [*hosts, socket.gethostname()],
        "addresses": [site.address for site in cluster.sites.values()],
    }
    return {kind: list(dict.fromkeys(filter(None, names))) for kind, names in found.items()}


def _bare(host: str) -> str:
    return host.partition(":")[0] if host.count(":") == 1 else host
