"""Put one commit of a Hub model in every host's Hugging Face cache."""

import json
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.errors import BedError, InputError
from orchestrator.hosts.fanout import fan_out
from orchestrator.hosts.pool import Host
from orchestrator.imaging import hub
from orchestrator.imaging.model_files import looks_complete, needed_files
from orchestrator.imaging.ship.folders import Wanted, copy
from orchestrator.imaging.ship.hub_download import download_on_host
from orchestrator.imaging.ship.shipment import amount
from orchestrator.imaging.ship.survey import STAGING, Folder
from orchestrator.plan.models import HubModel
from orchestrator.progress import Progress

_READ = """
commit=$(cat "$1/refs/$2" 2>/dev/null) || commit=$2
printf '%s\\n' "$commit"
cat "$1/.orchestrator/$commit.json" 2>/dev/null
exit 0
"""
_UNWRITABLE = """
for path; do
    while [ ! -e "$path" ] && [ ! -L "$path" ]; do path=$(dirname "$path"); done
    [ -d "$path" ] && [ -w "$path" ] && [ -x "$path" ] || { printf %s "$path"; break; }
done
"""
_WRITE = 'mkdir -p "${1%/*}" && cat >"$1.$$" && mv -f "$1.$$" "$1"'


@dataclass(frozen=True)
class _Copy:
    """A repository's folder in one host's cache."""

    folder: Folder
    commit: str | None
    """What the revision means there."""
    listing: hub.Listing | None

    def sizes(self, commit: str) -> dict[str, int]:
        top = f"snapshots/{commit}/"
        return {name[len(top) :]: file.size for name, file in self.folder.now.files.items() if name.startswith(top)}

    def is_complete(self, commit: str, listing: hub.Listing | None, model: HubModel) -> bool:
        sizes = self.sizes(commit)
        if listing:
            names = hub.needed(model.repo, listing, model.weights)
            whole = all(name in sizes and listing[name] in (None, sizes[name]) for name in names)
        else:
            whole = not self.folder.now.unfinished and looks_complete(sizes, weights=model.weights)
        return whole and not self._damaged()

    def lacks(self, offer: hub.Offer) -> dict[str, bool]:
        """Return the files that it needs, each with whether we wrote it and it has since been damaged."""
        now, damaged, lacking = self.folder.now, self._damaged(), {}
        for name in offer.names:
            path = f"snapshots/{offer.commit}/{name}"
            held = [one for one in (path, f"blobs/{offer.blobs.get(name)}") if one in now.files]
            if damaged.intersection(held):
                lacking[name] = True
            elif held and offer.listing[name] not in (None, now.files[held[0]].size):
                raise BedError(
                    f"{self.folder.host}: {self.folder.path}/{held[0]} differs from the one on the Hub, "
                    "and is not as orchestrator wrote it. Move it away."
                )
            elif path not in held:
                lacking[name] = False
        return lacking

    def check_room(self, offer: hub.Offer) -> None:
        now, lacking = self.folder.now, self.lacks(offer)
        new = [
            name for name, damaged in lacking.items() if damaged or f"blobs/{offer.blobs.get(name)}" not in now.files
        ]
        if (size := sum(map(offer.size, new)) - sum(now.partial.values())) > now.free:
            raise BedError(
                f"{self.folder.host}: {self.folder.path} has {amount(now.free)} free, and {offer.repo} needs "
                f"{amount(size)} more. Make room there, or set HF_HUB_CACHE on that host."
            )

    def check_writable(self, revision: str, commit: str, names: Sequence[str]) -> None:
        sizes = self.sizes(commit)
        paths = {posixpath.dirname(f"snapshots/{commit}/{name}") for name in names if name not in sizes}
        if not paths:
            return
        paths |= {"", "blobs", STAGING} | (set() if self.commit else {posixpath.dirname(f"refs/{revision}")})
        host, folders = self.folder.host, [posixpath.join(self.folder.path, path) for path in sorted(paths)]
        if closed := host.shell.script("look at the Hub cache", _UNWRITABLE, *folders):
            raise BedError(
                f"{host}: the SSH account cannot write to {closed}, which a container run as root may have left. "
                "Give it to the account with `sudo chown -R`, or set HF_HUB_CACHE on that host."
            )

    def _damaged(self) -> set[str]:
        now = self.folder.now
        ours = [name for name in now.written if name in now.files]
        self.folder.hash(ours)
        return {name for name in ours if now.digest(name) != now.written[name].digest}


