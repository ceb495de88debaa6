"""The campaign's command line. Exits 1 if an injection broke a rule."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.campaign import journal, scheduled
from benchmarks.campaign.draw import SCHEDULER_FAULTS, SCHEDULER_ROUND, draw
from benchmarks.campaign.hosts import Hosts
from benchmarks.campaign.schedulers import Kubernetes, Scheduler, Slurm
from benchmarks.campaign.table import line, table
from benchmarks.campaign.trial import try_injection
from tests import lab


def numbers(text: str) -> list[int]:
    ranges = [part.split("-") for part in text.split(",")]
    chosen = [number for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1)]
    if min(chosen) < 1:
        raise ValueError(text)
    return chosen


def _bed(provider: str) -> Hosts | Scheduler:
    if provider == "hosts":
        return Hosts(lab.up(hosts=2))
    return Slurm() if provider == "slurm" else Kubernetes()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.campaign", description="Inject faults on the lab.")
    parser.add_argument("--provider", choices=["hosts", *SCHEDULER_FAULTS], default="hosts", help="which lab")
    parser.add_argument("--injections", type=int, metavar="N", help="run 1 to N (default: 104, or 32 on a scheduler)")
    parser.add_argument("--seed", type=int, default=1, metavar="S")
    parser.add_argument("--only", type=numbers, metavar="LIST", help="run these, such as 7 or 1-50,60, even if done")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep results here, and go on from those it holds")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no injection after this long")
    options = parser.parse_args()
    deadline = time.monotonic() + 60 * options.minutes
    out = (options.out or Path(tempfile.mkdtemp(prefix="campaign-"))).absolute()
    out.mkdir(parents=True, exist_ok=True)
    path = out / "results.jsonl"
    provider = options.provider
    count = options.injections or (104 if provider == "hosts" else SCHEDULER_ROUND)
    results = journal.read(path, options.seed, provider)
    wanted = options.only or [number for number in range(1, count + 1) if number not in results]
    if wanted:
        bed = _bed(provider)
        try:
            bed.reset()
            for number in wanted:
                if time.monotonic() > deadline:
                    break
                folder = Path(tempfile.mkdtemp(prefix=f"{number}-", dir=out))
                injection = draw(options.seed, number, provider)
                result = results[number] = (
                    try_injection(injection, bed, folder)
                    if isinstance(bed, Hosts)
                    else scheduled.try_injection(injection, bed, folder)
                )
                journal.append(path, result)
                print(line(result), file=sys.stderr, flush=True)
                if result.violations:
                    print(f"    The evidence is in {folder}", file=sys.stderr)
                    bed.reset()
                else:
                    shutil.rmtree(folder)
        finally:
            bed.lab.reset()
    print(table(list(results.values()), provider))
    return int(any(one.violations for one in results.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except lab.LabError as error:
        print(error, file=sys.stderr)
        sys.exit(3)
