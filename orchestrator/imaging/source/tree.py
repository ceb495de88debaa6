"""Resolved source code, and what can be made of it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TypedDict

from orchestrator.engines.base import Engine
from orchestrator.engines.source import Folders
from orchestrator.errors import InputError
from orchestrator.imaging.source.checkout import Checkout
from orchestrator.imaging.source.context import stream_context
from orchestrator.imaging.source.kinds import Kind, kind_of, listing
from orchestrator.imaging.source.mirror import SUBMODULE, Entry
from orchestrator.imaging.source.overlay import Overlay
from orchestrator.imaging.source.remote import Remote
from orchestrator.plan.cells import digest
from orchestrator.text import decode


class SourceLock(TypedDict):
    repo: str | None
    ref: str | None
    source: str | None
    commit: str
    dirty: bool
    prs: list[dict[str, int | str]]
    patches: list[dict[str, str]]
    tree: str


@dataclass(frozen=True)
class Source:
    tree: str
    """The id of the git tree with every change applied."""
    commit: str
    """The commit under those changes: what `ref` names, or the checkout's HEAD."""
    date: datetime | None
    """When its requirements were in use. None if uncommitted changes or patches edit them."""
    lock: SourceLock = field(compare=False)
    engine: Engine = field(compare=False, repr=False)
    _remote: Remote = field(compare=False, repr=False)
    _checkout: Checkout | None = field(compare=False, repr=False)

    @cached_property
    def native_key(self) -> str:
        """Two trees with the same key differ by an overlay at most."""
        native = {path: entry for path, entry in self._entries.items() if self._kind(path, entry) is Kind.NATIVE}
        return digest(native, 64)

    def read(self, path: str) -> bytes | None:
        entries = {path: self._entries[path]} if path in self._entries else {}
        return next((file.data for _, file in self._remote.mirror.files(entries)), None)

    def text(self, path: str) -> str:
        """Return a file's text, which is empty if the tree has no such file."""
        return decode(self.read(path) or b"", path, "replace")

    def dockerfile(self, cpu: bool = False) -> str:
        """The path of the tree's own Dockerfile."""
        paths = [*(self.engine.source.dockerfile.for_cpu if cpu else ()), "docker/Dockerfile", "Dockerfile"]
        for path in paths:
            if path in self._entries:
                return path
        raise InputError(f"{self.name}: it has no {' or '.join(paths)} to build with. Check that it is the engine's.")

    def requirements(self) -> list[str]:
        """The text of each requirements file."""
        entries = {path: entry for path, entry in self._entries.items() if path.startswith(self._folders.requirements)}
        return [decode(file.data, path, "replace") for path, file in self._remote.mirror.files(entries)]

    def context(self, ours: Mapping[str, str] | None = None) -> Iterator[bytes]:
        """A tar of a clean checkout, whose `.git` has the history back to the nearest tag, and `ours` beside it."""
        origin = self._checkout.remote if self._checkout else self._remote
        return stream_context(origin, self.commit, self.tree, ours or {})

    def knows(self, tree: str) -> bool:
        """Whether `overlay_since` can compare with this tree or commit id, without the network."""
        return bool(re.fullmatch(r"[0-9a-f]{40}", tree) and self._remote.mirror.find(tree, "tree"))

    def overlay_since(self, ref_or_tree: str) -> Overlay:
        """What turns an engine built from `ref_or_tree` into this one."""
        old, new = self._remote.mirror.entries(self._find(ref_or_tree)), self._entries
        changed = {path: entry for path, entry in (old | new).items() if old.get(path) != new.get(path)}
        if native := [path for path, entry in changed.items() if self._kind(path, entry) is Kind.NATIVE]:
            raise InputError(
                f"{self.name}: it differs from {ref_or_tree} in {listing(native)}, which an overlay cannot carry. "
                "Build it from source, with `ref` or `source` alone, or start from a build that has those changes."
            )
        return self._overlay([path for path in changed if kind_of(path, self._folders) is Kind.OVERLAY])

    def diff(self, built_from: str | None) -> bytes:
        """Every change on top of the commit, or the package's changes since an engine that is already built."""
        ends = (
            [self._find(built_from), self.tree, "--", self._folders.package] if built_from else [self.commit, self.tree]
        )
        return self._remote.mirror.git.run("diff-tree", "-p", "--binary", "--full-index", *ends)

    def changed_kernels(self) -> list[str]:
        """Return the kernels' files that pull requests, patches or uncommitted changes alter."""
        changed = self._remote.mirror.changed(self.commit, self.tree)
        kernels = (path for path in changed if path.startswith(self._folders.kernels))
        return [path for path in kernels if kind_of(path, self._folders) is Kind.NATIVE]

    def _find(self, name: str) -> str:
        if self.knows(name):
            return name
        return (self._checkout and self._checkout.commit(name)) or self._remote.commit(name)

    def whole_overlay(self) -> Overlay:
        """Every file that an overlay can carry. It cannot know which files the other tree has beyond these."""
        paths = [path for path, entry in self._entries.items() if self._kind(path, entry) is Kind.OVERLAY]
        if not paths:
            raise InputError(
                f"{self.name}: it has no {self._folders.package}/ package. Check that it is the engine's source."
            )
        return self._overlay(paths)

    @property
    def name(self) -> str:
        return str(self.lock["ref"] or self.lock["source"])

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        return self._remote.mirror.entries(self.tree)

    def _overlay(self, paths: list[str]) -> Overlay:
        present = {path: self._entries[path] for path in paths if path in self._entries}
        return Overlay.of({**dict.fromkeys(paths), **dict(self._remote.mirror.files(present))}, self._folders)

    @property
    def _folders(self) -> Folders:
        return self.engine.source.folders

    def _kind(self, path: str, entry: Entry) -> Kind:
        kind = kind_of(path, self._folders)
        return Kind.NATIVE if kind is Kind.OVERLAY and entry.mode == SUBMODULE else kind
