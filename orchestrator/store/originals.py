"""Evidence that may hold private prompts. It stays in the user's home, and a run folder only names it."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from orchestrator import paths
from orchestrator.errors import InputError
from orchestrator.store.files import read_json, write_json

NOTICE = "withheld.json"
PROMPT_FILES = ("dataset.json", "dataset.jsonl", "seen.jsonl")
"""The entries that the head was given, and the bodies that a bench tool sent."""
KEPT_DAYS = 30


def new_originals(public: Path) -> Path:
    """Return a new folder that only this user can read, and name it in the folder `public` of a run."""
    top = paths.home() / "private"
    top.mkdir(mode=0o700, parents=True, exist_ok=True)
    for earlier in top.iterdir():
        with suppress(OSError):
            if earlier.stat().st_mtime < time.time() - KEPT_DAYS * 86_400:
                shutil.rmtree(earlier)
    folder = top / os.urandom(8).hex()
    folder.mkdir(mode=0o700)
    write_notice(public, folder.name, [])
    return folder


def write_notice(public: Path, name: str | None, files: list[str]) -> None:
    """`name` is that of the originals' folder while it exists, and `files` are those that only it has."""
    where = f"The originals stay for {KEPT_DAYS} days in private/{name} of the controller's ORCHESTRATOR_HOME."
    note = " ".join(["Private prompts, their answers and secrets are left out here.", *([where] if name else [])])
    write_json(public / NOTICE, {"format": 1, "originals": name, "files": files, "note": note})


def originals_of(attempt: Path) -> Path:
    """Return the folder with an attempt's evidence as it was written, which may be the attempt's own."""
    if not (attempt / NOTICE).exists():
        return attempt
    notice = read_json(attempt / NOTICE)
    name = str(notice.get("originals")) if isinstance(notice, dict) else ""
    folder = paths.home() / "private" / name
    if not (re.fullmatch(r"[0-9a-f]{16}", name) and folder.is_dir()):
        raise InputError(
            f"{attempt}: holds no prompts, and {paths.home() / 'private'} does not have them either. They stay for "
            f"{KEPT_DAYS} days on the machine that ran the cell. Run `report` there, or leave out --include-prompts."
        )
    return folder
