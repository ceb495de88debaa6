"""Look at every node of a server, and copy its logs as they grow."""

import re
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.node import Node
from orchestrator.cluster.server import Server
from orchestrator.cluster.signs import Signs
from orchestrator.errors import BedError

TICK = 0.25
_SLOW_REPLY = 5.0
_COPY_INTERVAL = 1.0
_FINAL_COPY_LIMIT = 120.0
RAY_LOGS = "ray/session_2*/logs/**"
_ATTEMPT_FILES = ("node/**", "bench/requests.jsonl", "bench/seen.jsonl", "bench/bench.log", "bench/out/**", "stalls/**")


@dataclass(frozen=True)
class Sight:
    """One look at all nodes."""

    jobs: dict[str, dict[str, dict[str, Any]]]
    """By node, then by job."""
    documents: dict[str, Any]
    lost: dict[str, list[str]]
    """Each node's workers that have ended since the server became ready."""
    departed: dict[str, list[str]]
    """Each node's other processes of the server that have."""

    def exits(self) -> list[dict[str, Any]]:
        """The server's and Ray's processes that ended by themselves."""
        workers = [{"node": node, "job": name, "status": None} for node, names in self.lost.items() for name in names]
        return workers + [
            {"node": node, "job": name, "status": job["exit"]}
            for node, jobs in self.jobs.items()
            for name, job in jobs.items()
            if name in ("serve", "ray") and job["exit"] is not None and not job["stopped"]
        ]


class OutOfTimeError(Exception):
    pass


def check_fit(polls: Mapping[str, dict[str, Any]]) -> None:
    """A node that is being stopped, or cannot write, makes a sound engine fail."""
    if problems := [f"{name}: {reply['unfit']}" for name, reply in polls.items() if reply.get("unfit")]:
        raise BedError(problems)
    for name, reply in polls.items():
        if intruder := reply["jobs"].get("serve", {}).get("intruder"):
            raise BedError(f"{name}: {intruder}")


