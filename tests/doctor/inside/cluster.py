"""A started cluster with its planned environment, as the checks from inside expect it."""

from contextlib import contextmanager
from dataclasses import replace

from orchestrator.cluster.ray import configure
from orchestrator.cluster.start import Request, start_cluster
from orchestrator.doctor.inside import thorough
from orchestrator.hosts.pool import Pool
from orchestrator.imaging.software import provide
from orchestrator.plan.commands import plan_cells, plan_cluster
from orchestrator.progress import Progress
from orchestrator.spec.playbook import load_playbook
from orchestrator.spec.settings import Timeouts
from orchestrator.spec.topology import load_topology


@contextmanager
def started(user, name):
    """No model is fetched or shipped, so a planted mistake stays as it is."""
    topology = load_topology(str(user.folder / name)).topology
    with Pool() as pool:
        hosts = pool.reach(topology, hardware=True).unwrap()
        software = provide(topology, hosts, [], None, Progress())
        cluster = start_cluster(Request(topology, hosts, software, Timeouts(), "matrix"), Progress())
        try:
            configure(cluster, [replace(plan, ray=None) for plan in plan_cluster(topology, cluster.sites)], {})
            yield cluster
        finally:
            assert cluster.remove(1) == []


def examine(user, cluster, skip=("flags",), **settings):
    playbook = load_playbook(str(user.folder / user.write("play.yaml", topology="pair.yaml", **settings)))
    return thorough(cluster, playbook, plan_cells(playbook), skip, Progress())


def brief(findings):
    return [(one.check, one.severity, one.place.rpartition("/")[2]) for one in findings]


def line_of(user, name, text):
    lines = (user.folder / name).read_text().splitlines()
    return f"{name}:{next(number for number, line in enumerate(lines, 1) if text in line)}"
