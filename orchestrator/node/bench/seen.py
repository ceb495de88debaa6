"""The bodies that a bench tool sends, from which the controller learns which prompts to keep private."""

from __future__ import annotations

import os

from .spec import Spec


class SeenBodies:
    """Writes seen.jsonl if the tool brings its own data. A data set's prompts are known already."""

    def __init__(self, spec: Spec, folder: str) -> None:
        self._path = os.path.join(folder, "seen.jsonl") if spec.tool == "command" or spec.flags else None

    def add(self, body: bytes) -> None:
        if self._path and body:
            with open(self._path, "ab") as file:
                file.write(body.replace(b"\n", b" ") + b"\n")
