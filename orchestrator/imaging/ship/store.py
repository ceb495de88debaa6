"""What differs between Docker's classic image store and containerd's, which is the default from Docker 29 on."""

import json
from dataclasses import dataclass

from orchestrator.hosts.pool import Host
from orchestrator.imaging.ship.image_info import ImageInfo
from orchestrator.node.transfer.lanes import SILENCE_S

_SYSTEM_SOCKET = "/run/containerd/containerd.sock"
# Docker uses the system's containerd if that runs, and older engines do not say which they use.
_SYSTEM_ROOT = r"""[ -S "$1" ] || exit 0
root=$(containerd config dump 2>/dev/null | sed -n 's/^root = .\(.*\).$/\1/p')
echo "${root:-/var/lib/containerd}"
"""


@dataclass(frozen=True)
class Store:
    containerd: bool
    docker_root: str
    socket: str
    """containerd's, if the engine names it."""


def store_of(host: Host) -> Store:
    with host.docker.api("describe its image store") as api:
        info = api.info()
    return Store(
        ["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or []),
        info.get("DockerRootDir", ""),
        (info.get("Containerd") or {}).get("Address", ""),
    )


def image_folder(host: Host) -> str:
    """Return the folder that loaded images fill. The system's containerd does not follow Docker's `data-root`."""
    store = store_of(host)
    if not store.containerd or store.socket.removeprefix("/var") not in ("", _SYSTEM_SOCKET):
        return store.docker_root
    return host.shell.run(["sh", "-c", _SYSTEM_ROOT, "sh", _SYSTEM_SOCKET]).text.strip() or store.docker_root


def archived_layers(host: Host, image: ImageInfo) -> tuple[str, ...]:
    """Return the digests under which `docker save` writes the layers.

    containerd keeps them compressed. Only the archive's manifest, which comes last, says which is which, so the
    archive is read once on the host for that alone.
    """
    if not store_of(host).containerd:
        return image.layers
    script = 'docker save "$1" | tar -xOf - manifest.json'
    try:
        (manifest,) = json.loads(host.shell.run(["sh", "-c", script, "sh", image.id], timeout=SILENCE_S).text)
        blobs = tuple(path.removeprefix("blobs/").replace("/", ":") for path in manifest["Layers"])
    except (ValueError, LookupError, TypeError):
        return image.layers  # Then no compressed layer is recognised, and all are sent.
    return blobs if len(blobs) == len(image.layers) else image.layers
