"""Containers in YAML: a compose file, a Kubernetes manifest, or a piece of either."""

import re
from collections.abc import Iterator
from typing import Any

from orchestrator.importers import shell
from orchestrator.importers.data import as_text
from orchestrator.importers.docker import Container
from orchestrator.importers.draft import mapping
from orchestrator.importers.script import Script
from orchestrator.spec.scalars import listed

_LEFT = ("env_file", "envFrom", "build", "extends", "privileged", "cap_add", "devices", "ulimits")


def read_containers(script: Script, data: object) -> bool:
    """Follow every container in the data, and return whether any of them starts a server."""
    before = len(script.servers)
    for service in _services(data):
        container = Container(as_text(service.get("image")) or None)
        container.image = container.image and shell.expand(container.image, script.variables)
        container.env = dict(_environment(service.get("environment") or service.get("env"), script))
        entrypoint, command = ("command", "args") if "args" in service else ("entrypoint", "command")
        container.entrypoint = _words(service.get(entrypoint), script)
        container.words = _words(service.get(command), script)
        if container.entrypoint[-1:] == ["-c"] and isinstance(line := service.get(command), str):
            container.words = container.words if len(container.words) == 1 else [line.replace("$$", "$")]
        mounts = listed(service.get("volumes") or service.get("volumeMounts"))
        container.mounts = [":".join(map(str, m.values())) if isinstance(m, dict) else str(m) for m in mounts]
        container.leftovers = [key for key in _LEFT if key in service]
        script.container(container)
    return len(script.servers) > before


def _services(data: object) -> Iterator[dict[str, object]]:
    if isinstance(data, dict) and {"command", "args", "entrypoint"} & data.keys():
        yield data
    elif isinstance(data, dict):
        for key, value in data.items():
            yield from () if key.startswith("x-") else _services(value)
    elif isinstance(data, list):
        for item in data:
            yield from _services(item)


def _interpolated(value: Any, script: Script) -> str:
    return "$".join(shell.expand(part, script.variables) for part in as_text(value).split("$$"))


def _environment(value: Any, script: Script) -> Iterator[tuple[str, str | None]]:
    pairs = list(mapping(value).items())
    for item in value if isinstance(value, list) else ():
        if isinstance(item, dict):
            pairs.append((as_text(item.get("name")), item.get("value")))
        else:
            name, equals, text = as_text(item).partition("=")
            pairs.append((name, text if equals else None))
    return ((name, None if item is None else _interpolated(item, script)) for name, item in pairs)


def _words(value: Any, script: Script) -> list[str]:
    if isinstance(value, str):  # Compose splits a string into words itself, across its lines.
        return [word for one in shell.commands(value.replace("$$", "$"), script.variables) for word in one.words]
    items = [_interpolated(item, script) for item in listed(value)]
    return [word for item in items for word in (_words(item, script) if re.match(r"--[\w.-]+ ", item) else [item])]
