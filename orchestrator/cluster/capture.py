"""Keep the state of a failed server on every node, before anything is stopped."""

from contextlib import suppress

from orchestrator.cluster import ray
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.node import Node
from orchestrator.cluster.server import get
from orchestrator.cluster.watch import Watcher, check_fit
from orchestrator.errors import BedError
from orchestrator.store.evidence import Ending
from orchestrator.store.files import write_json, write_text
from orchestrator.verdict.stacks import fold


def capture(watcher: Watcher, limit: float) -> dict[str, list[str]]:
    """Returns the problems of each node that is unfit or could not be asked. What one lacks is in capture.json."""
    cluster, server = watcher.cluster, watcher.server
    cluster.progress.status("capturing every node")

    def capture_on(node: Node) -> None:
        node.link.call("capture", takes=limit + 5, folder=f"{watcher.attempt}/node", limit=limit)
        polled = node.link.call("poll")
        if node is cluster.head and server:
            metrics = get(cluster, server, "/metrics", limit=2)
            text = metrics["data"].decode(errors="replace")
            missing = f"# missing: /metrics gave {metrics['status'] or text}\n"
            write_text(watcher.folder / "metrics.txt", text if metrics["status"] == 200 else missing)
            if "ray" in polled["jobs"]:
                state = ray.state(node, limit) or {"missing": f"Ray did not answer within {limit:g} s"}
                write_json(watcher.folder / "ray-state.json", state)
        watcher.catch_up(node)  # A failure whose last lines are lost would get the wrong cause.
        check_fit({node.name: polled})

    return {name: error.problems for name, error in cluster.attempt(capture_on).errors.items()}


def take_stacks(watcher: Watcher, folder: str, limit: float) -> bool:
    """Write the stacks of a server that may be healthy to `folder`/stacks.txt, and return whether there are any."""

    def take_on(node: Node) -> None:
        node.link.call("capture", takes=limit + 5, folder=f"{watcher.attempt}/{folder}", limit=limit, gently=True)
        watcher.catch_up(node)

    watcher.cluster.each(take_on)
    if text := fold(watcher.folder / folder).text():
        write_text(watcher.folder / folder / "stacks.txt", text)
    return bool(text)


def killed_for_memory(cluster: Cluster, since: float) -> Ending | None:
    """If nodes have gone because the kernel ended them for their memory, which is the engine's doing."""
    exits = []
    for node in cluster.nodes.values():
        with suppress(BedError):
            if node.link.gone and node.runtime.was_oom_killed(since):
                exits.append({"node": node.name, "job": "the container", "status": None, "oom": True})
    return Ending("exit", exits=exits) if exits else None
