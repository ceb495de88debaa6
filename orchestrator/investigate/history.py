"""A playbook's image at other commits."""

from dataclasses import dataclass
from typing import Any

from orchestrator.errors import InputError
from orchestrator.imaging.changes import code_of
from orchestrator.imaging.source.checkout import Checkout
from orchestrator.imaging.source.mirror import Mirror, Say
from orchestrator.imaging.source.remote import Remote
from orchestrator.plan.cells import Cell
from orchestrator.plan.images import repo_of
from orchestrator.spec.image import Image

_BUILT = ("from", "version", "wheel", "python")


@dataclass(frozen=True)
class Revision:
    name: str
    """A commit, an image or a version."""
    subject: str = ""

    def __str__(self) -> str:
        return f"{self.name[:12]} {self.subject}" if self.subject else self.name


def image_data(cell: Cell, without: tuple[str, ...] = ()) -> dict[str, Any]:
    data = (cell.topology.image or Image()).model_dump(mode="json", exclude_defaults=True)
    return {key: value for key, value in data.items() if key not in without}


class History:
    def __init__(self, cell: Cell, repo: str | None, built_from: str | None, say: Say) -> None:
        image = cell.topology.image or Image()
        self._say, self._compiles = say, cell.topology.isolated
        self._checkout = Checkout(image.source, say) if image.source and not repo else None
        self._remote = self._checkout.remote if self._checkout else Remote(Mirror(say), repo or repo_of(image))
        self._engine = image.engine
        self._repo = repo or image.source or image.repo
        release = image.version and f"v{image.version.removeprefix('v').partition('+')[0]}"
        base = built_from or image.built_from or release
        if image.prebuilt and not base:
            raise InputError("image: the commit that it was built from is not known. Name it with --built-from.")
        self._built_from = self.commit(base) if image.prebuilt and base else None

    def commit(self, ref: str) -> str:
        return (self._checkout and self._checkout.commit(ref)) or self._remote.commit(ref)

    def between(self, good: str, bad: str) -> list[Revision]:
        """Return both ends and the first-parent commits between them. A merge stands for all that it brought."""
        old, new, mirror = self.commit(good), self.commit(bad), self._remote.mirror
        if old == new or mirror.merge_base(old, new) != old:
            raise InputError(f"--good: {good} is not an ancestor of {bad}. Name an older commit that works.")
        log, span = ("log", "--format=%H %s"), f"{old}..{new}"
        # Given both options at once, git lists nothing if `old` lies inside a merged branch.
        descendants = set(mirror.git.text(*log, "--ancestry-path", span).split("\n"))
        mainline = mirror.git.text(*log, "--first-parent", "--reverse", span).split("\n")
        lines = [mirror.git.text(*log, "-1", old), *(line for line in mainline if line in descendants)]
        return [Revision(name, subject) for name, _, subject in (line.partition(" ") for line in lines)]

    def image_at(self, cell: Cell, commit: str) -> dict[str, Any]:
        """Return a commit's `image`: laid over the built engine if only Python differs, and else compiled."""
        data = image_data(cell, without=("source", "ref", "repo", "built_from")) | {"ref": commit}
        data |= {"repo": self._repo} if self._repo else {}
        if not self._built_from:
            return data
        overlaid = data | {"built_from": self._built_from}
        try:
            code_of(Image.model_validate(overlaid).serving(self._engine), self._say)
        except InputError:
            if not self._compiles:
                raise
            return {key: value for key, value in data.items() if key not in _BUILT}
        return overlaid
