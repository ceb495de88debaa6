"""A model's files are often links, as in the Hub's cache. This module finds the mounts that keep them whole."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from orchestrator.hosts.shell import Shell
from orchestrator.spec.topology import Mount

# For each link: its path below the start, its text, and the kind of file at its end.
_FIND = r"""find "$1" "$2" -maxdepth 5 -type l -printf '%P\0%l\0%Y\0' 2>/dev/null; exit 0"""
# Code or an environment may lie beside the weights. Its links must not put the host's programs over the image's.
_NOT_THE_MODELS = re.compile(r"(^|/)(\.|bin/)")
_THE_IMAGES = re.compile(r"((/usr)?(/local)?/(s?bin|lib(32|64)?)|/etc|/proc|/sys|/dev)/")


def link_mounts(shell: Shell, models: Sequence[str], mounts: Sequence[Mount]) -> list[Mount]:
    """Return a read-only mount for each link of the models that leads out of `mounts`.

    The models' paths are the container's. Each source is the link itself, which Docker follows to its end, so a chain
    of links needs one mount, and the container sees nothing that lies beside the file.
    """
    known, waiting = list(mounts), list(dict.fromkeys(models))
    while waiting:
        for mount, is_folder in _links(shell, waiting.pop(), known):
            apart = not any(_holds(one.target, mount.target) or _holds(mount.target, one.target) for one in known)
            if apart and not _THE_IMAGES.match(f"{mount.target}/"):
                known.append(mount)
                waiting += [mount.target] * is_folder
    return known[len(mounts) :]


def _holds(folder: str, path: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _links(shell: Shell, path: str, mounts: Sequence[Mount]) -> Iterator[tuple[Mount, bool]]:
    """Yield each link under a path of the container as a mount, and whether it leads to a folder."""
    if not (covering := [one for one in mounts if _holds(one.target, path)]):
        return
    nearest = max(covering, key=lambda one: len(one.target))
    below = path.removeprefix(nearest.target.rstrip("/"))
    top = nearest.source.rstrip("/") + below
    # A mount's own source is followed by Docker, while a link below it is one in the container too.
    fields = shell.script(f"list the links in {top}", _FIND, "-P" if below else "-H", top, timeout=120).split("\0")
    for name, text, kind in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        if kind in "fd" and not _NOT_THE_MODELS.search(name):
            inside, source = (f"{start}/{name}".rstrip("/") for start in (path, top))
            target = posixpath.normpath(posixpath.join(posixpath.dirname(inside), text))
            yield Mount(source=source, target=target, read_only=True), kind == "d"
