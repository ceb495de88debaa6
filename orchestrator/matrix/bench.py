"""Run the load generator on the head, and watch it and the server until one of them ends."""

import json
import re
import time
from typing import Any

from orchestrator.cluster.capture import take_stacks
from orchestrator.cluster.server import Server, get
from orchestrator.cluster.watch import Sight, Watcher
from orchestrator.errors import BedError
from orchestrator.hosts.fanout import fan_out
from orchestrator.matrix.stall import PROVEN, STALL, StallRule, silence_of
from orchestrator.plan.cells import Cell
from orchestrator.plan.commands import engine_only_variables
from orchestrator.plan.prefix_cache import isolation
from orchestrator.plan.tools import dataset_file, tool_argv
from orchestrator.secrets import hide_data
from orchestrator.store.evidence import Ending, Evidence
from orchestrator.store.files import write_json, write_text
from orchestrator.store.run import FORMAT

# vLLM answers a few requests with errors before its process exits.
_DYING_SECONDS = 2.0
_INQUIRY_INTERVAL = 2.0
_MUTE_SECONDS = 300.0
_SLOW_UPLOAD = 200_000  # bytes a second
_STALLS_WITH_STACKS = 3
_NO_TEXT = re.compile(r"load[-_]format\W+dummy|skip[-_]tokenizer[-_]init")
_COUNTER = re.compile(
    r"(?m)^(?:vllm|sglang):(prompt_tokens_total|generation_tokens_total|num_preemptions_total)(?:\{.*\})? (\S+)"
)


def run_bench(watcher: Watcher, cell: Cell, salt: str, warm: bool, rule: StallRule, evidence: Evidence) -> Ending:
    """Load the server, and return why the watching ended.

    `salt` differs from that of every other bench on this server. `warm` says that the server may know the prompts.
    """
    cluster, head, server = watcher.cluster, watcher.cluster.head, watcher.server
    assert server
    watcher.stall = cell.settings.timeouts.stall
    watcher.signs.forget_compiles()
    before = watcher.look(wait=0, verify=True)
    if exits := before.exits():
        return Ending("exit", exits=exits)
    name, stalls = _start(watcher, server, cell, salt, warm), _Stalls(watcher, cell, evidence)
    began, limit = time.monotonic(), cell.settings.timeouts.cell
    inquiry, reported = _Inquiry(watcher, server), began
    while True:
        sight = watcher.look([f"{name}/progress.json"])
        progress = sight.documents.get(f"{name}/progress.json", evidence.progress)
        if progress != evidence.progress or (progress and not progress["open"]):  # An open request ages each report.
            evidence.progress, reported = progress, time.monotonic()
        elif time.monotonic() - reported > _MUTE_SECONDS:
            raise BedError(f"{head.name}: the load generator has stopped reporting. Check the host's load and disk.")
        if sight.exits():
            return _dying(watcher, Ending("exit", exits=sight.exits()), _DYING_SECONDS)
        if sight.jobs[head.name]["bench"]["exit"] is not None:
            ending = _after_the_last_request(watcher, server, stalls)
            evidence.notes += _departures(before, watcher.latest)
            return ending
        if not progress:
            continue
        if progress["paused_after"] is not None:
            _inject_faults(watcher, cell, progress["paused_after"], evidence)
        if inquiry.finds_it_dead(progress) and cell.settings.engine == "vllm":
            return _dying(watcher, Ending("unhealthy", "/health says that the engine is dead"), _DYING_SECONDS)
        if reason := rule.judge(progress, watcher.signs, inquiry.preempted):
            stalls.forget_the_last()
            return Ending("stall", reason)
        stalls.follow(*silence_of(progress))
        if limit and time.monotonic() - began + evidence.seconds.get("startup", 0) > limit:
            return Ending("timeout", f"the cell did not end within {limit:g} s, at {_describe(progress)}")
        cluster.progress.status(f"{cell.id}: {_describe(progress)}")


