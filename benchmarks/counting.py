"""`python -m benchmarks.counting FILE ARGUMENT...` is `orchestrator`, and writes each round trip to FILE."""

import json
import sys
import threading
from collections.abc import Callable
from typing import Any

import docker

from orchestrator.cli import main
from orchestrator.hosts.docker_api import DockerClient
from orchestrator.hosts.link import Link
from orchestrator.hosts.ssh.shell import SshShell


def _before(owner: type, method: str, note: Callable[..., object]) -> None:
    original = getattr(owner, method)

    def noting(*args: Any, **options: Any) -> Any:
        note(*args)
        return original(*args, **options)

    setattr(owner, method, noting)


def count(path: str) -> None:
    """A line is a host or a node, and `ssh`, `docker` or the name of a request to the supervisor."""
    using = threading.local()

    def write(host: str, kind: str) -> None:
        with open(path, "a") as file:
            file.write(f"{host} {kind}\n")

    _before(SshShell, "open", lambda shell, *_: write(shell.name, "ssh"))
    _before(DockerClient, "api", lambda engine, *_: setattr(using, "host", engine.shell.name))
    _before(docker.APIClient, "send", lambda *_: write(using.host, "docker"))
    _before(Link, "_exchange", lambda link, request, *_: write(link.node, json.loads(request)["op"]))


if __name__ == "__main__":
    count(sys.argv.pop(1))
    main()
