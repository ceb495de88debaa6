"""Make sure that a cluster's engine and models are on its hosts."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.errors import InputError
from orchestrator.hosts.fanout import fan_out
from orchestrator.hosts.pool import Host
from orchestrator.imaging.environment import ensure_environment, existing_environment
from orchestrator.imaging.hub import ensure_model
from orchestrator.plan.cells import Cell
from orchestrator.plan.models import hub_models
from orchestrator.plan.mounts import model_paths
from orchestrator.progress import Progress
from orchestrator.spec.topology import Topology

_FIND_PYTHON = """for path in "$1/bin/python" "$1"; do [ -f "$path" ] && echo "$path" && exit; done
echo "$1 does not exist"; exit 1
"""


@dataclass
class Software:
    pythons: dict[str, str]
    """The interpreter of each node."""
    image: str | None = None
    offline: bool = False
    """Whether every model is in the nodes' caches, so that the engine need not ask the Hub."""
    model_paths: list[str] = field(default_factory=list)
    """Folders of the hosts that containers must see, where they exist."""
    lock: dict[str, Any] = field(default_factory=dict)


def provide(topology: Topology, hosts: Mapping[str, Host], cells: Sequence[Cell], progress: Progress) -> Software:
    software = Software({})
    if topology.runtime == "docker":
        _provide_image(software, topology, hosts, progress)
        software.model_paths = sorted({path for cell in cells for path in model_paths(cell)})
    else:
        pythons = fan_out(
            dict.fromkeys(hosts.values()), lambda host: _python(software, topology, host, progress)
        ).unwrap()
        software.pythons = {name: pythons[host] for name, host in hosts.items()}
    models = {model for cell in cells for model in hub_models(cell)}
    software.offline = bool(models)
    for model in models:
        snapshot = ensure_model(model.repo, model.revision, weights=model.weights, say=progress.say)
        software.lock.setdefault("models", {})[model.repo] = snapshot.commit
    return software


def _provide_image(software: Software, topology: Topology, hosts: Mapping[str, Host], progress: Progress) -> None:
    if not (topology.image and topology.image.from_):
        raise InputError(f"{topology.name}: the docker runtime needs an image. Add `image: {{from: NAME}}`.")
    name = software.image = topology.image.from_
    software.pythons = dict.fromkeys(hosts, "python3")

    def fetch(host: Host) -> None:
        with host.docker.api("list images") as api:
            if api.images(name):
                return
        progress.say(f"{host}: pulling {name}")
        host.shell.script(f"pull {name}", 'docker pull "$1"', name, timeout=1800)

    fan_out(dict.fromkeys(hosts.values()), fetch).unwrap()


def _python(software: Software, topology: Topology, host: Host, progress: Progress) -> str:
    image = topology.image
    if not host.local:
        script = _FIND_PYTHON
        given = host.facts.expand(image.python) if image and image.python else host.facts.python or "python3"
        return host.shell.script("find Python", script, given).strip()
    if image is None:
        return sys.executable
    if image.python:
        environment = existing_environment(image.python)
    else:
        environment = ensure_environment(
            version=image.version, cpu=topology.gpus is None, wheel=image.wheel, pip=image.pip, say=progress.say
        )
    software.lock |= {"environment": environment.key, "packages": environment.packages}
    return str(environment.python)
