"""A campaign's results on disk, so that it can run in parts."""

import json
from dataclasses import asdict
from pathlib import Path

from benchmarks.campaign.draw import Injection, draw
from benchmarks.campaign.trial import Result


def append(path: Path, result: Result) -> None:
    with path.open("a") as file:
        file.write(json.dumps(asdict(result)) + "\n")


def read(path: Path, seed: int, provider: str = "hosts") -> dict[int, Result]:
    """The latest result of each of this seed's injections."""
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    results = [Result(**row | {"injection": Injection(**row["injection"])}) for row in rows]
    return {one.injection.number: one for one in results if one.injection == draw(seed, one.injection.number, provider)}
