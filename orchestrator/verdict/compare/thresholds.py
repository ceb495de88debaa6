"""Which metrics can fail a comparison, and by how much they must worsen."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.errors import InputError

_METRIC = re.compile(
    r"(request|output|total_token)_throughput|request_goodput|(mean|median|p\d+(\.\d+)?)_(ttft|tpot|itl|e2el)_ms"
)
_THRESHOLD = re.compile(r"(?:(.*)=)?\s*(\d{1,6}(?:\.\d+)?)\s*%")


@dataclass(frozen=True)
class Threshold:
    percent: float
    floor: float = 0.0
    """The whole interval must lie beyond this, in the metric's own unit, for a change to count."""
    gross_floor: float = 0.0
    """A twofold change must exceed this, in the same unit, to count without an interval."""


DEFAULTS = {
    "output_throughput": Threshold(5),
    "median_tpot_ms": Threshold(5),
    # A short TTFT moves by large fractions with the scheduling of the client alone.
    "median_ttft_ms": Threshold(10, floor=5, gross_floor=20),
}


def parse_thresholds(texts: Sequence[str]) -> dict[str, Threshold]:
    """`5%` applies to the default metrics. `METRIC=10%` sets or adds one, whatever the order."""
    general, named, problems = dict(DEFAULTS), {}, []
    for text in texts:
        if not (match := _THRESHOLD.fullmatch(text.strip())):
            problems.append(f"--threshold {text}: is not a percentage. Write 5% or p99_ttft_ms=10%.")
        elif match[1] is None:
            general = {name: replace(one, percent=float(match[2])) for name, one in DEFAULTS.items()}
        elif _METRIC.fullmatch(name := match[1].strip()):
            named[name] = Threshold(float(match[2]))
        else:
            problems.append(
                f"--threshold {text}: {name!r} is not a throughput or latency of the bench. "
                "Name one such as output_throughput, request_goodput, median_tpot_ms or p99_ttft_ms."
            )
    if problems:
        raise InputError(problems)
    return general | named
