"""The table that the benchmarks fill."""

import os
from dataclasses import dataclass, field

HEAD = "| Measure | Ours | Beside | Target | Result | Load |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str
    beside: str = ""
    target: str = ""
    result: str = ""
    met: bool | None = None
    """None where there is no target, or no peer to hold it against."""
    load: float = field(default_factory=lambda: os.getloadavg()[0])
    """The machine's load average over the last minute of the measurement, which is part of it."""

    def __str__(self) -> str:
        verdict = {True: "met", False: "**missed**", None: ""}[self.met]
        result = ": ".join(filter(None, (verdict, self.result)))
        return f"| {self.measure} | {self.ours} | {self.beside} | {self.target} | {result} | {self.load:.1f} |"
