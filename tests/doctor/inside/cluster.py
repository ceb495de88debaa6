"""A started cluster with its planned environment, as the checks from inside expect it."""

from contextlib import contextmanager
from dataclasses import replace

from orchestrator.cluster.acquire import acquire
from orchestrator.cluster.deploy import configure
from orchestrator.cluster.prepared import prepare
from orchestrator.cluster.start import Request
from orchestrator.doctor.inside import thorough
from orchestrator.engines import load_playbook
from orchestrator.hosts.pool import Pool
from orchestrator.plan.commands import plan_cells, plan_cluster
from orchestrator.progress import Progress
from orchestrator.providers import provider_for
from orchestrator.spec.topology import load_topology


@contextmanager
def started(user, name):
    """No model is fetched or shipped, so a planted mistake stays as it is."""
    topology = load_topology(str(user.folder / name)).topology
    with Pool() as pool:
        provider = provider_for(pool, topology, hardware=True)
        request, problems = Request(prepare(provider, topology, [], None, Progress()), topology, [], "doctor"), []
        with acquire(request, Progress(), problems) as cluster:
            configure(cluster, replace(plan_cluster(topology, cluster.sites), jobs=()), {})
            yield cluster
        assert problems == []


def examine(user, cluster, skip=("flags",), **settings):
    playbook = load_playbook(str(user.folder / user.write("play.yaml", topology="pair.yaml", **settings)))
    return thorough(cluster, playbook, plan_cells(playbook), skip, Progress())


def brief(findings):
    return [(one.check, one.severity, one.place.rpartition("/")[2]) for one in findings]


def line_of(user, name, text):
    lines = (user.folder / name).read_text().splitlines()
    return f"{name}:{next(number for number, line in enumerate(lines, 1) if text in line)}"
