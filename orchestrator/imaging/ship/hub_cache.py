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
from orchestrator.imaging.ship.survey import Folder
from orchestrator.plan.models import HubModel
from orchestrator.progress import Progress

_READ = """
commit=$(cat "$1/refs/$2" 2>/dev/null) || commit=$2
printf '%s\\n' "$commit"
cat "$1/.orchestrator/$commit.json" 2>/dev/null
exit 0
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
        return whole and self._is_intact()

    def _is_intact(self) -> bool:
        now = self.folder.now
        ours = [name for name in now.written if name in now.files]
        self.folder.hash(ours)
        return all(now.digest(name) == now.written[name].digest for name in ours)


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
        got = hub.ensure_model(model.repo, commit or revision, weights=model.weights, token=token, say=progress.say)
        commit, listing = got.commit, hub.cached_listing(model.repo, got.commit)
        origin = Folder(local(), str(got.path.parents[1]))
    names = needed_files(listing or _Copy(origin, commit, None).sizes(commit), weights=model.weights)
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
