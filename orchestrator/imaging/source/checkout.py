"""A user's checkout with its uncommitted changes, copied into the mirror. The checkout is only read."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.imaging.source.git import Git, GitError
from orchestrator.imaging.source.mirror import SUBMODULE, Mirror, Say
from orchestrator.imaging.source.remote import Remote


class Checkout:
    def __init__(self, path: str, say: Say) -> None:
        self.folder = Path(path).expanduser().resolve()
        self._git = Git(self.folder, user_settings=True)
        try:
            top = self._git.text("rev-parse", "--show-toplevel")
        except GitError as error:
            raise InputError(f"{path}: {error.reason}. Set `source` to a git checkout of the engine.") from None
        if Path(top) != self.folder:
            raise InputError(f"{path}: this is a folder inside the checkout {top}. Set `source` to a checkout's top.")
        shallow = self._git.text("rev-parse", "--is-shallow-repository") == "true"
        self._partial = bool(self._git.ask("config", "--get-regexp", r"^remote\..*\.promisor$", "true"))
        # A cut history would cut it for every repository in the shared mirror.
        own = f"shallow-{hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:16]}"
        self.mirror = Mirror(say, own) if shallow or self._partial else Mirror(say)
        self.remote = Remote(self.mirror, str(self.folder))

    def commit(self, ref: str) -> str | None:
        """The commit that `ref` names in the checkout, copied with its history."""
        commit = self._git.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        if commit:
            # A partial clone lacks the files of its older commits.
            options = ("--depth=1",) if self._partial else ("--update-shallow",)
            try:
                self.remote.fetch(commit, options=options, tags=not self._partial)
            except GitError as error:
                raise InputError(f"{self.folder}: {ref} cannot be read: {error.reason}. Use a full clone.") from None
        return commit

    def snapshot(self) -> tuple[str, str]:
        """HEAD, and the tree that `git add --all` would stage."""
        head = self.commit("HEAD")
        if head is None:
            raise InputError(f"{self.folder}: the checkout has no commit. Commit once, or check out a branch.")
        try:
            self._copy_staged(head)
            with tempfile.TemporaryDirectory(prefix="orchestrator-index-") as folder:
                index = Path(folder, "index")
                git = self._git.with_env(
                    GIT_INDEX_FILE=str(index), GIT_OBJECT_DIRECTORY=str(self.mirror.folder / "objects")
                )
                theirs = self.folder / self._git.text("rev-parse", "--git-path", "index")
                if theirs.exists():
                    shutil.copy2(theirs, index)  # git needs the index's own time to notice a very recent edit.
                git.run("add", "--all")
                return head, git.text("write-tree")
        except GitError as error:
            raise InputError(
                f"{self.folder}: its changes cannot be read: {error.reason}. Fix that file, or have git ignore it."
            ) from None

    def _copy_staged(self, head: str) -> None:
        """Staged contents exist only in the checkout's object store."""
        changes = self._git.run("diff-index", "--cached", "--raw", "-z", "--no-renames", head, "--")
        staged = [line.decode().split() for line in changes.split(b"\0")[:-1:2]]
        blobs = [blob for _, mode, _, blob, _ in staged if mode != SUBMODULE and blob.strip("0")]
        if blobs:
            pack = self._git.run("pack-objects", "--quiet", "--stdout", stdin="\n".join([*blobs, ""]).encode())
            self.mirror.git.run("unpack-objects", "-q", stdin=pack)
