"""Logs that are copied from a host may be read by their owner alone."""

import os
from contextlib import suppress
from pathlib import Path


def make_folder(path: Path) -> None:
    """Make the folder and its missing parents, so that nothing in it is ever open to others."""
    for folder in (*reversed(path.parents), path):
        if not folder.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)


def close_to_others(top: Path) -> None:
    for folder, _, files in os.walk(top):
        with suppress(OSError):  # Some file systems have no modes.
            os.chmod(folder, 0o700)
            for name in files:
                os.chmod(os.path.join(folder, name), 0o600)
