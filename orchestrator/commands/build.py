"""`build`: put the engine and the models on every node, and prove that the engine can run on the GPUs."""

from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from orchestrator.cluster.acquire import acquire
from orchestrator.cluster.deploy import configure_without_ray
from orchestrator.cluster.prepared import prepare
from orchestrator.cluster.start import Request
from orchestrator.doctor.inside.image_fit import node_fit
from orchestrator.errors import BedError
from orchestrator.hosts.pool import Pool
from orchestrator.imaging.fit import Fit
from orchestrator.plan.cells import Cell
from orchestrator.plan.images import plan_image
from orchestrator.progress import Progress
from orchestrator.providers import provider_for


def build(pool: Pool, cells: list[Cell], prove_fit: bool, wait: bool, progress: Progress) -> dict[str, Any]:
    """Build for the cells of one cluster."""
    topology = cells[0].topology
    prepared = prepare(provider_for(pool, topology, hardware=True), topology, cells, None, progress)
    software, fits = prepared.software, {}
    if prove_fit and topology.gpus and topology.image:
        fits = _fits(Request(prepared, topology, cells, "build", wait, reuse="nothing"), progress)
    return {
        "topology": topology.name,
        "image": software.image,
        "pythons": software.pythons,
        "built": software.built,
        "bytes_moved": software.bytes_moved,
        "fit": {name: asdict(fit) for name, fit in fits.items()},
        "lock": software.known,
    }


def _fits(request: Request, progress: Progress) -> dict[str, Fit]:
    """Check the image's fit. The canary runs on a GPU, so the nodes are started and their GPUs claimed."""
    plan, problems = plan_image(request.topology), list[str]()
    with ExitStack() as stack:
        try:
            cluster = stack.enter_context(acquire(request, progress, problems))
        except BedError as error:
            progress.say(f"The image is ready, but its fit to the GPUs was not checked: {error}")
            fits = {}
        else:
            progress.status("checking that the image fits the GPUs")
            configure_without_ray(cluster)
            fits = cluster.each(lambda node: node_fit(node, plan))
    if problems:
        raise BedError(problems)
    return fits
