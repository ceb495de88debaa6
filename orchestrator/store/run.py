"""A run folder: its inputs, lock, journal, attempts and summary."""

import itertools
import json
import os
import platform
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from orchestrator import __version__
from orchestrator.errors import InputError
from orchestrator.secrets import hide_in_yaml, hide_values
from orchestrator.spec.playbook import Playbook
from orchestrator.store.files import write_json, write_text

FORMAT = 1


class RunFolder:
    def __init__(self, path: Path, secrets: Iterable[str] = ()) -> None:
        self.path = path
        self.secrets = list(secrets)
        self.lock: dict[str, Any] = {
            "format": FORMAT,
            "orchestrator": __version__,
            "controller": {"python": platform.python_version(), "platform": platform.platform()},
            "clusters": {},
        }

    @classmethod
    def create(cls, out: Path | None, playbook: Playbook, secrets: Iterable[str]) -> "RunFolder":
        """A folder that holds an earlier run, or anything else, is never written into."""
        stem = Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{playbook.name}")
        candidates = [out] if out else itertools.chain([stem], (Path(f"{stem}-{n}") for n in range(2, 1000)))
        for path in candidates:
            try:
                if _reserve(path):
                    run = cls(path, secrets)
                    run._keep_inputs(playbook)
                    return run
            except OSError as error:
                raise InputError(f"{path}: cannot hold a run: {error.strerror}. Choose another --out.") from None
        raise InputError(f"{out}: is not empty, and a run never overwrites evidence. Choose another --out.")

    def _keep_inputs(self, playbook: Playbook) -> None:
        files = {"playbook.yaml": playbook.document}
        files |= {f"topologies/{file.topology.name}.yaml": file.document for file in playbook.topologies.values()}
        for name, document in files.items():
            write_text(self.path / "inputs" / name, hide_values(hide_in_yaml(document.text), self.secrets))
        self.write("lock.json", self.lock)

    def write(self, name: str | Path, value: Any) -> None:
        write_json(self.path / name, self.hide(value))

    def hide(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.hide(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide(item) for item in value]
        return hide_values(value, self.secrets) if isinstance(value, str) else value

    def event(self, kind: str, **details: Any) -> None:
        with (self.path / "events.jsonl").open("a") as journal:
            journal.write(json.dumps({"time": round(time.time(), 3), "event": kind, **self.hide(details)}) + "\n")

    def new_attempt(self, cell: str) -> Path:
        parent = self.path / "cells" / cell
        parent.mkdir(parents=True, exist_ok=True)
        folder = parent / str(len(os.listdir(parent)) + 1)
        folder.mkdir()
        return folder


def _reserve(path: Path) -> bool:
    path.mkdir(parents=True, exist_ok=True)
    if any(path.iterdir()):
        return False
    try:
        (path / "inputs").mkdir()  # Of two runs that start at once, one fails here.
    except FileExistsError:
        return False
    return True
