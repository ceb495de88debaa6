"""Two runs side by side: changes in speed, in failures and in the environment."""

from orchestrator.verdict.compare.evidence import check_run
from orchestrator.verdict.compare.result import Comparison
from orchestrator.verdict.compare.runs import compare_runs
from orchestrator.verdict.compare.thresholds import parse_thresholds

__all__ = ["Comparison", "check_run", "compare_runs", "parse_thresholds"]
