"""An origin says who started a cluster, and from which topology file. People and projects share accounts and names."""

import functools
import getpass
import os
import re
import secrets
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from orchestrator import paths
from orchestrator.node.protocol import Holder
from orchestrator.plan.cells import digest
from orchestrator.spec.topology import Topology

# Each service has a variable for the project and one for the build.
_CI_SERVICES = (
    ("GITHUB_REPOSITORY", "GITHUB_RUN_ID"),
    ("BUILDKITE_PIPELINE_SLUG", "BUILDKITE_BUILD_ID"),
    ("CI_PROJECT_PATH", "CI_PIPELINE_ID"),
    ("JOB_NAME", "BUILD_TAG"),
)


@dataclass(frozen=True)
class Origin:
    person: str
    """A login name or a CI project. It names no machine, since people and builds move between them."""
    machine: str = ""
    home: str = ""
    file: str = ""
    """This is empty for a node that recorded only its owner."""
    content: str = ""
    checkout: str = ""
    """The repository's name and the file's path in it, if it is in a git repository that has a remote."""
    build: str = ""

    def as_json(self) -> dict[str, str]:
        return asdict(self)

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Origin":
        """Read it from a node's record or from its holder."""
        if known := record.get("origin"):
            return cls(**{field.name: known.get(field.name, "") for field in fields(cls)})
        person, _, machine = str(record.get("owner", "")).rpartition("@")
        return cls(person, machine)

    def is_same_person(self, other: "Origin") -> bool:
        return other.person == self.person if other.file else other.person in ("", self.person, login_name())

    def is_same_build(self, other: "Origin") -> bool:
        return bool(self.build) and (self.person, self.build) == (other.person, other.build)

    def is_same_topology(self, other: "Origin") -> bool:
        """Tell whether `other` came from this file, however edited, or from a copy of it."""
        if not other.file or (self.machine, self.file) == (other.machine, other.file):
            return True
        if self.checkout and other.checkout and self.checkout != other.checkout:
            return False
        same_checkout = bool(self.checkout) and self.checkout == other.checkout
        return self.file == other.file or self.content == other.content or (same_checkout and not self.is_beside(other))

    def is_beside(self, other: "Origin") -> bool:
        """Tell whether `other` came from another file that is still on this machine, and so from another project."""
        here = (self.machine, self.home) == (other.machine, other.home)
        return here and self.file != other.file and not self.is_same_build(other) and os.path.exists(other.file)

    def owns(self, other: "Origin") -> bool:
        return self.is_same_person(other) and self.is_same_topology(other) and not self.is_beside(other)


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


def new_holder(lease: float, origin: Origin, run: str | None = None) -> Holder:
    owner, since = f"{login_name()}@{socket.gethostname()}", time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
    return Holder(id=secrets.token_hex(4), lease=lease, owner=owner, since=since, origin=origin.as_json(), run=run)


def origin_of(topology: Topology) -> Origin:
    """Return the origin of whatever this command starts from the topology."""
    env, source = os.environ, topology.source
    project, build = next(((env[a], env[b]) for a, b in _CI_SERVICES if env.get(a) and env.get(b)), ("", ""))
    person = env.get("ORCHESTRATOR_OWNER") or (f"ci:{project}" if project else login_name())
    # Every project has the shipped files, so the working folder stands for the file. So it does for a pipe.
    common = not source.path.is_file() or source.path.parent == paths.shipped("topologies").resolve()
    file, checkout = (os.getcwd(), "") if common else (str(source.path), _checkout(source.path))
    content = digest({key: value for key, value in source.data.items() if key != "ssh"}, 16)
    return Origin(person, socket.gethostname(), str(paths.home()), file, content, checkout, build)


@functools.cache
def _checkout(file: Path) -> str:
    """Only the last part of the remote's URL counts, since mirrors, forks and logins differ in the rest."""
    if top := next((folder for folder in file.parents if os.path.exists(folder / ".git")), None):
        with suppress(OSError, subprocess.SubprocessError):
            argv = ["git", "-C", str(top), "config", "--local", "--get", "remote.origin.url"]
            url = subprocess.run(argv, capture_output=True, text=True, timeout=5, check=True).stdout
            name = re.split("[/:]", url.strip().rstrip("/"))[-1].removesuffix(".git")
            return f"{name}/{file.relative_to(top)}"
    return ""


def note_use(origin: Origin) -> None:
    """Remember that this file has started a cluster, which tells a project from a mere copy of another's file."""
    with suppress(OSError):
        _mark(origin).parent.mkdir(parents=True, exist_ok=True)
        _mark(origin).touch()


def was_used(origin: Origin) -> bool:
    return os.path.exists(_mark(origin))


def _mark(origin: Origin) -> Path:
    return paths.home() / "used" / digest([origin.machine, origin.file], 16)
