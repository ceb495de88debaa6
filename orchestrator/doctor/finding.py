"""What a check reports, and the names by which checks are waived."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "not_checked"]


@dataclass(frozen=True)
class Finding:
    check: str
    severity: Severity
    """An error stops a run. `not_checked` says why a check could not run."""
    place: str
    """A node's name, or `file:line`."""
    fact: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.place}: {self.fact}. {self.remedy}{'.' if self.remedy else ''} [{self.check}]".replace(
            ".  ", ". "
        )
