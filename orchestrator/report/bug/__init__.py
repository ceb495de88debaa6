"""`report`: a failure as an issue to paste and a bundle that replays."""

from orchestrator.report.bug.bundle import FORMAT, write_bug_report

__all__ = ["FORMAT", "write_bug_report"]
