"""Files to lay over an installed package."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from orchestrator.engines import DEFAULT
from orchestrator.engines.source import Folders
from orchestrator.errors import InputError
from orchestrator.imaging.source.kinds import EXECUTABLE, SYMLINK, File, listing, stays_inside
from orchestrator.plan.cells import digest


@dataclass(frozen=True)
class Overlay:
    """Paths are relative to site-packages."""

    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    deleted: tuple[str, ...] = ()
    executable: frozenset[str] = frozenset()
    """Those of `files` that need mode 755."""
    package: str = DEFAULT.source.package

    def __post_init__(self) -> None:
        paths = [*self.files, *self.deleted]
        if outside := [path for path in paths if not (path.startswith(f"{self.package}/") and stays_inside(path))]:
            raise InputError(
                f"{listing(outside)}: an overlay holds only files under {self.package}/. Correct the path."
            )

    @classmethod
    def of(cls, files: Mapping[str, File | None], folders: Folders) -> Self:
        """`files` has paths from the top of the repository. None is a deleted file."""
        files = {path.removeprefix(folders.root): file for path, file in files.items()}
        kept = {path: file for path, file in sorted(files.items()) if file}
        if links := [path for path, file in kept.items() if file.mode == SYMLINK]:
            raise InputError(f"{listing(links)}: an overlay cannot hold a symbolic link. Make it a regular file.")
        return cls(
            {path: file.data for path, file in kept.items()},
            tuple(sorted(files.keys() - kept.keys())),
            frozenset(path for path, file in kept.items() if file.mode == EXECUTABLE),
            folders.name,
        )

    @property
    def key(self) -> str:
        contents = {path: hashlib.sha256(data).hexdigest() for path, data in self.files.items()}
        return digest([contents, sorted(self.deleted), sorted(self.executable)], 64)

    def __bool__(self) -> bool:
        return bool(self.files or self.deleted)
