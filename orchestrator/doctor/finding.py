"""What a check reports, and the names by which checks are waived."""

from dataclasses import dataclass

from orchestrator.engines.checks import Severity

__all__ = ["Finding", "Severity", "fact_and_remedy"]


@dataclass(frozen=True)
class Finding:
    check: str
    severity: Severity
    """An error stops a run. `not_checked` says why a check could not run."""
    place: str
    """A node's name, or `file:line`."""
    fact: str
    remedy: str = ""
    stops_a_run: bool = True
    """False for an error that `doctor` should report, but that is too uncertain to refuse a run for."""

    def __str__(self) -> str:
        return " ".join(
            filter(None, [f"{self.place}: {self.fact}.", self.remedy and f"{self.remedy}.", f"[{self.check}]"])
        )

    def to_json(self) -> dict[str, str]:
        return {key: getattr(self, key) for key in ("check", "severity", "place", "fact", "remedy")}


def fact_and_remedy(text: str) -> tuple[str, str]:
    """Split a message into its fact and its remedy, which is the last of several sentences."""
    fact, dot, remedy = text.rstrip(".").rpartition(". ")
    return (fact, remedy) if dot else (remedy, "")
