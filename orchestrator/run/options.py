"""How a matrix is to be run."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    out: Path | None = None
    wait: bool = False
    keep: bool = False
    """Stop at the first failure and leave its cluster up."""
    rules: tuple[Path, ...] = ()
    waived: frozenset[str] = frozenset()
    resume: bool = False
    retry_failed: bool = False
    only: tuple[str, ...] = ()
    shard: tuple[int, int] | None = None
    """This shard's number, from 1, and how many there are."""
    fail_fast: bool = False
    budget: float | None = None
    parallel: int = 1
    sets: tuple[str, ...] = ()
    baseline: Path | None = None
    thresholds: tuple[str, ...] = ()
