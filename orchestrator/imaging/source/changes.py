"""Pull requests and patches for an engine that is already built, whose source is not at hand."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.imaging.source.git import Git
from orchestrator.imaging.source.kinds import EXECUTABLE, PACKAGE, REGULAR, SYMLINK, File, Kind, kind_of, listing
from orchestrator.imaging.source.mirror import Mirror, Say
from orchestrator.imaging.source.overlay import Overlay
from orchestrator.imaging.source.patch import FileChange, Patch, parse_patch, read_patches
from orchestrator.imaging.source.patching import Files, apply_patch
from orchestrator.imaging.source.pulls import Pull, fetch_pulls
from orchestrator.imaging.source.remote import Remote
from orchestrator.plan.cells import digest
from orchestrator.spec.image import Image

_ONTO = "the installed version"


@dataclass(frozen=True)
class _Step:
    patch: Patch
    bases: Mapping[str, File] = field(default_factory=dict, repr=False)
    """The files that a pull request began from, which allow a three-way merge."""

    def apply(self, files: Files) -> Files:
        merged, rest = {}, []
        for change in self.patch.changes:
            if file := self._three_way(change, files):
                merged[change.paths[0]] = file
            else:
                rest.append(change)
        return apply_patch(replace(self.patch, changes=tuple(rest)), files, _ONTO) | merged

    def _three_way(self, change: FileChange, files: Files) -> File | None:
        path = change.paths[0]
        ours, base = files.get(path), self.bases.get(path)
        if change.old != change.new or not ours or not base:
            return None
        theirs = apply_patch(replace(self.patch, changes=(change,)), {path: base}, _ONTO)[path] or base
        with tempfile.TemporaryDirectory(prefix="orchestrator-merge-") as folder:
            sides = {"ours": ours, "base": base, "theirs": theirs}
            for name, file in sides.items():
                Path(folder, name).write_bytes(file.data)
            done = Git(Path(folder)).attempt("merge-file", "--stdout", *sides)
        return None if done.returncode else File(done.stdout, change.mode or ours.mode)


@dataclass(frozen=True)
class Changes:
    lock: dict[str, Any]
    _steps: tuple[_Step, ...]
    _say: Say = field(compare=False, repr=False)

    @property
    def paths(self) -> tuple[str, ...]:
        """The files whose originals `apply` needs, relative to site-packages."""
        return tuple(sorted({path for step in self._steps for path in step.patch.paths}))

    @property
    def patches(self) -> tuple[bytes, ...]:
        """The texts of the patch files, without the pull requests."""
        return tuple(step.patch.text for step in self._steps[len(self.lock["prs"]) :])

    @property
    def key(self) -> str:
        return digest([step.patch.sha256 for step in self._steps], 64)

    def apply(self, originals: Mapping[str, bytes]) -> Overlay:
        """A file that is not installed is absent from `originals`."""
        before: Files = {path: _installed(originals[path]) for path in self.paths if path in originals}
        files = before
        for step in self._steps:
            files, previous = step.apply(files), files
            if files == previous:
                self._say(f"{step.patch.name} is already contained in {_ONTO}, so it changes nothing")
        return Overlay.of({path: file for path, file in files.items() if file != before.get(path)})


def read_changes(image: Image, say: Say) -> Changes:
    patches = read_patches(image.patches)
    steps = [_Step(_for_package(patch)) for patch in patches]
    lock: dict[str, Any] = {"prs": [], "patches": [patch.lock for patch in patches]}
    if image.prs:
        remote = Remote(Mirror(say), image.repo)
        pulls = fetch_pulls(remote, image.prs)
        steps[:0] = [_pull_step(remote.mirror, pull) for pull in pulls]
        lock |= {"repo": remote.url, "prs": [pull.lock for pull in pulls]}
    return Changes(lock, tuple(steps), say)


def _installed(data: bytes) -> File:
    """Only contents are known, so a script is recognised by its first line."""
    return File(data, EXECUTABLE if data.startswith(b"#!") else REGULAR)


def _pull_step(mirror: Mirror, pull: Pull) -> _Step:
    diff = pull.diff(mirror)
    if not diff:
        raise InputError(f"{pull.name}: it changes no file. Check the number.")
    patch = _for_package(parse_patch(pull.name, diff))
    paths = patch.paths
    bases = {path: entry for path, entry in mirror.entries(pull.base).items() if path in paths}
    return _Step(patch, dict(mirror.files(bases)))


def _for_package(patch: Patch) -> Patch:
    """The part of the patch that an overlay carries. The rest must not matter."""
    if native := [path for path in patch.paths if kind_of(path) is Kind.NATIVE]:
        raise InputError(
            f"{patch.name}: it changes {listing(native)}, but only Python and data files under {PACKAGE}/ can be laid "
            "over a built engine. Build from source: name a commit or tag in `ref` instead."
        )
    changes = []
    for change in patch.changes:
        inside = [path for path in change.paths if kind_of(path) is Kind.OVERLAY]
        if not inside:
            continue
        if change.mode == SYMLINK:
            raise InputError(f"{patch.name}: {inside[0]} is a symbolic link, which an overlay cannot hold. Use `ref`.")
        if inside == change.paths:
            changes.append(change)
        elif change.new in inside:
            raise InputError(f"{patch.name}: {change.new} comes from {change.old}, which is not installed. Use `ref`.")
        elif not change.copy:
            changes.append(FileChange(change.old, None, commit=change.commit))
    if not changes:
        raise InputError(
            f"{patch.name}: it changes nothing in the {PACKAGE} package, only {listing(patch.paths)}, so the run would "
            "not test it. Remove it, or check that it is the right one."
        )
    return replace(patch, changes=tuple(changes))
