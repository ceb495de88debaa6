"""A pull request as a change of its own, apart from the branch that it was written on."""

import os
from dataclasses import dataclass

from orchestrator.errors import BedError, InputError
from orchestrator.imaging.source.git import GitError
from orchestrator.imaging.source.kinds import listing
from orchestrator.imaging.source.mirror import Mirror
from orchestrator.imaging.source.remote import Remote


@dataclass(frozen=True)
class Pull:
    number: int
    base: str
    head: str

    @property
    def name(self) -> str:
        return f"PR {self.number}"

    @property
    def lock(self) -> dict[str, int | str]:
        return {"number": self.number, "base": self.base, "head": self.head}

    def diff(self, mirror: Mirror) -> bytes:
        return mirror.git.run("diff-tree", "-p", "-M", "--binary", "--full-index", self.base, self.head)


def fetch_pulls(remote: Remote, numbers: tuple[int, ...]) -> list[Pull]:
    heads = {number: remote.pull_head(number) for number in numbers}
    default = remote.default_branch() if heads else ""
    return [Pull(number, _base(remote, number, head, default), head) for number, head in heads.items()]


def apply_pull(mirror: Mirror, pull: Pull, commit: str, tree: str) -> str:
    """`tree`, which derives from `commit`, with the pull request's change merged in."""
    shared = mirror.merge_base(pull.head, commit)
    merged, conflicts = tree, list[str]()
    if shared != pull.head:
        # What the commit already has of the PR's history, such as a release branch, is not the PR's to add.
        base = shared if shared and mirror.merge_base(pull.base, shared) == pull.base else pull.base
        merged, conflicts = _merge(mirror, Pull(pull.number, base, pull.head), tree)
    if conflicts and not _squashed_into(mirror, pull, commit):
        raise InputError(
            f"{pull.name}: it conflicts with {commit[:9]} and the changes before it, in {listing(conflicts)}. Choose "
            f"a ref nearer its base {pull.base[:9]}, or resolve the conflict in a checkout and name that in `source`."
        )
    if conflicts or merged == tree:
        mirror.say(f"{pull.name} is already contained in {commit[:9]}, so it changes nothing")
        return tree
    return merged


def _base(remote: Remote, number: int, head: str, default: str) -> str:
    mirror = remote.mirror
    base = mirror.merge_base(head, default)
    if base == head:
        # Merged: compare with the default branch as it was just before.
        later = set(mirror.git.text("rev-list", "--ancestry-path", f"{head}..{default}").split())
        mainline = mirror.git.text("rev-list", "--first-parent", f"{head}..{default}").split()
        first = next((commit for commit in reversed(mainline) if commit in later), None)
        base = mirror.merge_base(f"{first}^", head) if first else head
    if base == head:
        mirror.say(f"PR {number} was merged by fast-forward, which hides where it began. Taking only its last commit")
        base = mirror.find(f"{head}^")
    if base is None:
        raise InputError(f"PR {number}: it shares no history with the default branch of {remote.url}. Use `patches`.")
    return base


def _merge(mirror: Mirror, pull: Pull, tree: str) -> tuple[str, list[str]]:
    """Return the merged tree, and the files in conflict."""
    # merge-tree finds the base by ancestry, so both sides get a made-up parent.
    root = mirror.commit(f"{pull.base}^{{tree}}")
    sides = mirror.commit(tree, root), mirror.commit(f"{pull.head}^{{tree}}", root)
    done = mirror.git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides)
    if done.returncode == 129:  # git's status for an option that it does not know.
        raise BedError(f"this machine: merging {pull.name} needs git 2.38 or later. Upgrade git, or use `patches`.")
    if done.returncode not in (0, 1):
        raise GitError("merge-tree", mirror.folder, " ".join(done.stderr.decode(errors="replace").split()))
    merged, *conflicts = filter(None, os.fsdecode(done.stdout).split("\0"))
    return merged, conflicts or (["a renamed folder"] if done.returncode else [])


def _squashed_into(mirror: Mirror, pull: Pull, commit: str) -> bool:
    """GitHub ends a squashed commit's subject with the PR's number."""
    subjects = mirror.git.text("log", "--format=%s", f"{pull.base}..{commit}").splitlines()
    mark = f"(#{pull.number})"
    latest = next((subject for subject in subjects if mark in subject), "")
    return latest.endswith(mark)
