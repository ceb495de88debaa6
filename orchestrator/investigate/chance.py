"""How much a pass proves, when a failure does not come every time. Pure.

Before any run, a failure is as likely to come every time as not; if not, every rate is equally likely.
"""

import math
from dataclasses import dataclass

MOST_PASSES = 60


def likelihood(failures: int, passes: int) -> float:
    """The chance that something broken gives these results, in one given order."""
    any_rate = math.exp(math.lgamma(failures + 1) + math.lgamma(passes + 1) - math.lgamma(failures + passes + 2))
    return (any_rate + (passes == 0)) / 2


@dataclass
class Rate:
    """The results of a cell that is known to be broken."""

    failures: int = 0
    passes: int = 0

    def __str__(self) -> str:
        return f"{self.failures} of {self.failures + self.passes}"

    def confidence(self, passes: int) -> float:
        """One less the chance that a cell as broken as this one passes that often in a row."""
        return 1 - likelihood(self.failures, self.passes + passes) / likelihood(self.failures, self.passes)

    def passes_needed(self, confidence: float) -> int:
        return next((count for count in range(1, MOST_PASSES) if self.confidence(count) >= confidence), MOST_PASSES)
