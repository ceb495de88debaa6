"""Run the load generator on the head, and watch it and the server until one of them ends."""

import json
import time
from typing import Any

from orchestrator.cluster.server import Server, get
from orchestrator.cluster.watch import Watcher
from orchestrator.plan.cells import Cell
from orchestrator.store.evidence import Ending, Evidence
from orchestrator.store.files import write_json

DEFAULT_STALL = 600.0
# vLLM answers a few requests with errors before its process exits.
_DYING_SECONDS = 5.0


def run_bench(watcher: Watcher, server: Server, cell: Cell, salt: str, evidence: Evidence) -> Ending:
    """`salt` makes the prompts differ from those of every other bench on this server."""
    cluster, head = watcher.cluster, watcher.cluster.head
    name = watcher.bench = f"jobs/{cluster.new_name('bench')}"
    spec = {
        "host": server.host,
        "port": server.port,
        "model": server.model,
        "salt": salt,
        "strict_length": cell.settings.engine == "vllm",
        "settings": cell.values["bench"],
    }
    write_json(watcher.folder / "load.json", spec)
    inside = f"{head.runtime.inside}/{name}"
    head.link.call("write", files={f"{name}/spec.json": json.dumps(spec)})
    argv = head.runtime.program("bench", f"{inside}/spec.json", inside)
    head.link.call("start", name="bench", argv=argv, log=f"{name}/bench.log", note={})
    began, timeouts = time.monotonic(), cell.settings.timeouts
    while True:
        sight = watcher.look([f"{name}/progress.json"])
        progress = evidence.progress = sight.documents.get(f"{name}/progress.json", evidence.progress)
        if exits := sight.exits():
            return Ending("exit", exits=exits)
        if sight.jobs[head.name]["bench"]["exit"] is not None:
            return _after_the_last_request(watcher, server, bool(progress.get("failed")))
        if progress.get("idle_s", 0) > (stall := timeouts.stall or DEFAULT_STALL):
            return Ending("stall", f"no token for {stall:g} s{_stuck_request(progress)}")
        if timeouts.cell and time.monotonic() - began + evidence.seconds.get("startup", 0) > timeouts.cell:
            return Ending("timeout", f"the cell did not end within {timeouts.cell:g} s{_stuck_request(progress)}")
        if progress:
            cluster.progress.status(f"{cell.id}: {_describe(progress)}")


def _stuck_request(progress: dict[str, Any]) -> str:
    return f", with request {progress['quietest'][0]['index']} open" if progress.get("quietest") else ""


def _describe(progress: dict[str, Any]) -> str:
    if progress["phase"] == "prepare":
        return "preparing prompts"
    failed = f", {progress['failed']} failed" if progress["failed"] else ""
    return f"{progress['completed']}/{progress['total']} requests, {progress['open']} open{failed}"


def _after_the_last_request(watcher: Watcher, server: Server, failed: bool) -> Ending:
    """A server that died at the end of the bench has crashed, whatever the requests say."""
    health = get(watcher.cluster, server, "/health", limit=30)
    healthy = health["status"] == 200
    deadline = time.monotonic() + (_DYING_SECONDS if not healthy else 1.0 if failed else 0)
    wait = 0.0
    while not (exits := watcher.look(wait=wait).exits()) and time.monotonic() < deadline:
        wait = 0.25
    if exits:
        return Ending("exit", exits=exits)
    if healthy:
        return Ending("finished")
    answer = health["status"] or health["data"].decode(errors="replace")
    return Ending("stall" if answer == "timed out" else "unhealthy", f"after the bench, /health gave: {answer}")


def finish_bench(watcher: Watcher) -> None:
    """End the load generator if it still runs, which records its open requests, and fetch its result."""
    head, result = watcher.cluster.head, f"{watcher.bench}/bench.json"
    head.link.call("stop", takes=35, names=["bench"], grace=10)
    if document := head.link.call("poll", documents=[result])["documents"].get(result):
        write_json(watcher.folder / "bench.json", document)
