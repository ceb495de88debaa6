"""Many runs in order: trends, flaky cells, and the runs at which something changed."""

from orchestrator.verdict.history.build import history_of
from orchestrator.verdict.history.result import History

__all__ = ["History", "history_of"]
