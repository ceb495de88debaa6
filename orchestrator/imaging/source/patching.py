"""Apply a patch to a git tree with `git apply`. A hunk may have moved, but its lines must all match."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from orchestrator.errors import InputError
from orchestrator.imaging.source.git import Git
from orchestrator.imaging.source.mirror import Mirror
from orchestrator.imaging.source.patch import FileChange, Patch

_REASONS = {
    "does not exist in index": ", because there is no such file",
    "already exists in index": ", because the file that it adds already exists",
    "without full index line": ", because the patch lacks the file's contents, which `git diff --binary` includes",
    "does not match the current contents": ", because the binary file is not the one that the patch was made from",
}


def apply_patch(mirror: Mirror, tree: str, patch: Patch, onto: str, three_way: bool = False) -> str:
    """Return `tree` with the patch applied. `onto` names the tree in errors."""
    # git takes the source of a rename as it was before the whole input, so a series goes in one commit at a time.
    for _, commit in groupby(patch.changes, lambda change: change.commit):
        changes = _with_line_ends_of(mirror, tree, list(commit))
        with mirror.index(tree) as git:
            if not (complaint := _apply(git, changes, *(["--3way"] if three_way else []))):
                tree = git.text("write-tree")
                continue
            git.run("read-tree", tree)
            problems = [problem for change in changes if (problem := _problem(git, change))] or [complaint]
        raise InputError(f"{patch.name}: {fact}. Rebase the change onto {onto}, or leave it out." for fact in problems)
    return tree


def _with_line_ends_of(mirror: Mirror, tree: str, changes: list[FileChange]) -> list[FileChange]:
    """Give back to the hunks of a CRLF file the carriage returns that they may have lost."""
    entries = mirror.entries(tree)
    files = mirror.files({change.old: entries[change.old] for change in changes if change.old in entries})
    crlf = {path for path, file in files if re.match(rb".*\r\n", file.data)}
    return [
        replace(change, body=re.sub(rb"(?m)^([-+ ].*)\n(?!\\)", rb"\1\r\n", change.body))
        if change.old in crlf and change.body.startswith(b"@@") and b"\r\n" not in change.body
        else change
        for change in changes
    ]


def _apply(git: Git, changes: Sequence[FileChange], *flags: str) -> str:
    """Run `git apply` on the index. Return its complaint, which is empty if it succeeded."""
    # Without context git cannot tell that an addition was already made, so only `diff -U0` gets this leave.
    if not any(b"\n " in change.body for change in changes):
        flags += ("--unidiff-zero",)
    text = b"".join(change.header + change.body for change in changes)
    done = git.attempt("apply", "--cached", "--whitespace=nowarn", *flags, stdin=text)
    said = re.findall(r"(?m)^(?:error|fatal): (.*)", done.stderr.decode(errors="replace"))
    return ("; ".join(said[:3]) or "git could not apply it") if done.returncode else ""


def _problem(git: Git, change: FileChange) -> str | None:
    """Say which hunk of one file's change does not apply, and why."""
    if not (complaint := _apply(git, [change], "--check")):
        return None
    failed = re.match(r"patch failed: .*?:(\d+);", complaint)
    hunk = re.search(rf"(?m)^@@ -{failed[1] if failed else '[0-9]+'}\b.*? @@", change.body.decode(errors="replace"))
    reason = next((text for sign, text in _REASONS.items() if sign in complaint), "" if failed else f": {complaint}")
    if failed and not _apply(git, [change], "--check", "--reverse"):
        reason = ": it is already applied"
    return f"{change.paths[0]}: {f'hunk {hunk[0]}' if hunk else 'the change'} does not apply{reason}"