def _start(watcher: Watcher, server: Server, cell: Cell, salt: str, warm: bool) -> str:
    head, name = watcher.cluster.head, f"{watcher.attempt}/bench"
    spec: dict[str, Any] = {
        "host": server.host,
        "port": server.port,
        "model": server.model,
        "salt": salt,
        "strict_length": cell.settings.engine == "vllm",
        "readable": _is_readable(cell),
        "isolation": isolation(cell),
        "warm": warm,
        "settings": cell.values["bench"],
        "checks": cell.values["checks"],
        "pause_after": [fault.after for fault in cell.settings.faults],
    }
    inside = f"{head.runtime.inside}/{name}"
    if tool := tool_argv(cell, salt, salted=warm and spec["isolation"] == "salt"):
        spec |= {"argv": tool, "patience": cell.settings.timeouts.work}
    if dataset := dataset_file(cell.settings.bench):
        spec["dataset_file"] = f"{inside}/{dataset[0]}"
        write_text(watcher.folder / dataset[0], dataset[1])  # These prompts are then left out of the run folder.
        head.link.call("write", takes=len(dataset[1]) / _SLOW_UPLOAD, files={f"{name}/{dataset[0]}": dataset[1]})
    write_json(watcher.folder / "load.json", {"format": FORMAT, **hide_data(spec), "checks": spec["checks"]})
    head.link.call("write", files={f"{name}/spec.json": json.dumps(spec)})
    argv = head.runtime.program("bench", f"{inside}/spec.json", inside)
    head.link.call(
        "start", name="bench", argv=argv, log=f"{name}/bench.log", note={}, without=engine_only_variables(cell)
    )
    return name


def _is_readable(cell: Cell) -> bool:
    """Return whether the model's text should make sense, which takes real weights and a tokenizer."""
    flags = " ".join(f"{name} {value}" for name, value in cell.settings.serve.items() if value is not False)
    return not _NO_TEXT.search(f"{cell.settings.command} {flags}")


def _departures(before: Sight, after: Sight) -> list[str]:
    names = [
        f"`{name}` on {node}" for node, names in after.departed.items() for name in names[len(before.departed[node]) :]
    ]
    more = f" and {len(names) - 3} more" if names[3:] else ""
    return [f"A process of the server ended during the load: {', '.join(names[:3])}{more}."] if names else []


class _Stalls:
    """Announces each long silence, and keeps its length and stacks in the evidence."""

    def __init__(self, watcher: Watcher, cell: Cell, evidence: Evidence) -> None:
        self.watcher, self.cell, self.evidence = watcher, cell, evidence
        self._current: dict[str, Any] | None = None

    def follow(self, seconds: float, request: int | None) -> None:
        if seconds <= STALL:
            self._current = None
            return
        if self._current is None:
            number = len(self.evidence.stalls) + 1
            self._current = {"request": request, "seconds": 0, "stacks": None}
            self.evidence.stalls.append(self._current)
            if number <= _STALLS_WITH_STACKS:
                say = self.watcher.cluster.progress.say
                say(f"{self.cell.id}: no token for {seconds:.0f} s. Taking stacks, and waiting on.")
                if take_stacks(self.watcher, f"stalls/{number}", self.cell.settings.timeouts.capture):
                    self._current["stacks"] = f"stalls/{number}/stacks.txt"
        self._current["seconds"] = round(seconds, 1)

    def forget_the_last(self) -> None:
        """Drop the silence that has turned out to be the hang, which the server did not come back from."""
        if self._current:
            self.evidence.stalls.pop()


def _inject_faults(watcher: Watcher, cell: Cell, after: int, evidence: Evidence) -> None:
    """The load generator waits after that request, so a fault lands at the same point in every run."""
    cluster = watcher.cluster
    if any(done["after"] == after for done in evidence.faults):
        return
    for number, fault in enumerate(cell.settings.faults):
        if fault.after == after:
            node = cluster.nodes[fault.node or list(cluster.nodes)[cell.layout.nodes - 1]]
            hit = node.link.call("fault", action=fault.action, token=f"{watcher.attempt}-{number}")
            evidence.faults.append({**fault.model_dump(), "node": node.name, "pid": hit["pid"], "title": hit["title"]})
            cluster.progress.say(
                f"{cell.id}: fault: {fault.action} {hit['title'][:40]} on {node.name}, after request {after}"
            )
    cluster.head.link.call("write", files={f"{watcher.attempt}/bench/resume-{after}": ""})


