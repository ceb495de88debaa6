"""Pull requests and patches for an engine that is already built, whose source is not at hand."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NotRequired, TypedDict

from orchestrator.engines.source import Folders
from orchestrator.errors import InputError
from orchestrator.imaging.source.kinds import EXECUTABLE, REGULAR, SYMLINK, File, Kind, kind_of, listing
from orchestrator.imaging.source.mirror import Mirror, Say
from orchestrator.imaging.source.overlay import Overlay
from orchestrator.imaging.source.patch import Patch, parse_patch, read_patches
from orchestrator.imaging.source.patching import apply_patch
from orchestrator.imaging.source.pulls import Pull, fetch_pulls
from orchestrator.imaging.source.remote import Remote
from orchestrator.plan.cells import digest
from orchestrator.plan.images import engine_of, repo_of
from orchestrator.spec.image import Image

_ONTO = "the installed version"


class ChangesLock(TypedDict):
    prs: list[dict[str, int | str]]
    patches: list[dict[str, str]]
    repo: NotRequired[str]


@dataclass(frozen=True)
class Changes:
    lock: ChangesLock
    _pulls: tuple[Patch, ...]
    _patches: tuple[Patch, ...]
    _mirror: Mirror = field(compare=False, repr=False)
    _folders: Folders = field(repr=False)

    @property
    def paths(self) -> tuple[str, ...]:
        """The files whose originals `apply` needs, relative to site-packages."""
        paths = {path for patch in self._pulls + self._patches for path in patch.paths}
        kept = (path for path in paths if kind_of(path, self._folders) is Kind.OVERLAY)
        return tuple(sorted(path.removeprefix(self._folders.root) for path in kept))

    @property
    def patches(self) -> tuple[bytes, ...]:
        """The texts of the patch files, without the pull requests."""
        if self._folders.root:  # `git apply` can drop that folder only if every path has it.
            return tuple(b"".join(one.header + one.body for one in patch.changes) for patch in self._patches)
        return tuple(patch.text for patch in self._patches)

    @property
    def key(self) -> str:
        return digest([patch.sha256 for patch in self._pulls + self._patches], 64)

    def apply(self, originals: Mapping[str, bytes]) -> Overlay:
        """Return the files that the changes alter. A file that is not installed is absent from `originals`."""
        mirror, root = self._mirror, self._folders.root
        paths = [root + path for path in self.paths]
        before = {root + path: _installed(originals[path]) for path in self.paths if path in originals}
        tree = mirror.tree_with(before)
        for patch in self._pulls + self._patches:
            # The mirror has the files that a pull request began from, which allow a three-way merge.
            tree, previous = apply_patch(mirror, tree, patch, _ONTO, three_way=patch in self._pulls), tree
            if tree == previous:
                mirror.say(f"{patch.name} is already contained in {_ONTO}, so it changes nothing")
        after = dict(mirror.files(mirror.entries(tree)))
        changed = {path: after.get(path) for path in paths if after.get(path) != before.get(path)}
        return Overlay.of(changed, self._folders)


def read_changes(image: Image, say: Say) -> Changes:
    folders = engine_of(image).source.folders
    patches = tuple(_for_package(patch, folders) for patch in read_patches(image.patches, folders))
    lock: ChangesLock = {"prs": [], "patches": [patch.lock for patch in patches]}
    mirror, pulls = Mirror(say), []
    if image.prs:
        remote = Remote(mirror, repo_of(image))
        pulls = fetch_pulls(remote, image.prs)
        lock["repo"], lock["prs"] = remote.url, [pull.lock for pull in pulls]
    return Changes(lock, tuple(_pull_patch(mirror, pull, folders) for pull in pulls), patches, mirror, folders)


def _installed(data: bytes) -> File:
    """Only contents are known, so a script is recognised by its first line."""
    return File(data, EXECUTABLE if data.startswith(b"#!") else REGULAR)


def _pull_patch(mirror: Mirror, pull: Pull, folders: Folders) -> Patch:
    diff = pull.diff(mirror)
    if not diff:
        raise InputError(f"{pull.name}: it changes no file. Check the number.")
    return _for_package(parse_patch(pull.name, diff, folders), folders)


def _for_package(patch: Patch, folders: Folders) -> Patch:
    """Return the part of the patch that an overlay carries. The rest must not matter."""
    if native := [path for path in patch.paths if kind_of(path, folders) is Kind.NATIVE]:
        raise InputError(
            f"{patch.name}: it changes {listing(native)}, but only Python and data files under {folders.package}/ "
            f"can be laid over a built engine. Build from source: name a commit or tag in `ref` instead."
        )
    changes = []
    for change in patch.changes:
        inside = [path for path in change.paths if kind_of(path, folders) is Kind.OVERLAY]
        if not inside:
            continue
        if f" {SYMLINK}\n".encode() in change.header:
            raise InputError(f"{patch.name}: {inside[0]} is a symbolic link, which an overlay cannot hold. Use `ref`.")
        if change.old and change.old not in inside:
            raise InputError(f"{patch.name}: {change.new} comes from {change.old}, which is not installed. Use `ref`.")
        if inside == change.paths or b"\ncopy from " not in change.header:
            changes.append(change)
    if not changes:
        raise InputError(
            f"{patch.name}: it changes nothing in the {folders.name} package, only {listing(patch.paths)}, so the "
            "run would not test it. Remove it, or check that it is the right one."
        )
    return replace(patch, changes=tuple(changes))
