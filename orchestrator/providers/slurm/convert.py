"""Turn a Docker image into what Apptainer or pyxis runs, once, in the shared folder."""

from collections.abc import Iterator
from contextlib import closing

from orchestrator.errors import BuildError, NotBuiltError
from orchestrator.hosts.shell import CHUNK
from orchestrator.imaging.images import PLATFORMS, HostImage
from orchestrator.imaging.prune import mark_used
from orchestrator.plan.cells import digest
from orchestrator.progress import Progress
from orchestrator.providers.scheduled.images import ChosenImage
from orchestrator.providers.slurm.login import Login, last_line

_SILENCE = 3600.0
# An image file is mounted through FUSE or by a setuid helper. Without either, only a folder runs.
_MOUNTS_FILES = "{ [ -r /dev/fuse ] && [ -w /dev/fuse ]; } || apptainer buildcfg | grep -q SUID_INSTALL=1"
# The lock spares a second run the work. Where locks do not span hosts, the rename still lets only a whole image in.
_CONVERT = """set -e
target=$1
shift
mkdir -p "${target%/*}"
exec 9>"$target.lock"
flock 9 || true
[ ! -d "$target" ] || exit 0
draft=$(mktemp -d "$target.XXXXXX")
trap 'cd /; [ ! -d "$draft" ] || { chmod -R u+rwX "$draft"; rm -rf "$draft"; }' EXIT
trap 'exit 1' HUP INT TERM PIPE
cd "$draft"
cat >archive.tar
"$@" >&2
rm archive.tar
mv -T "$draft" "$target" || [ -d "$target" ]
"""


def enroot_name(reference: str) -> str:
    """enroot writes a registry as `REGISTRY#IMAGE:TAG`."""
    reference = reference.removeprefix("docker.io/")
    first, slash, rest = reference.partition("/")
    return (
        f"docker://{first}#{rest}"
        if slash and (first == "localhost" or {".", ":"} & {*first})
        else f"docker://{reference}"
    )


def conversion(tool: str, source: str | None, platform: str | None, as_folder: bool) -> list[str]:
    """Return the command that writes `image` from a registry's image, or else from `archive.tar`."""
    if tool == "pyxis":
        arch = [f"--arch={name}" for name, known in PLATFORMS.items() if known == platform]
        return ["enroot", "import", *arch, "--output", "image", enroot_name(str(source))]
    options = [
        *([f"--arch={platform.removeprefix('linux/')}"] if platform else []),
        *["--sandbox", "--fix-perms"] * as_folder,
    ]
    origin = f"docker://{source}" if source else "docker-archive:archive.tar"
    return ["apptainer", "build", "--disable-cache", *options, "image", origin]


def converted(
    login: Login, tool: str, chosen: ChosenImage, platform: str | None, progress: Progress, build: bool
) -> str:
    """Return the path of the image, which is converted unless it exists."""
    host, name = login.host, str(chosen.software.image)
    path = next(word for word in login.env if word.startswith("PATH="))
    as_folder = tool == "apptainer" and bool(host.shell.run(["env", path, "sh", "-c", _MOUNTS_FILES]).status)
    archive = chosen.held if tool == "apptainer" else None
    foreign = platform if platform != PLATFORMS.get(host.facts.machine) and not archive else None
    folder = f"{host.facts.root}/converted/{digest([tool, chosen.software.lock['content'], platform, as_folder], 16)}"
    if host.shell.run(["test", "-d", folder]).status:
        if not build:
            raise NotBuiltError(f"{name} is not converted for {tool} yet")
        progress.say(f"{host}: converting {name} for {tool} in {folder}")
        done = host.shell.run(
            [
                "env",
                path,
                "sh",
                "-c",
                _CONVERT,
                "sh",
                folder,
                *conversion(tool, None if archive else name, foreign, as_folder),
            ],
            _saved(archive) if archive else b"",
            _SILENCE,
            on_stderr=lambda data: progress.status(f"{host}: {last_line(data.decode(errors='replace'))}"),
        )
        if done.status:
            raise BuildError(
                f"{host}: could not convert {name} for {tool}: {last_line(done.stderr)}. "
                "Check that the login node has the tool and the room, and that it reaches the registry."
            )
    mark_used(host, (), [folder])
    return f"{folder}/image"


def _saved(image: HostImage) -> Iterator[bytes]:
    with closing(image.host.shell.open(["docker", "save", image.info.id])) as command:
        while data := command.stream.recv(CHUNK):
            yield data
        if command.wait(60) != 0:
            raise BuildError(f"{image.host}: could not read {image.name}: {last_line(command.errors())}. Check Docker.")
