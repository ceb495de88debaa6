"""Group equal stacks, and find the odd one out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.verdict.stacks.captured import Captured, read
from orchestrator.verdict.stacks.dump import in_collective, python_frames, waits_for_gpu

_ROLES = ("worker", "engine", "api", "other")
_HALTED = {"T": "is stopped", "t": "is stopped by a debugger", "D": "is in an uninterruptible wait"}
_SIGNATURE_FRAMES = 3
_NAMED = 3


@dataclass(frozen=True)
class Group:
    members: list[str]
    frames: list[str]
    """Innermost first. Of a stack that moved, the part that stayed."""
    moved: bool
    role: str


@dataclass(frozen=True)
class Odd:
    node: str
    rank: str | None
    pid: int
    why: str
    job: str | None = None


@dataclass(frozen=True)
class Folded:
    groups: list[Group]
    odd: list[Odd]
    summary: str
    signature_text: str
    missing: list[str]
    """The processes without a stack, each with the reason."""

    def __bool__(self) -> bool:
        return bool(self.groups or self.odd)

    def text(self) -> str:
        if not self:
            return ""
        blocks = [self.summary] if self.summary else []
        for group in self.groups:
            note = " (moving; the frames that stayed)" if group.moved else ""
            heading = f"{len(group.members)} × {', '.join(group.members)}{note}"
            blocks.append("\n    ".join([heading, *group.frames]))
        if self.missing:
            blocks.append("\n    ".join(["No stack from", *self.missing]))
        return "\n\n".join(blocks) + "\n"


def fold(attempt: Path) -> Folded:
    """Fold the stacks in every node's `stacks` folder. The result is false when there is nothing to tell."""
    everyone = read(attempt)
    sets = _alike_sets([one for one in everyone if one.samples])
    halted = [one for one in everyone if one.state in _HALTED]
    # A helper that waits on a disk must not take the blame from a rank.
    halted = [one for one in halted if one.role != "other" or one.state != "D"]
    role = sets[0][0].role if sets else None
    peers = [members for members in sets if members[0].role == role and members[0].state not in _HALTED]
    if halted:
        odd = [
            (one, _HALTED[one.state] + (f" ({one.wchan})" if one.state == "D" and one.wchan else "")) for one in halted
        ]
        summary = "\n".join(filter(None, [_blame(odd), _whereabouts(peers)]))
        # A signal stops a process anywhere, and its peers wherever they next need it: neither identifies the bug.
        marks = {f"{one.role} {_HALTED[one.state]}{_mark(one) if one.state == 'D' else ''}" for one in halted}
    else:
        odd, summary = _compare(peers)
        marks = {f"{role}{_mark(_typical(members))}" for members in peers}
    return Folded(
        groups=[_group(members) for members in sets],
        odd=[Odd(one.node, one.rank, one.pid, why, one.job) for one, why in odd],
        summary=summary,
        signature_text="\n".join(sorted(marks)),
        missing=[f"{one.name}: {one.error or 'its dumps are empty'}" for one in everyone if not one.samples],
    )


def _alike(one: Captured, other: Captured) -> bool:
    if one.role != other.role or _HALTED.get(one.state) != _HALTED.get(other.state):
        return False
    if one.paths & other.paths:
        lines = [[frame.line for frame in python_frames(each.frames)] for each in (one, other)]
        # A polling loop sleeps on several lines, so only the calls that led to it must agree.
        return not (one.resting and other.resting) or lines[0][1:] == lines[1][1:]
    return one.moved and other.moved and [f.place for f in one.frames] == [f.place for f in other.frames]


def _alike_sets(processes: list[Captured]) -> list[list[Captured]]:
    """Group processes with alike stacks: workers first, and the largest set of each role first."""
    sets: list[list[Captured]] = []
    for one in processes:
        joined = [members for members in sets if any(_alike(one, member) for member in members)]
        sets = [members for members in sets if members not in joined]
        sets.append(sorted([one, *(member for members in joined for member in members)], key=lambda each: each.name))
    order = {role: at for at, role in enumerate(_ROLES)}
    return sorted(sets, key=lambda members: (order.get(members[0].role, len(order)), -len(members), members[0].name))


def _compare(peers: list[list[Captured]]) -> tuple[list[tuple[Captured, str]], str]:
    if len(peers) < 2 or peers[0][0].role not in ("worker", "engine"):  # A head and its followers always differ.
        return [], _whereabouts(peers)
    count = sum(map(len, peers))
    outside = [members for members in peers if not any(in_collective(one.frames) for one in members)]
    if 2 * len(peers[0]) > count:
        suspects, reason = peers[1:], f"unlike {len(peers[0])} of the {count} ranks"
    elif len(outside) == 1:
        suspects, reason = outside, "outside the collective that the others wait in"
    else:
        return [], f"The ranks differ, and the stacks do not tell which is at fault.\n{_whereabouts(peers)}"
    odd = [(one, f"{_verb([one])} {_where([one])}, {reason}") for members in suspects for one in members]
    return odd, f"{_blame(odd)}\n{_whereabouts([members for members in peers if members not in suspects])}"


def _blame(odd: list[tuple[Captured, str]]) -> str:
    return _listed([f"{one.name} {why}" for one, why in odd], "; ") + "."


def _whereabouts(sets: list[list[Captured]]) -> str:
    parts = [f"{_listed([one.name for one in members], ', ')} {_verb(members)} {_where(members)}" for members in sets]
    return _listed(parts, "; ") + "." if parts else ""


def _listed(parts: Sequence[str], separator: str) -> str:
    return separator.join(parts[:_NAMED]) + (f" and {len(parts) - _NAMED} more" if len(parts) > _NAMED else "")


def _verb(members: list[Captured]) -> str:
    return "is" if len(members) == 1 else "are"


def _typical(members: list[Captured]) -> Captured:
    """Return the member whose frames are true of them all, with native frames if any has them."""
    return min(members, key=lambda one: (len(python_frames(one.frames)), -len(one.frames)))


def _where(members: list[Captured]) -> str:
    one = _typical(members)
    doing = "running in" if one.moved else "waiting for the GPU in" if waits_for_gpu(one.frames) else "in"
    return f"{doing} {python_frames(one.frames)[0]}"


def _mark(one: Captured) -> str:
    return "".join(f" < {frame.place}" for frame in python_frames(one.frames)[:_SIGNATURE_FRAMES])


def _group(members: list[Captured]) -> Group:
    frames = [str(frame) for frame in _typical(members).frames]
    return Group([one.name for one in members], frames, any(one.moved for one in members), members[0].role)
