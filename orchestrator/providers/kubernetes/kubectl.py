"""The user's `kubectl`, held to one context and namespace."""

import json
from collections.abc import Sequence
from typing import Any

from orchestrator import paths
from orchestrator.errors import BedError, LinkError
from orchestrator.hosts.shell import Result, Shell
from orchestrator.spec.provider import Kubernetes

Manifest = dict[str, Any]
ROLE = f"the shipped Role, {paths.shipped('topologies') / 'kubernetes/role.yaml'}"
_REMEDY = f"Check `context` and `namespace`, and that you have the rights of {ROLE}."


class Kubectl:
    def __init__(self, shell: Shell, settings: Kubernetes) -> None:
        """The defaults are read once, since switching the context in another terminal must not lose us a Job."""
        self.shell = shell
        chosen = {"kubeconfig": settings.kubeconfig, "context": settings.context, "namespace": settings.namespace}
        self.argv = _argv(chosen)
        if not (settings.context and settings.namespace):
            now = self.run(["config", "view", "--minify", "--output=jsonpath={.current-context}\n{..namespace}"])
            if not now.status:  # In a pod there may be no such file.
                context, _, namespace = now.text.partition("\n")
                own = {key: value for key, value in chosen.items() if value}
                self.argv = _argv({"context": context, "namespace": namespace or "default", **own})

    def run(self, args: Sequence[str], stdin: bytes = b"") -> Result:
        return self.shell.run([*self.argv, *args], stdin, timeout=60)

    def must(self, what: str, args: Sequence[str]) -> Result:
        done = self.run(args)
        if done.status:
            kind = BedError if "(Forbidden)" in done.stderr else LinkError
            raise kind(f"kubectl: could not {what}: {complaint(done)}. {_REMEDY}")
        return done

    def get(self, kinds: str, *filters: str) -> list[Manifest]:
        return list(json.loads(self.must(f"list {kinds}", ["get", kinds, *filters, "--output=json"]).stdout)["items"])


def complaint(done: Result) -> str:
    """Return kubectl's error without its warnings and the log lines of its retries."""
    lines = [line for line in done.stderr.splitlines() if not line.startswith("Warning:") and "memcache.go" not in line]
    return " ".join(lines[-6:]).rstrip(".?") or f"status {done.status}"


def _argv(options: dict[str, str | None]) -> list[str]:
    return ["kubectl", *(f"--{name}={value}" for name, value in options.items() if value)]