class Watcher:
    """Copies by offset, so each byte travels once, and a lost host loses only its last second."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.folder = Path()
        """Where the copies go."""
        self.attempt = ""
        """The folder on each node for this attempt's own files."""
        self.server: Server | None = None
        self.signs = Signs()
        self.last_line = ""
        self.latest = Sight({}, {}, {}, {})
        self.deadline: float | None = None
        self.stall: float | None = None
        """The playbook's own limit on silence, if it has one."""
        self._offsets: dict[str, dict[str, int]] = {name: {} for name in cluster.nodes}
        self._locks = {name: threading.Lock() for name in cluster.nodes}
        self.incomplete: set[str] = set()
        """The nodes that still hold evidence which we could not copy."""
        self._seen = -1
        self._copied = 0.0

    def begin(self, folder: Path) -> None:
        """Copy into `folder` from now on, and sample each node's telemetry for it."""
        done, self.folder, self.attempt = self.attempt, folder, f"jobs/{self.cluster.new_name('attempt')}"

        def begin_on(node: Node) -> None:
            gpus = list(self.cluster.sites[node.name].gpus)
            node.link.call("watch", file=f"{self.attempt}/node/telemetry.csv", gpus=gpus)
            offsets = self._offsets[node.name]
            if done and node.name not in self.incomplete:
                node.link.call("remove", patterns=[done])
                self._offsets[node.name] = {path: at for path, at in offsets.items() if not path.startswith(f"{done}/")}

        self.cluster.each(begin_on)

    def look(self, documents: Sequence[str] = (), wait: float = TICK, verify: bool = False) -> Sight:
        """Poll every node. `verify` has each first examine the ready server's processes and port."""
        if self.deadline and time.monotonic() > self.deadline:
            raise OutOfTimeError
        copy = time.monotonic() - self._copied >= _COPY_INTERVAL

        def look_at(node: Node) -> dict[str, Any]:
            if copy:
                self.catch_up(node)
            if node is self.cluster.head:
                return self._ask(node, "poll", wait, seen=self._seen, wait=wait, documents=[*documents], verify=verify)
            return self._ask(node, "poll", verify=verify)

        replies = self.cluster.each(look_at)
        check_fit(replies)
        activity = {name: reply.get("activity", {}) for name, reply in replies.items()}
        self.signs.note_activity(activity)
        if copy:
            self._copied = time.monotonic()
        head = replies[self.cluster.head.name]
        self._seen = head["version"]
        lost, departed = ({name: one.get(key, []) for name, one in activity.items()} for key in ("lost", "departed"))
        self.latest = Sight({name: reply["jobs"] for name, reply in replies.items()}, head["documents"], lost, departed)
        return self.latest

    def _ask(self, node: Node, op: str, takes: float = 0, **args: Any) -> dict[str, Any]:
        """A host that was frozen has stalled the engine with it, so a late reply starts the wait for a hang anew."""
        began = time.monotonic()
        reply = node.link.call(op, takes, **args)
        if time.monotonic() - began > takes + min(_SLOW_REPLY, self.stall / 2 if self.stall else _SLOW_REPLY):
            self.signs.note("a host that had not answered")
        return reply

    def catch_up(self, node: Node) -> None:
        """Copy what the node's files have gained, for at most about a second."""
        self._copy(node, final=False, limit=_COPY_INTERVAL)

    def collect(self, final: bool = False) -> dict[str, list[str]]:
        """Copy all that is left. Returns the problems of each node whose evidence is incomplete."""

        def collect_from(node: Node) -> None:
            if left := self._copy(node, final, _FINAL_COPY_LIMIT):
                raise BedError(f"{node.name}: {left:,} bytes of logs were not copied within {_FINAL_COPY_LIMIT:g} s.")

        errors = self.cluster.attempt(collect_from).errors
        self.incomplete.update(errors)
        return {name: error.problems for name, error in errors.items()}

    def copy_sent(self, name: str) -> None:
        """The requests' bodies, which are too large to copy for every attempt."""
        path, target = f"{self.attempt}/bench/sent.jsonl", self.folder / name
        draft, offset, left = target.with_suffix(".part"), 0, 1
        with draft.open("wb") as file:
            while left:
                reply = self.cluster.head.link.call("fetch", patterns=[path], offsets={path: offset}, final=True)
                offset, left = offset + file.write(reply["data"]), reply["left"]
        draft.rename(target) if offset else draft.unlink()

    def _copy(self, node: Node, final: bool, limit: float) -> int:
        with self._locks[node.name]:
            deadline, offsets = time.monotonic() + limit, self._offsets[node.name]
            patterns = ["jobs/ray-*.log", RAY_LOGS, *([self.server.log] if self.server else [])]
            patterns += [f"{self.attempt}/{name}" for name in _ATTEMPT_FILES]
            (self.folder / "nodes" / node.name).mkdir(parents=True, exist_ok=True)
            while True:
                reply = self._ask(node, "fetch", patterns=patterns, offsets=offsets, final=final)
                data = memoryview(reply["data"])
                for path, offset, length in reply["pieces"]:
                    self._store(node.name, path, data[:length])
                    data, offsets[path] = data[length:], offset + length
                if not reply["left"] or time.monotonic() > deadline:
                    return int(reply["left"])

    def _store(self, node: str, path: str, data: memoryview) -> None:
        parts, own = PurePosixPath(path).parts, self.folder / "nodes" / node
        if ".." in parts or path.startswith("/"):
            raise BedError(f"{node}: the supervisor named a file outside its folder: {path}.")
        if path.startswith(f"{self.attempt}/stalls/"):
            targets = [self.folder.joinpath(*parts[2:4], "nodes", node, *parts[4:])]
        elif path.startswith(f"{self.attempt}/"):
            targets = [(own if parts[2] == "node" else self.folder).joinpath(*parts[3:])]
        elif self.server and path == self.server.log:
            targets = [own / "serve.log"]
        else:
            targets = [own.joinpath("ray", *parts[3:]) if parts[0] == "ray" else own / "ray" / "start.log"]
            # On a node that has no command of its own, the server's output is that of Ray's workers.
            if self.server and node not in self.server.nodes and re.match(r"worker-|start\.log", targets[0].name):
                targets.append(own / "serve.log")
        for target in targets:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("ab") as file:
                file.write(data)
        if targets[-1].name == "serve.log":
            self.signs.note_log(bytes(data[-16384:]))
            self.last_line = bytes(data[-300:]).decode(errors="replace").strip().rpartition("\n")[2]
