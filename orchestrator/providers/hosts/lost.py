"""This module finds the nodes of a host that a topology's folder does not list: deleted ones, and renamed ones."""

import json
import posixpath
from contextlib import suppress
from typing import cast

from orchestrator.hosts.facts import sections
from orchestrator.hosts.pool import Host
from orchestrator.node.ledger import LABEL
from orchestrator.node.protocol import NodeRecord
from orchestrator.spec.topology import Topology

# A supervisor and its log writer have their folder as an argument, and their label in their environment.
# The records are read last, so that a node which is just starting does not seem to have lost its own.
_SURVEY = f"""
for file in $(printf '%s/\\n' "$1" | grep -lsFf - /proc/[0-9]*/cmdline); do
    process=${{file%/*}}
    [ -O "$process" ] || continue
    printf '\\n@@process %s\\n' "$process"
    tr '\\0' '\\n' <"$file" | tail -n 2
    tr '\\0' '\\n' <"$process/environ" | grep '^{LABEL}='
done 2>/dev/null
for file in "$1"/*/????????.*/node.json; do
    [ -f "$file" ] && printf '\\n@@record %s\\n' "${{file%/*}}" && cat "$file"
done
exit 0
"""
_UNKNOWN = {"runtime": "process", "python": "python3", "kind": "up", "owner": "unknown", "since": "unknown"}


def survey(host: Host, topology: Topology) -> tuple[dict[str, NodeRecord], dict[str, NodeRecord]]:
    """Return, by folder, the records of all topologies, and the labels of running nodes that have lost theirs."""
    top = posixpath.dirname(host.facts.clusters_folder(topology.name))
    records, labels = {}, {}
    if topology.isolated:
        from orchestrator.hosts.container import labelled

        labels = labelled(host.docker, host.facts.uid)
    for name, text in sections(host.shell.script("look for nodes", _SURVEY, top)).items():
        kind, _, path = name.partition(" ")
        with suppress(ValueError):
            if kind == "record":
                records[path] = json.loads(text)
                continue
            program, command, *label = text.splitlines()
            if command in ("daemon", "write-logs") and program.endswith("/node"):
                folder = posixpath.dirname(program)
                labels[folder] = _from_path(folder)
                labels[folder].update(json.loads(label[0].partition("=")[2] if label else "{}"))
    return records, {
        path: label
        for path, label in labels.items()
        if path not in records and path == f"{top}/{label['topology']}/{label['cluster']}.{label['node']}"
    }


def _from_path(folder: str) -> NodeRecord:
    """Return as much of a record as the folder's path tells."""
    parent, name = posixpath.split(folder)
    cluster, _, node = name.partition(".")
    known = {"topology": posixpath.basename(parent), "cluster": cluster, "node": node}
    return cast(NodeRecord, known | _UNKNOWN)
