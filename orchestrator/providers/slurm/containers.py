"""How a step enters a container of Apptainer or of pyxis."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.errors import InputError
from orchestrator.spec.topology import Mount


@dataclass(frozen=True)
class Entry:
    """What follows `srun` and its usual options, up to the command."""

    first: Sequence[str] = ()
    """For the supervisor."""
    later: Sequence[str] = ()
    clean_up: Sequence[str] = ()
    """A command that removes what the container leaves on its node."""


def apptainer(image: str, mounts: Sequence[Mount], gpus: bool, guarded: bool) -> Entry:
    """Each step makes its own container. They are alike, since the image is read-only and /tmp is the host's."""
    hidden = "home,cwd" + ",tmp,hostfs,bind-paths" * guarded
    argv = ["apptainer", "--silent", "exec", "--cleanenv", f"--no-mount={hidden}", "--pwd=/", *["--nv"] * gpus]
    names = [Mount(source="/etc/hosts", target="/etc/hosts", read_only=True)] * guarded  # It is one of the bind paths.
    for mount in (*names, *mounts):
        fields = io.StringIO()
        csv.writer(fields).writerow(
            ["type=bind", f"src={mount.source}", f"dst={mount.target}", *["ro"] * mount.read_only]
        )
        argv.append(f"--mount={fields.getvalue().rstrip()}")
    return Entry([*argv, *["--pid"] * guarded, image], [*argv, image])


def pyxis(image: str, mounts: Sequence[Mount], gpus: bool, name: str, rdma: bool = False) -> Entry:
    """The name must be new, since pyxis would ignore the image for one that exists."""
    for path in (path for mount in mounts for path in (mount.source, mount.target)):
        if "," in path or ":" in path:
            raise InputError(f"mounts: pyxis cannot mount {path}, which holds a comma or a colon. Use a link to it.")
    # enroot's hooks read these. Quotes keep the comma inside one variable.
    devices = ["NVIDIA_VISIBLE_DEVICES=all", "'NVIDIA_DRIVER_CAPABILITIES=compute,utility'"]
    devices = (devices if gpus else ["NVIDIA_VISIBLE_DEVICES=void"]) + ["MELLANOX_VISIBLE_DEVICES=all"] * rdma
    first = [
        # The job's other variables, such as LD_LIBRARY_PATH, would enter wherever the image lacks them.
        f"--export=PATH,HOME,USER,{','.join(devices)}",
        "--container-env=NVIDIA_VISIBLE_DEVICES,NVIDIA_DRIVER_CAPABILITIES",
        f"--container-image={image}",
        f"--container-name={name}",
        f"--container-mounts={','.join(f'{one.source}:{one.target}' + ':ro' * one.read_only for one in mounts)}",
        "--no-container-mount-home",
        "--no-container-entrypoint",
    ]
    # A named container outlives its job at some sites. Its name there may hold the job's id.
    remove = (
        'for name in "pyxis_$1" "pyxis_${SLURM_JOB_ID}_$1"; do enroot remove --force "$name" 2>/dev/null; done; true'
    )
    return Entry(first, [f"--container-name={name}:exec"], ["sh", "-c", remove, "sh", name])
