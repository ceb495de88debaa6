"""Nodes that exist only in memory. They answer the supervisor's requests as a table tells them to."""

from collections import defaultdict
from fnmatch import fnmatch
from types import SimpleNamespace

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.origin import Origin, new_holder
from orchestrator.errors import LinkError
from orchestrator.hosts.link import SupervisorGoneError
from orchestrator.hosts.runtime import Fate
from orchestrator.hosts.supervisor import Supervisor
from orchestrator.node import requests
from orchestrator.node.protocol import SERVER, JobState
from orchestrator.plan.sites import assumed_sites
from orchestrator.progress import Progress


class MemoryNode:
    """`serve` is what a server's job becomes once started, and `prints` is its output.

    From the request `lost_at` on, the link is lost. With `oom`, that is because the kernel ended the container.
    `taken` is what a scheduler says that it did to the node.
    """

    def __init__(self, name, serve=None, prints="", lost_at=None, oom=False, unfit=None, workers_lost=(), taken=None):
        self.name = self.node = self.host = name
        self.link, self.supervisor = self, Supervisor(self)
        self.runtime = SimpleNamespace(inside="/node", program=lambda *args, **_: [*args])
        self.gone, self.patience, self.health = False, 0, 200
        self.serve, self.prints, self.lost_at, self.oom, self.unfit = serve or {}, prints, lost_at, oom, unfit
        self.taken = taken and Fate(taken)
        self.workers_lost = list(workers_lost)
        self.requests, self.jobs, self.files = [], {}, defaultdict(bytes)

    def fate(self, since):
        return self.taken or (Fate("out of memory", out_of_memory=True) if self.oom and self.gone else None)

    def __str__(self):
        return self.name

    def call(self, op, takes=0, **args):
        # The real supervisor must take the same arguments.
        code = getattr(requests.Node, f"op_{op}").__code__
        assert set(args) <= set(code.co_varnames[: code.co_argcount])
        self.requests.append(op)
        if self.lost_at in self.requests:
            self.gone = self.oom
            raise (SupervisorGoneError if self.oom else LinkError)(f"{self.name}: the link to the node was lost.")
        return getattr(self, f"_{op}", lambda **_: {})(**args)

    def _ports(self, preferred, fixed):
        return {"ports": {name: first for name, (first, _) in preferred.items()}, "busy": []}

    def _configure(self, **_):
        return self._poll()

    def _start(self, name, argv, log, kind, key, health, **_):
        job = JobState(
            kind=kind, argv=argv, log=log, key=key, pid=1, exit=None, ready=bool(health), stopped=False, intruder=None
        )
        self.jobs[name] = job | self.serve
        self.files[log] += self.prints.encode()

    def _stop(self, names, grace):
        names = [*names, *(name for name, job in self.jobs.items() if SERVER in names and job["kind"] == "engine")]
        for job in filter(None, [self.jobs.pop(name, None) for name in names]):
            self.files[job["log"]] += b"terminated\n"
        return {"left": []}

    def _poll(self, **_):
        activity = {"lost": self.workers_lost}
        return {"version": 0, "jobs": dict(self.jobs), "documents": {}, "unfit": self.unfit, "activity": activity}

    def _get(self, **_):
        return {"status": self.health, "data": b""}

    def _run(self, **_):
        return {"status": 0, "output": ""}

    def _fetch(self, patterns, offsets, final):
        wanted = [path for path in self.files if any(fnmatch(path, pattern) for pattern in patterns)]
        gains = {path: gain for path in wanted if (gain := self.files[path][offsets.get(path, 0) :])}
        pieces = [[path, offsets.get(path, 0), len(gain)] for path, gain in gains.items()]
        return {"pieces": pieces, "data": b"".join(gains.values()), "left": 0}


def cluster_of(topology, **behaviour):
    """Return a started cluster. Each keyword is a node's name, and holds the arguments of its MemoryNode."""
    cluster = Cluster(topology, new_holder(60, Origin("tester")), Progress())
    cluster.sites = dict(assumed_sites(topology))
    cluster.nodes = {name: MemoryNode(name, **behaviour.get(name, {})) for name in topology.nodes}
    return cluster
