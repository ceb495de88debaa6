"""`build`: put the engine and the models on every node, and prove that the engine can run on the GPUs."""

from dataclasses import asdict
from typing import Any

from orchestrator.cluster.node import Node
from orchestrator.cluster.ray import configure
from orchestrator.cluster.server import secret_env
from orchestrator.cluster.start import Request, start_cluster
from orchestrator.errors import BedError
from orchestrator.hosts.pool import Pool
from orchestrator.imaging.fit import Fit, check_fit
from orchestrator.imaging.software import provide
from orchestrator.plan.cells import Cell
from orchestrator.plan.commands import plan_cluster
from orchestrator.plan.images import ImagePlan, plan_image
from orchestrator.progress import Progress


def build(pool: Pool, cells: list[Cell], prove_fit: bool, wait: bool, progress: Progress) -> dict[str, Any]:
    """For cells of one cluster."""
    topology = cells[0].topology
    hosts = pool.reach(topology, hardware=True).unwrap()
    software = provide(topology, hosts, cells, secret_env(topology, cells[0]).get("HF_TOKEN"), progress)
    fits = {}
    if prove_fit and topology.gpus and topology.image:
        fits = _fits(Request(topology, hosts, software, cells[0].settings.timeouts, "matrix", wait), progress)
    return {
        "topology": topology.name,
        "image": software.image,
        "pythons": software.pythons,
        "built": software.built,
        "bytes_moved": software.bytes_moved,
        "fit": {name: asdict(fit) for name, fit in fits.items()},
        "lock": software.lock,
    }


def node_fit(node: Node, plan: ImagePlan) -> Fit:
    """For a node that has its planned environment."""

    def run(argv: list[str], timeout: float) -> tuple[int | None, str]:
        reply = node.link.call("run", takes=timeout, argv=argv, limit=timeout)
        return reply["status"], reply["output"]

    return check_fit(run, lambda *args: node.runtime.program(*args, site_packages=True), plan)


def _fits(request: Request, progress: Progress) -> dict[str, Fit]:
    """The canary runs on a GPU, so the nodes are started and their GPUs claimed, as for a run."""
    plan = plan_image(request.topology)
    try:
        cluster = start_cluster(request, progress)
    except BedError as error:
        progress.say(f"The image is ready, but its fit to the GPUs was not checked: {error}")
        return {}
    try:
        progress.status("checking that the image fits the GPUs")
        configure(cluster, plan_cluster(request.topology.model_copy(update={"launcher": "native"}), cluster.sites), {})
        fits = cluster.each(lambda node: node_fit(node, plan))
    finally:
        problems = cluster.remove(request.timeouts.stop)
    if problems:
        raise BedError(problems)
    return fits
