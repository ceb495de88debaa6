"""The campaign's command line. Exits 1 if an injection broke a rule."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.campaign import journal
from benchmarks.campaign.draw import draw
from benchmarks.campaign.hosts import Hosts
from benchmarks.campaign.table import line, table
from benchmarks.campaign.trial import try_injection
from tests import lab


def numbers(text: str) -> list[int]:
    ranges = [part.split("-") for part in text.split(",")]
    chosen = [number for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1)]
    if min(chosen) < 1:
        raise ValueError(text)
    return chosen


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.campaign", description="Inject faults on the lab.")
    parser.add_argument("--injections", type=int, default=104, metavar="N", help="run 1 to N (default: 104)")
    parser.add_argument("--seed", type=int, default=1, metavar="S")
    parser.add_argument("--only", type=numbers, metavar="LIST", help="run these, such as 7 or 1-50,60, even if done")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep results here, and go on from those it holds")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no injection after this long")
    options = parser.parse_args()
    deadline = time.monotonic() + 60 * options.minutes
    out = (options.out or Path(tempfile.mkdtemp(prefix="campaign-"))).absolute()
    out.mkdir(parents=True, exist_ok=True)
    path = out / "results.jsonl"
    results = journal.read(path, options.seed)
    wanted = options.only or [number for number in range(1, options.injections + 1) if number not in results]
    if wanted:
        hosts = Hosts(lab.up(hosts=2))
        try:
            hosts.reset()
            for number in wanted:
                if time.monotonic() > deadline:
                    break
                folder = Path(tempfile.mkdtemp(prefix=f"{number}-", dir=out))
                result = results[number] = try_injection(draw(options.seed, number), hosts, folder)
                journal.append(path, result)
                print(line(result), file=sys.stderr, flush=True)
                if result.violations:
                    print(f"    The evidence is in {folder}", file=sys.stderr)
                    hosts.reset()
                else:
                    shutil.rmtree(folder)
        finally:
            hosts.lab.reset()
    print(table(list(results.values())))
    return int(any(one.violations for one in results.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except lab.LabError as error:
        print(error, file=sys.stderr)
        sys.exit(3)
