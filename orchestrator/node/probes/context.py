"""What the items of one capture share: a folder, a deadline and a way to run programs."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..jobs import Jobs


class MissingError(Exception):
    """Why an item could not be gathered."""


@dataclass
class CaptureContext:
    jobs: Jobs
    env: dict[str, str]
    folder: str
    deadline: float
    mask: Callable[[bytes], bytes]

    def left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def masked(self, text: str) -> str:
        return self.mask(text.encode(errors="replace")).decode(errors="replace")

    def run(self, argv: list[str], share: float = 1) -> str:
        """A program's output, given this share of the time that is left."""
        if self.left() < 0.1:
            raise MissingError(f"no time was left for {argv[0]}")
        status, output = self.jobs.run(argv, self.env, round(self.left() * share, 2))
        if status != 0:
            first = self.masked(output).strip().partition("\n")[0][:300]
            raise MissingError(first or f"{argv[0]} ended with status {status}")
        return output

    def write(self, name: str, text: str) -> None:
        path = os.path.join(self.folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.write(self.masked(text))
