"""The bare repository that holds the objects of every repository, so that forks and checkouts share them."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from orchestrator import paths
from orchestrator.errors import BedError
from orchestrator.imaging.source.git import Git
from orchestrator.imaging.source.kinds import File

Say = Callable[[str], None]
SUBMODULE = "160000"
_LOCK_SECONDS = 3600


class Entry(NamedTuple):
    mode: str
    id: str


class Mirror:
    def __init__(self, say: Say, name: str = "mirror") -> None:
        from filelock import FileLock

        self.say = say
        self.folder = paths.home() / "git" / f"{name}.git"
        self.git = Git(self.folder, env={"GIT_DIR": str(self.folder)})
        self._lock = FileLock(self.folder.with_suffix(".lock"))
        ready = self.folder / "ready"
        if not ready.exists():
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise BedError(
                    f"{self.folder}: {error.strerror}. Set ORCHESTRATOR_HOME to a writable folder."
                ) from None
            with self.locked():
                self.git.run("init", "--quiet", "--bare", "--template=")
                ready.touch()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held to change refs. Objects are only ever added, so reading and writing them needs no lock."""
        try:
            self._lock.acquire(timeout=1)
        except TimeoutError:
            self.say(f"Waiting for another command that is fetching into {self.folder}")
            try:
                self._lock.acquire(timeout=_LOCK_SECONDS)
            except TimeoutError:
                raise BedError(f"{self.folder}: another command has held it for an hour. Stop that one.") from None
        try:
            yield
        finally:
            self._lock.release()

    def find(self, name: str, kind: str = "commit") -> str | None:
        return self.git.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{{kind}}}")

    def tree_of(self, commit: str) -> str:
        return self.git.text("rev-parse", f"{commit}^{{tree}}")

    def date_of(self, commit: str) -> datetime:
        return datetime.fromtimestamp(int(self.git.text("log", "-1", "--format=%ct", commit)), UTC)

    def changed(self, old: str, new: str) -> list[str]:
        """Return the paths in which two trees differ."""
        return os.fsdecode(self.git.run("diff-tree", "-r", "-z", "--name-only", old, new)).split("\0")[:-1]

    def merge_base(self, one: str, other: str) -> str | None:
        return self.git.ask("merge-base", one, other)

    def entries(self, tree: str) -> dict[str, Entry]:
        found = {}
        for line in self.git.run("ls-tree", "-rz", tree).split(b"\0")[:-1]:
            facts, _, path = os.fsdecode(line).partition("\t")
            mode, _, blob = facts.split()
            found[path] = Entry(mode, blob)
        return found

    def files(self, entries: Mapping[str, Entry]) -> Iterator[tuple[str, File]]:
        """The entries' contents, a batch in memory at a time. A submodule has none and is left out."""
        wanted = [(path, entry) for path, entry in entries.items() if entry.mode != SUBMODULE]
        for start in range(0, len(wanted), 500):
            batch = wanted[start : start + 500]
            for (path, entry), data in zip(batch, self._blobs([entry.id for _, entry in batch]), strict=True):
                yield path, File(data, entry.mode)

    def tree_with(self, files: Mapping[str, File]) -> str:
        """Return a tree that holds only these files."""
        lines = []
        for path, file in files.items():
            blob = self.git.text("hash-object", "-w", "--stdin", stdin=file.data)
            lines.append(os.fsencode(f"{file.mode} {blob}\t{path}\0"))
        with self.index("--empty") as git:
            git.run("update-index", "-z", "--index-info", stdin=b"".join(lines))
            return git.text("write-tree")

    def commit(self, tree: str, *parents: str) -> str:
        flags = [word for parent in parents for word in ("-p", parent)]
        return self.git.text("commit-tree", *flags, "-m", "Apply the image's changes", tree)

    @contextmanager
    def index(self, tree: str) -> Iterator[Git]:
        with tempfile.TemporaryDirectory(prefix="orchestrator-index-") as folder:
            git = self.git.with_env(GIT_INDEX_FILE=str(Path(folder, "index")))
            git.run("read-tree", tree)
            yield git

    def _blobs(self, ids: Sequence[str]) -> Iterator[bytes]:
        output = self.git.run("cat-file", "--batch", stdin="".join(f"{blob}\n" for blob in ids).encode())
        at = 0
        for blob in ids:
            start = output.index(b"\n", at) + 1
            size = output[at:start].split()[-1]
            if not size.isdigit():
                raise BedError(f"{self.folder}: object {blob} is missing. Delete that folder; it is only a cache.")
            yield output[start : start + int(size)]
            at = start + int(size) + 1
