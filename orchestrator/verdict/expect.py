"""Whether a verdict is the one that the playbook expects."""

import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.spec.model import suggest
from orchestrator.spec.settings import Expectation
from orchestrator.store.logs import server_logs
from orchestrator.verdict.judge import Verdict

_MAX_LINE = 1 << 16


def unmet(expect: Expectation | None, verdict: Verdict, folder: Path | None) -> list[str]:
    """The ways in which the verdict falls short. With no expectation, a cell must pass."""
    expect = expect or Expectation()
    if verdict.outcome != expect.outcome:
        return [f"expected {expect.outcome}, got {verdict.outcome}"]
    problems = []
    if expect.category and expect.category != verdict.category:
        problems.append(f"expected the category {expect.category}, got {verdict.category}")
    if expect.pattern and not any(map(re.compile(expect.pattern).search, _lines(verdict, folder))):
        problems.append(f"no log line matches `{expect.pattern}`")
    for name, limit in expect.metrics.items():
        value = verdict.metrics.get(name.replace("-", "_"))
        if not isinstance(value, int | float):
            problems.append(f"there is no metric {name}. {suggest(name, verdict.metrics)}")
        elif limit.min is not None and value < limit.min:
            problems.append(f"{name} is {value:.6g}, below {limit.min:g}")
        elif limit.max is not None and value > limit.max:
            problems.append(f"{name} is {value:.6g}, above {limit.max:g}")
    return problems


def _lines(verdict: Verdict, folder: Path | None) -> Iterator[str]:
    yield from (verdict.reason, verdict.root_cause or "")
    for path in server_logs(folder) if folder else ():
        with path.open(encoding="utf-8", errors="replace") as file:
            while line := file.readline(_MAX_LINE):
                yield line
