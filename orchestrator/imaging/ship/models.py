"""Put every model that a run needs on every host."""

import posixpath
from collections.abc import Callable, Sequence

from orchestrator.errors import BedError
from orchestrator.hosts.fanout import fan_out
from orchestrator.hosts.pool import Host
from orchestrator.imaging.hub import ensure_model
from orchestrator.imaging.ship.folders import Wanted, copy
from orchestrator.imaging.ship.hub_cache import provide_hub_model
from orchestrator.imaging.ship.survey import STAGING, Folder
from orchestrator.plan.models import HubModel
from orchestrator.progress import Progress

_LOOK = f"""
for path; do
    if [ -f "$path" ]; then echo file
    elif [ -e "$path/{STAGING}" ]; then echo unfinished
    elif [ -d "$path" ] && [ "$(ls -A "$path" 2>&1)" ]; then echo folder
    else echo absent
    fi
done
"""


def provide_models(
    models: Sequence[HubModel],
    paths: Sequence[str],
    hosts: Sequence[Host],
    local: Callable[[], Host],
    token: str | None,
    progress: Progress,
) -> dict[str, str]:
    """Each Hub repository's commit. The first host is the head.

    `local` gives this machine, and is called only if it may have to be the source.
    """
    hosts = list(dict.fromkeys(hosts))
    only_here = all(host.local for host in hosts)
    commits = {}
    for model in dict.fromkeys(models):
        if only_here:
            snapshot = ensure_model(model.repo, model.revision, weights=model.weights, token=token, say=progress.say)
            commits[model.repo] = snapshot.commit
        else:
            commits[model.repo] = provide_hub_model(model, hosts, local, token, progress)
    paths = [posixpath.normpath(path) for path in dict.fromkeys(paths)]
    if paths and not only_here:
        states = fan_out(hosts, lambda host: _look(host, paths)).unwrap()
        for path in paths:
            _provide_path(path, {host: states[host][path] for host in hosts}, local, progress)
    return commits


def _look(host: Host, paths: Sequence[str]) -> dict[str, str]:
    return dict(zip(paths, host.shell.script("look for the models", _LOOK, *paths).split(), strict=True))


def _provide_path(path: str, states: dict[Host, str], local: Callable[[], Host], progress: Progress) -> None:
    lacking = [host for host, state in states.items() if state in ("absent", "unfinished")]
    if not lacking:
        return
    source = min((host for host in states if host not in lacking), key=lambda host: host.local, default=None) or local()
    state = states.get(source) or _look(source, [path])[path]
    if state in ("absent", "unfinished"):
        if stuck := [host for host in lacking if states[host] == "unfinished"]:
            raise BedError(
                f"{stuck[0]}: {path} is an unfinished copy, and no host has the whole. Put it on one of them."
            )
        return  # It may be inside the image.
    top, only = posixpath.split(path) if state == "file" else (path, "")
    origin = Folder(source, top, only)
    # A link out of the folder would lead nowhere on another host, so it travels as the file that it leads to.
    links = {
        name: text
        for name, text in origin.now.links.items()
        if name not in origin.now.files or not (only or _leaves(name, text))
    }
    wanted = Wanted([name for name in origin.now.files if name not in links], links)
    targets = fan_out(lacking, lambda host: Folder(host, top, only)).unwrap()
    copy(origin, dict.fromkeys(targets.values(), wanted), path, progress)


def _leaves(name: str, text: str) -> bool:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), text)).startswith(("/", "../"))
