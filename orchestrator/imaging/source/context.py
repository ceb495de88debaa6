"""A build context: the files of a tree and a small `.git`, from which the build derives its version."""

import os
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from orchestrator.imaging.context import END, header, member
from orchestrator.imaging.source.git import Git
from orchestrator.imaging.source.kinds import EXECUTABLE, SYMLINK
from orchestrator.imaging.source.mirror import SUBMODULE
from orchestrator.imaging.source.remote import Remote

_STAND_IN_TAG = "v0.0.0"


def stream_context(origin: Remote, commit: str, tree: str, ours: Mapping[str, str]) -> Iterator[bytes]:
    mirror = origin.mirror
    head = commit if mirror.tree_of(commit) == tree else mirror.commit(tree, commit)
    # Not a fixed time: tools that cache by size and time would miss an edit.
    now = int(time.time())
    with tempfile.TemporaryDirectory(prefix="orchestrator-context-") as folder:
        top = Path(folder)
        _make_repository(top, origin, commit, head)
        for path in sorted(top.rglob("*")):
            name = path.relative_to(top).as_posix()
            if path.is_dir():
                yield header(name, now, tarfile.DIRTYPE, 0o755)
            else:
                yield from member(name, now, path)
    entries = mirror.entries(tree)
    submodules = {name for name, entry in entries.items() if entry.mode == SUBMODULE}
    for name in sorted(submodules):
        mirror.say(f"{name} is a repository of its own, so the build sees an empty folder there")
    parents = {name[:at] for name in entries for at, letter in enumerate(name) if letter == "/"}
    for name in sorted(parents | submodules):
        yield header(name, now, tarfile.DIRTYPE, 0o755)
    for name, (data, mode) in mirror.files(entries):
        if mode == SYMLINK:
            yield header(name, now, tarfile.SYMTYPE, 0o777, link=os.fsdecode(data))
        else:
            yield from member(name, now, data, mode == EXECUTABLE)
    for name, text in ours.items():
        yield from member(name, now, text.encode())
    yield END


def _make_repository(top: Path, origin: Remote, commit: str, head: str) -> None:
    """It borrows the mirror's objects to find the nearest tag, then takes its own copy of the history since."""
    mirror, git, store = origin.mirror, Git(top), top / ".git"
    git.run("init", "--quiet", "--template=")
    git = git.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=_quoted(mirror.folder / "objects"))
    if (mirror.folder / "shallow").exists():
        shutil.copy(mirror.folder / "shallow", store)
    listed = mirror.git.text("for-each-ref", "--format=%(objectname) refs/%(refname:lstrip=3)", f"{origin.prefix}/tags")
    (store / "packed-refs").write_bytes(os.fsencode(listed + "\n") if listed else b"")
    describe = ("describe", "--tags", "--abbrev=0", commit)
    tag = git.ask(*describe, "--match=v[0-9]*") or git.ask(*describe, "--match=[0-9]*.[0-9]*")
    tagged = git.text("rev-parse", f"refs/tags/{tag}^{{commit}}") if tag else commit
    if not tag:
        mirror.say(f"No version tag leads to {commit[:9]}, so the build takes its version from {_STAND_IN_TAG}")
    history = git.text("rev-list", "--boundary", "--parents", head, f"^{tagged}").splitlines()
    edge = {tagged} | {line[1:41] for line in history if line[0] == "-"} | {line for line in history if len(line) == 40}
    (store / "shallow").write_text("".join(f"{one}\n" for one in sorted(edge)))
    (store / "packed-refs").write_bytes(os.fsencode(f"{tagged} refs/tags/{tag or _STAND_IN_TAG}\n"))
    (store / "HEAD").write_text(f"{head}\n")
    git.run("read-tree", head)
    git.run("pack-objects", "--quiet", "--revs", "--threads=1", ".git/objects/pack/pack", stdin=f"{head}\n".encode())


def _quoted(path: Path) -> str:
    """As one item of git's colon-separated list."""
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'