def provide_hub_model(
    model: HubModel, hosts: Sequence[Host], local: Callable[[], Host], token: str | None, progress: Progress
) -> str:
    revision = hub.checked_revision(model.repo, model.revision)
    found = fan_out(hosts, lambda host: _read(host, model.repo, revision)).unwrap()
    copies = sorted(found.values(), key=lambda one: one.folder.host.local)
    commit = _agreed_commit(model.repo, revision, copies)
    listing = next((one.listing for one in copies if one.listing), None)

    def complete() -> _Copy | None:
        return next((one for one in copies if commit and one.is_complete(commit, listing, model)), None)

    source = complete()
    if source is None and not listing and any(one.folder.now.files for one in copies):
        # A host may hold the commit under another name, or in a form that only the file list can vouch for.
        with suppress(BedError):
            commit, listing = hub.resolve(model.repo, commit or revision, token)
            source = complete()
    if source and commit:
        origin = source.folder
    else:
        got = hub.find_model(model.repo, commit or revision, weights=model.weights, token=token, say=progress.say)
        commit = got.commit
        if isinstance(got, hub.Offer):
            origin, listing = _download(got, revision, found[hosts[0]], copies, local, progress), got.listing
        else:
            origin, listing = Folder(local(), str(got.path.parents[1])), hub.cached_listing(model.repo, commit)
    names = needed_files(listing or _Copy(origin, commit, None).sizes(commit), weights=model.weights)
    fan_out(hosts, lambda host: found[host].check_writable(revision, commit, names)).unwrap()
    paths = [f"snapshots/{commit}/{name}" for name in names]
    copy(origin, {one.folder: _wanted(origin, one.folder, paths) for one in copies}, model.repo, progress)

    def finish(host: Host) -> None:
        """The ref comes last, so it never names a copy of ours that is unfinished."""
        one, notes = found[host], {}
        if listing and not one.listing:
            notes[f".orchestrator/{commit}.json"] = json.dumps(listing)
        if one.commit is None:
            notes[f"refs/{revision}"] = commit
        for name, text in notes.items():
            path = f"{one.folder.path}/{name}"
            result = host.shell.run(["sh", "-c", _WRITE, "sh", path], text.encode())
            if result.status and name.startswith("refs/"):
                raise BedError(f"{host}: could not write {path}: {result.stderr}. Set `revision: {commit}` in `serve`.")

    fan_out(hosts, finish).unwrap()
    return commit


def _download(
    offer: hub.Offer, revision: str, head: _Copy, copies: Sequence[_Copy], local: Callable[[], Host], progress: Progress
) -> Folder:
    """Once every host is known to have room, download on the head if it can, or else here. Return that folder."""
    by_host = {one.folder.host: one for one in copies}
    problems = fan_out(by_host, lambda host: by_host[host].check_room(offer)).problems
    problems += fan_out(
        by_host, lambda host: by_host[host].check_writable(revision, offer.commit, offer.names)
    ).problems
    if problems:
        raise BedError(problems)
    origin = head.folder
    if origin.host.local or (obstacle := download_on_host(origin, offer, head.lacks(offer), progress)):
        if not origin.host.local:
            progress.say(f"{origin.host}: {obstacle}. This machine downloads {offer.repo} instead")
        path = str(hub.download(offer, progress.say).path.parents[1])
        origin = Folder(local(), path)
    fan_out(by_host, lambda host: by_host[host].folder.look()).unwrap()  # Others may share the cache that was filled.
    return origin


def _read(host: Host, repo: str, revision: str) -> _Copy:
    folder = Folder(host, f"{host.facts.hub}/{hub.folder_name(repo)}")
    commit, _, text = host.shell.script(f"read the cached {repo}", _READ, folder.path, revision).partition("\n")
    if not re.fullmatch(r"[0-9a-f]{40}", commit := commit.strip()):
        return _Copy(folder, None, None)
    try:
        return _Copy(folder, commit, dict(json.loads(text)))
    except (ValueError, TypeError):
        return _Copy(folder, commit, None)


def _agreed_commit(repo: str, revision: str, copies: Sequence[_Copy]) -> str | None:
    commits = {one.commit for one in copies if one.commit}
    if len(commits) > 1:
        views = ", ".join(f"{one.commit} on {one.folder.host}" for one in copies if one.commit)
        raise InputError(f"model: {revision} of {repo} is {views}. Pin one of them with `revision` in `serve`.")
    return next(iter(commits), None)


def _wanted(origin: Folder, target: Folder, paths: Sequence[str]) -> Wanted:
    """Each file as a blob and a link to it, unless the target has it in another form."""
    files, links = [], {}
    for path in paths:
        text = origin.now.links.get(path, "")
        blob = posixpath.normpath(posixpath.join(posixpath.dirname(path), text))
        other_form = path in target.now.files and target.now.links.get(path) != text
        if text and blob.startswith("blobs/") and blob in origin.now.files and not other_form:
            files.append(blob)
            links[path] = text
        else:
            files.append(path)
    # The Hub names a large file's blob by its sha256.
    digests = {name: name[6:] for name in files if re.fullmatch(r"blobs/[0-9a-f]{64}", name)}
    return Wanted(list(dict.fromkeys(files)), links, digests, immutable=True)
