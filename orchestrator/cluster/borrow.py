"""Take hold of a cluster that `up` left running, and hand it back."""

import time
from collections.abc import Container
from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestrator import interrupt
from orchestrator.cluster import ray
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.contents import Digests, changed
from orchestrator.cluster.find import Found
from orchestrator.cluster.node import Holder
from orchestrator.cluster.server import Server, secret_env, stop_server
from orchestrator.errors import BedError, OrchestratorError
from orchestrator.imaging.software import Software
from orchestrator.plan.cells import digest
from orchestrator.plan.commands import plan_cluster
from orchestrator.plan.sites import Site
from orchestrator.progress import Progress
from orchestrator.spec.topology import Topology


def make_memo(cluster: Cluster, server: Server | None, serving: Any) -> dict[str, Any]:
    """What the next controller needs in order to use the cluster, and to tell whether it is what it wants."""
    return {
        "sites": {name: asdict(site) for name, site in cluster.sites.items()},
        "launcher": cluster.topology.launcher,
        "server": server and asdict(server),
        "serving": serving,
    }


def served_from(software: Software, files: Digests) -> dict[str, Any]:
    """Return the part of a memo that says what the server had loaded."""
    return {"files": files, "packages": digest(software.lock.get("packages"))}


def outdated(memo: dict[str, Any], software: Software, files: Digests) -> list[str]:
    """Return what has changed on the hosts since the memo's server started."""
    same_packages = memo.get("packages") in (None, served_from(software, files)["packages"])
    return [*changed(memo.get("files", {}), files), *(() if same_packages else ["the installed packages"])]


def memo_of(found: Found) -> dict[str, Any]:
    return dict(next(iter(found.hellos.values()))["memo"]) if found.hellos else {}


def server_of(memo: dict[str, Any]) -> Server | None:
    return Server(**memo["server"]) if memo.get("server") else None


def check_whole(found: Found, topology: Topology) -> None:
    problems = [f"{name} is not running" for name in found.record["description"]["nodes"] if name not in found.hellos]
    problems += [
        f"on {name}, `{job}` has ended"
        for name, hello in found.hellos.items()
        for job, state in hello["jobs"].items()
        if state["exit"] is not None and not hello["held_by"]
    ]
    if failed := memo_of(found).get("failed"):
        problems.append(f"it was kept after {failed} failed")
    if problems:
        raise BedError(f"{topology.name} is only partly up: {'; '.join(problems)}. Read its `logs`, then run `down`.")


def borrow(
    found: Found, topology: Topology, holder: Holder, patience: float, wait: bool, progress: Progress
) -> Cluster:
    """`found` must have been found in `holder`'s name. The head is taken first, and so settles any race."""
    check_whole(found, topology)
    cluster = Cluster(topology, holder, progress)
    for name in topology.nodes:
        found.nodes[name].link.patience = patience
        cluster.add(found.nodes[name])
    for node in cluster.nodes.values():
        said = False
        while not (reply := node.link.call("hold", by=holder.as_json()))["held"]:
            busy = f"{topology.name} is in use by {reply['held_by']['owner']} since {reply['held_by']['since']}."
            if not wait and node is cluster.head:
                raise BedError(f"{busy} Pass --wait to queue for it.")
            if not said:
                progress.say(f"waiting: {busy}")
            said = True
            time.sleep(0.5)
    cluster.memo = reply["memo"]
    cluster.sites = {name: Site(**site) for name, site in cluster.memo["sites"].items()}
    cluster.keep_leases()
    stale = ["bench"] if cluster.memo["server"] else ["bench", "serve"]  # From a controller that was killed.
    cluster.each(lambda node: node.link.call("stop", takes=50, names=stale, grace=1))
    return cluster


def let_go(cluster: Cluster, grace: float, save_to: Path | None, unread: Container[str] | None = None) -> list[str]:
    """Leave a borrowed cluster as `up` left it, and remove any other. Returns the problems."""
    return _hand_back(cluster, grace) if cluster.memo else cluster.remove(grace, save_to, unread)


def _hand_back(cluster: Cluster, grace: float) -> list[str]:
    problems: list[str] = []
    with interrupt.shielded():
        try:
            cluster.each(lambda node: node.link.call("watch", file=None, gpus=[]))
            if cluster.memo["server"]:
                cluster.head.link.call("stop", takes=grace + 25, names=["bench"], grace=grace)
            else:
                stop_server(cluster, grace, with_ray=False)
                bare = cluster.topology.model_copy(update={"launcher": cluster.memo["launcher"]})
                ray.configure(cluster, plan_cluster(bare, cluster.sites), secret_env(bare))
        except OrchestratorError as error:
            problems += error.problems
        try:
            cluster.release(cluster.memo)
        except OrchestratorError as error:
            problems += error.problems
    return problems
