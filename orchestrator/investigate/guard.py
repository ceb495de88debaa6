"""What a stranger's playbook and topology may not do, and what they will do."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.imaging import layers
from orchestrator.plan.cells import Cell, grouped
from orchestrator.plan.describe import describe
from orchestrator.plan.mounts import named_models
from orchestrator.spec.image import Image
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.topology import load_topology
from orchestrator.spec.yamlwrite import flow

_SHAPE = {"name", "description", "nodes", "gpus", "fabric", "runtime", "launcher", "parallelism", "base_image"}
# pip would fill a `${NAME}` from the user's environment.
_URL = r"https://[^\s$@]+"
_PACKAGE = re.compile(
    rf"[A-Za-z0-9][\w.\[\],-]*(?<!\.whl)(?<!\.zip)(?<!\.gz) *(@ *{_URL}|[<>=!~][\w.*+!<>=~, ]*)?|{_URL}"
)


def check_shape(path: Path) -> None:
    """A bundle's topology says how many nodes there are, and never where."""
    file = load_topology(str(path))
    keys = sorted(file.topology.model_fields_set - _SHAPE)
    for name, node in file.topology.nodes.items():
        keys += [f"nodes.{name}.{key}" for key in sorted(node.model_fields_set - {"gpus"})]
    if keys:
        raise InputError(
            f"the bundle's topology.yaml sets {', '.join(keys)}, which only you may choose. "
            "`report` never writes these, so distrust the bundle, or pass your own --topology."
        )


def check_cells(playbook: Playbook, cells: list[Cell], bundle: Path) -> None:
    problems = []
    for cell in cells:
        for key, fact in _reaches(cell, bundle):
            if playbook.place(cell.choice, *key) != "--set":
                dotted = ".".join(key)
                problems.append(
                    f"the bundle's playbook.yaml: `{dotted}` {fact}, which only you may allow. "
                    f"Choose the value with --set {dotted}=VALUE, or remove it with --set {dotted}=null."
                )
    if problems:
        raise InputError(problems)


def _reaches(cell: Cell, bundle: Path) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each setting that reaches something of the user's, and how."""

    def outside(path: str | Path) -> bool:
        return not Path(path).resolve().is_relative_to(bundle.resolve())

    settings, image = cell.settings, cell.settings.image or Image()
    if settings.secrets:
        yield ("secrets",), f"reads {', '.join(settings.secrets)} from your environment"
    if settings.provider:
        yield ("provider",), "changes what your scheduler is asked for"
    if settings.nodes:
        yield ("nodes",), f"takes {settings.nodes} nodes from your scheduler"
    if settings.mounts:
        yield ("mounts",), f"mounts {', '.join(mount.source for mount in settings.mounts)}"
    for key, name in named_models(cell).items():
        if name.startswith(("/", "~")):
            yield key, f"needs the path {name} of your hosts"
    if (dataset := settings.bench.dataset) and outside(dataset.path):
        yield ("bench", "dataset_path"), f"reads {dataset.path}"
    local: dict[str, list[Any]] = {
        "python": [image.python],
        "source": [image.source],
        "patches": list(filter(outside, image.patches)),
        "repo": [url for url in [image.repo] if url and not re.fullmatch(_URL, url)],
        "wheel": [url for url in [image.wheel] if url and not re.fullmatch(_URL, url)],
        "pip": [text for text in image.pip if not _PACKAGE.fullmatch(text)],
    }
    for name, values in local.items():
        if any(values):
            yield ("image", name), f"uses your files or logins for {', '.join(map(str, values))}"


def consent(cells: list[Cell]) -> Iterator[str]:
    """All that the cells will build, mount and run. Line ends are escaped, so that no value can hide another."""
    for same in grouped(cells, lambda cell: cell.cluster_key):
        topology = same[0].topology
        hosts = ", ".join(f"{name} on {node.ssh or 'this machine'}" for name, node in topology.nodes.items())
        yield f"Hosts: {f'{len(topology.nodes)} from {topology.provider.name}' if topology.provider else hosts}"
        image = topology.image or Image()
        built = image.model_dump(mode="json", exclude_defaults=True)
        if topology.isolated and not layers.compiles(image):
            built["from"] = layers.base_name(topology, image)
        yield f"Builds: {flow(built) if built else 'nothing'}"
        if not topology.isolated:
            yield "Runs WITHOUT a container: its code can read and change all that your account can."
            continue
        mounts = topology.all_mounts
        models = [name for cell in same for name in named_models(cell).values() if name.startswith("/")]
        shown = dict.fromkeys(["the model cache (read only)", *(mount.source for mount in mounts), *models])
        network = "cluster's" if topology.allocated else "hosts'"
        yield f"Runs in containers on the {network} network, and mounts: {', '.join(shown)}"
    yield f"Secrets: {', '.join(sorted({name for cell in cells for name in cell.settings.secrets})) or 'none'}"
    described = describe(cells)["cells"]
    for cell in {cell.server_key: cell for cell in cells}.values():
        if cell.settings.env:
            yield f"Variables: {flow(cell.settings.env)}"
        yield from (f"Variables of {name}: {flow(role.env)}" for name, role in cell.settings.roles.items() if role.env)
    commands = [(node["name"], argv) for one in described for node in one["nodes"] for argv in node["commands"]]
    commands += [("the head", one["bench_command"]) for one in described if one["bench_command"]]
    yield from dict.fromkeys(
        f"On {name}: {ascii(shlex.join(argv))[1:-1]}".replace("\\'", "'") for name, argv in commands
    )
