"""The process runtime's Python on one host, and the overlay that goes in front of it."""

import base64
import json
import sys
from dataclasses import dataclass, field
from typing import Any

from orchestrator.errors import BedError, InputError, NotBuiltError
from orchestrator.hosts.pool import Host
from orchestrator.imaging.changes import Edits
from orchestrator.imaging.context import files_in, tar_stream
from orchestrator.imaging.environment import ensure_environment, existing_environment
from orchestrator.imaging.recipe import make_recipe
from orchestrator.imaging.survey import node_script, survey_environment
from orchestrator.plan.cells import digest
from orchestrator.progress import Progress
from orchestrator.spec.image import Image
from orchestrator.spec.topology import Topology

_FIND = """for path in "$1/bin/python" "$1"; do [ -f "$path" ] && echo "$path" && exit; done"""

# The lock keeps two builders apart, and `finished` is written last.
_INSTALL = """set -e
mkdir -p "${1%/*}"
exec 9>"$1.lock"
flock 9
trap 'rm -rf "$1.wheels"; [ -f "$1/finished" ] || rm -rf "$1"' EXIT
mkdir -p "$1.wheels"
tar -xmof - -C "$1.wheels"
[ -f "$1/finished" ] || { rm -rf "$1"; sh "$1.wheels/install.sh" "$2" "$1"; : >"$1/finished"; }
"""


@dataclass(frozen=True)
class Python:
    path: str
    overlay: str | None = None
    lock: dict[str, Any] = field(default_factory=dict)


def provide_python(topology: Topology, host: Host, edits: Edits, progress: Progress, may_build: bool) -> Python:
    image = topology.image
    if image is None:
        if host.local:
            return Python(sys.executable)
        if topology.launcher != "ray" or "ray" in survey_environment(host, _hosts_own(host)).packages:
            return Python(_hosts_own(host))
        image = Image()  # An environment with just Ray and py-spy.
    if host.local:
        if image.python:
            built = existing_environment(image.python)
        else:
            cpu = topology.gpus is None
            built = ensure_environment(
                version=image.version, cpu=cpu, wheel=image.wheel, pip=image.pip, say=progress.say, may_build=may_build
            )
        path, lock = str(built.python), {"environment": built.key, "packages": built.packages}
    else:
        path = _find(host, image.python) if image.python else _install(topology, image, host, progress, may_build)
        lock = {"packages": survey_environment(host, path).packages}
    return Python(path, _lay(host, path, edits, lock, may_build) if edits.key else None, lock)


def _hosts_own(host: Host) -> str:
    if host.facts.python is None:
        raise BedError(f"{host}: has no `python3` on the PATH of an SSH command. Install it, or set `image.python`.")
    return host.facts.python


def _find(host: Host, given: str) -> str:
    if path := host.shell.run(["sh", "-c", _FIND, "sh", host.facts.expand(given)]).text.strip():
        return path
    raise InputError(f"image.python: {given} does not exist on {host}. Give an environment that every host has.")


def _install(topology: Topology, image: Image, host: Host, progress: Progress, may_build: bool) -> str:
    from orchestrator.imaging import wheelhouse  # Slow to load, and most starts build nothing.

    recipe = make_recipe(version=image.version, cpu=topology.gpus is None, wheel=image.wheel, pip=image.pip)
    base = _hosts_own(host)
    found = survey_environment(host, base)
    if recipe.community_build and not found.libnuma:  # Only a warning, since `env` may lead to a copy.
        progress.say(
            f"warning: {host}: lacks libnuma.so.1, which vLLM's CPU build needs. "
            "Install libnuma1 (Debian, Ubuntu) or numactl-libs (Fedora, RHEL), or use `runtime: docker`."
        )
    target = wheelhouse.Target.of(found, fresh=True)
    folder = f"{host.facts.root}/envs/{digest([recipe.digest(), base, vars(target)], 16)}"
    if host.shell.run(["test", "-f", f"{folder}/finished"]).status:
        if not may_build:
            raise NotBuiltError(f"the environment with {recipe.title} is not built yet on {host}")
        wheels = files_in(wheelhouse.fetch(recipe, target, progress.say))
        progress.say(f"{host}: building an environment with {recipe.title} in {folder}")
        done = host.shell.run(["sh", "-c", _INSTALL, "sh", folder, base], tar_stream(wheels), timeout=1800)
        if done.status:
            raise BedError(f"{host}: could not build {folder}: {done.stderr[-800:]}. Check the disk and the packages.")
    return f"{folder}/bin/python"


def _lay(host: Host, python: str, edits: Edits, lock: dict[str, Any], may_build: bool) -> str:
    site, overlay = edits.make(lambda files: survey_environment(host, python, files), f"{python} on {host}")
    folder = f"{host.facts.root}/overlays/{digest([site, lock, overlay.key], 16)}"
    lock["overlay"] = overlay.key
    if host.shell.run(["test", "-d", folder]).status:
        if not may_build:
            raise NotBuiltError(f"the image's changes are not applied yet on {host}")
        files = {name: base64.b64encode(data).decode() for name, data in overlay.files.items()}
        changes = {"files": files, "deleted": overlay.deleted, "executable": sorted(overlay.executable)}
        request = json.dumps({"site": site, "folder": folder, **changes})
        done = host.shell.run([python, "-I", "-c", node_script("overlay.py")], request.encode(), timeout=120)
        if done.status:
            raise BedError(f"{host}: could not write {folder}: {done.stderr.rpartition(chr(10))[2]}. Check the disk.")
    return folder
