"""The folder that tells one set of labs from another. Each scheduler's lab has a folder inside it."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.lab.commands import LabError


def lab_folder() -> Path:
    default = Path(tempfile.gettempdir(), f"orchestrator-lab-{os.geteuid()}")
    return Path(os.environ.get("ORCHESTRATOR_LAB") or default).absolute()


def make(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.geteuid():
        raise LabError(f"{folder} belongs to another user. Set ORCHESTRATOR_LAB to a folder of your own.")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[Path]:
    make(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(descriptor)
