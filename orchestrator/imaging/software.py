"""Make sure that a cluster's engine and models are on its hosts."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.errors import InputError, OrchestratorError
from orchestrator.hosts.pool import Host
from orchestrator.imaging.environment import ensure_environment, existing_environment
from orchestrator.imaging.hub import ensure_model
from orchestrator.plan.cells import Cell
from orchestrator.plan.models import hub_models
from orchestrator.progress import Progress
from orchestrator.spec.topology import Topology


@dataclass
class Software:
    pythons: dict[str, str]
    """The interpreter of each node."""
    image: str | None = None
    offline: bool = False
    """Whether every model is in the nodes' caches, so that the engine need not ask the Hub."""
    lock: dict[str, Any] = field(default_factory=dict)


def provide(topology: Topology, hosts: Mapping[str, Host], cells: Sequence[Cell], progress: Progress) -> Software:
    image = topology.image
    if topology.runtime != "process":
        raise InputError(f"{topology.name}: the docker runtime is not supported yet. Use `runtime: process`.")
    lock: dict[str, Any] = {}
    if image is None:
        python = sys.executable
    else:
        if image.python:
            environment = existing_environment(image.python)
        else:
            environment = ensure_environment(
                version=image.version, cpu=topology.gpus is None, wheel=image.wheel, pip=image.pip, say=progress.say
            )
        python, lock = str(environment.python), {"environment": environment.key, "packages": environment.packages}
    software = Software(dict.fromkeys(topology.nodes, python), lock=lock)
    models = {model for cell in cells for model in hub_models(cell)}
    software.offline = bool(models)
    for model in models:
        try:
            snapshot = ensure_model(model.repo, model.revision, weights=model.weights, say=progress.say)
        except OrchestratorError:
            raise
        lock.setdefault("models", {})[model.repo] = snapshot.commit
    return software