class _Inquiry:
    """While a request is silent, ask the server. It may know that it is dead, or count tokens that it has not sent."""

    def __init__(self, watcher: Watcher, server: Server) -> None:
        self.watcher = watcher
        self.server = server
        self.preempted = False
        self._next = 0.0
        self._counters: dict[str, float] = {}

    def finds_it_dead(self, progress: dict[str, Any]) -> bool:
        silent = max((one["silent_s"] for one in progress["quietest"]), default=0)
        if silent < _INQUIRY_INTERVAL or time.monotonic() < self._next:
            return False
        replies = fan_out(
            ("/health", "/metrics"), lambda path: get(self.watcher.cluster, self.server, path, 0.5)
        ).unwrap()
        self._next = time.monotonic() + _INQUIRY_INTERVAL
        counters: dict[str, float] = {}
        for name, value in _COUNTER.findall(replies["/metrics"]["data"].decode(errors="replace")):
            counters[name] = counters.get(name, 0) + float(value)
        if counters and self._counters and counters != self._counters:
            self.watcher.signs.note("its token counters")
        self._counters = counters if progress["idle_s"] >= _INQUIRY_INTERVAL else {}
        self.preempted = self.preempted or counters.get("num_preemptions_total", 0) > 0
        return bool(replies["/health"]["status"] == 503)


def _describe(progress: dict[str, Any]) -> str:
    if progress["phase"] == "prepare":
        return "preparing prompts"
    failed = f", {progress['failed']} failed" if progress["failed"] else ""
    silent = f", silent for {progress['idle_s']:.0f} s" if progress["idle_s"] >= 3 else ""
    total = f"/{progress['total']}" if progress["total"] else ""
    return f"{progress['completed']}{total} requests, {progress['open']} open{failed}{silent}"


def _after_the_last_request(watcher: Watcher, server: Server, stalls: _Stalls) -> Ending:
    """Look at the server once more. One that died at the end of the bench has crashed, whatever the requests say."""
    began, patience = time.monotonic(), (watcher.stall or PROVEN) - STALL
    health = get(watcher.cluster, server, "/health", limit=STALL)
    if health["data"] == b"timed out" and patience > 0:
        stalls.follow(time.monotonic() - began, None)
        health = get(watcher.cluster, server, "/health", limit=patience)
        stalls.follow(time.monotonic() - began, None) if health["status"] else stalls.forget_the_last()
    if health["status"] == 200:
        return _dying(watcher, Ending("finished"), 1.0 if stalls.evidence.progress.get("failed") else 0)
    answer = health["status"] or health["data"].decode(errors="replace")
    ending = Ending(
        "stall" if answer == "timed out" else "unhealthy", f"after the last request, /health gave: {answer}"
    )
    return _dying(watcher, ending, _DYING_SECONDS)


def _dying(watcher: Watcher, otherwise: Ending, seconds: float) -> Ending:
    """Wait up to `seconds` for the server or Ray to exit. After a worker's death, that lets the server say why."""
    deadline, exits = time.monotonic() + seconds, watcher.look(wait=0, verify=True).exits()
    while all(ended["status"] is None for ended in exits) and time.monotonic() < deadline:
        exits = watcher.look().exits()
    return Ending("exit", exits=exits) if exits else otherwise


def finish_bench(watcher: Watcher) -> None:
    """End the load generator if it still runs, which records its open requests, and fetch its results."""
    head = watcher.cluster.head
    head.link.call("stop", takes=35, names=["bench"], grace=10)
    wanted = [f"{watcher.attempt}/bench/{name}" for name in ("bench.json", "checks.json")]
    for path, document in head.link.call("poll", documents=wanted)["documents"].items():
        write_json(watcher.folder / path.rpartition("/")[2], document)
