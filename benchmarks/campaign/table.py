"""The results, as a line for each injection and a table by fault and phase."""

from collections import Counter
from collections.abc import Sequence

from benchmarks.campaign.draw import FAULTS, PHASES, SCHEDULER_FAULTS, SCHEDULER_PHASES
from benchmarks.campaign.trial import Result


def line(result: Result) -> str:
    one = result.injection
    landed = "" if result.landed == one.phase else f" (landed: {result.landed or 'nowhere'})"
    head = f"{one.number}: {one.fault} in {one.phase}{landed}, {one.runtime}: exit {result.status}, {result.seconds} s"
    head += f", freed in {result.freed} s" if result.freed else ""
    return "\n".join([head, *(f"    VIOLATION {rule}: {fact}" for rule, fact in result.violations)])


def table(results: Sequence[Result], provider: str) -> str:
    """Markdown. Each entry is the injections that landed in their phase, out of those aimed at it."""
    faults, phases = (FAULTS, PHASES) if provider == "hosts" else (SCHEDULER_FAULTS[provider], SCHEDULER_PHASES)
    rows = [["Fault", *phases, "All", "Exit 0", "Violations"]]
    for fault in (*faults, "All"):
        own = [one for one in results if fault in (one.injection.fault, "All")]
        by_phase = [_landed([one for one in own if one.injection.phase == phase]) for phase in phases]
        counts = (sum(one.status == 0 for one in own), sum(bool(one.violations) for one in own))
        rows.append([fault, *by_phase, _landed(own), *map(str, counts)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    broken = Counter(rule for one in results for rule in {rule for rule, _ in one.violations})
    return "\n".join(
        [
            *lines,
            "",
            f"{len(results)} injections, {sum(one.seconds for one in results) / max(len(results), 1):.1f} s each. "
            f"{sum(one.landed is None for one in results)} found nothing to hit. "
            f"{sum(one.finished_before > 0 for one in results)} came after a finished result.",
            "Violations: " + (", ".join(f"{rule} in {count}" for rule, count in broken.items()) or "none"),
        ]
    )


def _landed(results: Sequence[Result]) -> str:
    return f"{sum(one.landed == one.injection.phase for one in results)}/{len(results)}" if results else "-"
