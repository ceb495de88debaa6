"""Run one build on a host, through BuildKit. The Docker SDK cannot, so this drives the host's own client."""

import json
import re
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from orchestrator import interrupt, paths
from orchestrator.errors import BedError, BuildError
from orchestrator.hosts.pool import Host
from orchestrator.imaging.requirement import hide_credentials
from orchestrator.progress import Progress
from orchestrator.secrets import MIN_LENGTH, hide_values, is_secret

REPOSITORY = "orchestrator/"

# Docker 23 and later need the buildx plugin for BuildKit, and a host may have an older client that has it built in.
# The heartbeat tells a silent compile from a lost link, and its failure ends the build when the controller is gone.
# Standard input has a line for each secret, an empty line, and then the context.
_BUILD = r"""
client=
IFS=:
for folder in $PATH; do
    [ -x "$folder/docker" ] || continue
    case $("$folder/docker" --version) in
        "Docker version "1[89].* | "Docker version 20."*) client=$folder/docker ;;
        *) ! "$folder/docker" buildx version >/dev/null 2>&1 || client=$folder/docker ;;
    esac
    [ -z "$client" ] || break
done
[ -n "$client" ] || { echo "this host's Docker has no BuildKit: install docker-buildx-plugin"; exit 1; }
shift
exec 3<&0
(
    while IFS= read -r secret && [ -n "$secret" ]; do export "$(printf %b "$secret")"; done
    DOCKER_BUILDKIT=1 exec "$client" "$@"
) <&3 2>&1 &
build=$!
(trap '' PIPE; while sleep 2 >/dev/null 2>&1; do printf '\0' || { kill $build; exit; }; done) 3<&- &
heart=$!
wait $build
status=$?
kill $heart 2>/dev/null
exit $status
"""


@dataclass(frozen=True)
class Build:
    tag: str
    dockerfile: str = "Dockerfile"
    """Its path in the context."""
    target: str | None = None
    args: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    online: bool = False

    @property
    def secrets(self) -> dict[str, str]:
        """The arguments that `argv` only names. Docker takes their values from its environment."""
        return {
            name: value
            for name, value in self.args.items()
            if (is_secret(name) and len(value) >= MIN_LENGTH) or re.search(r"https?://[^/\s]+@", value)
        }

    def argv(self) -> list[str]:
        argv = ["docker", "build", "--progress=plain", f"--network={'host' if self.online else 'none'}"]
        argv += [
            f"--tag={self.tag}",
            f"--file={self.dockerfile}",
            *([f"--target={self.target}"] if self.target else []),
        ]
        for name, value in self.args.items():
            argv += ["--build-arg", name if name in self.secrets else f"{name}={value}"]
        for name, value in self.labels.items():
            argv += ["--label", f"{name}={value}"]
        return [*argv, "-"]


def render(template: str, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(paths.shipped("images")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["json"] = json.dumps
    return environment.get_template(template).render(values)


def run_build(host: Host, build: Build, context: Iterable[bytes], progress: Progress) -> None:
    """The tag appears only if the whole build succeeds."""
    name = re.sub(r"[^\w.-]+", "-", f"{build.tag.removeprefix(REPOSITORY)}-{host.facts.hostname}")
    path = paths.home() / "logs" / f"build-{name}.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    began, last = time.monotonic(), deque[str](maxlen=15)
    progress.say(f"{host}: building {build.tag}")
    hidden = [line for value in build.secrets.values() for line in value.splitlines()]
    unended = b""
    with path.open("w", encoding="utf-8") as log:

        def keep(data: bytes) -> None:
            text = hide_credentials(hide_values(data.decode(errors="replace"), hidden))
            print(text, end="", file=log, flush=True)
            last.extend(line[:300] for line in text.splitlines() if line.strip())

        def note(data: bytes) -> None:
            nonlocal unended
            if interrupt.requested():
                raise BedError(f"{host}: the build of {build.tag} was interrupted.")
            # Whole lines only, since a secret may be cut between two pieces.
            lines, newline, unended = (unended + data.replace(b"\0", b"")).rpartition(b"\n")
            keep(lines + newline)
            progress.status(f"{host}: building, {time.monotonic() - began:.0f} s  {last[-1] if last else ''}")

        argv, stdin = ["sh", "-c", _BUILD, "sh", *build.argv()], chain([_exports(build.secrets)], context)
        try:
            result = host.shell.run(argv, stdin, timeout=300, on_stdout=note)
        finally:
            keep(unended)
    if result.status:
        tail = "".join(f"    {line}\n" for line in last)
        raise BuildError(f"{host}: the build of {build.tag} failed:\n{tail}The whole log is in {path}")


def _exports(secrets: Mapping[str, str]) -> bytes:
    lines = (f"{name}={value}".replace("\\", r"\\").replace("\n", r"\n") for name, value in secrets.items())
    return "".join(f"{line}\n" for line in (*lines, "")).encode()
