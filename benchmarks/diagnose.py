"""How fast `orchestrator diagnose` reads a large log, and in how much memory.

python -m benchmarks.diagnose [--megabytes 1000] [--folder DIR] [KIND...]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

CASES = Path(__file__).parent.parent / "tests/verdict/logs/cases"
CAUSE = b"CUDA error (/src/csrc/smxx/mla_combine.cu:201): invalid configuration argument\n"
API = "\x1b[1;36m(APIServer pid=4100)\x1b[0;0m "
WORDS = (CASES / "real-cpu-tp2-healthy.log").read_text().split()
WORDS = sorted({word.lower() for word in WORDS if word.isalpha()})


def _stamp(rng: random.Random) -> str:
    return f"10-16 09:{rng.randrange(60):02}:{rng.randrange(60):02}"


def serving(rng: random.Random) -> str:
    """Access lines, statistics, request ids and prompts."""
    request, info = f"cmpl-{rng.getrandbits(128):032x}-0", f"{API}INFO {_stamp(rng)}"
    return (
        f"{info} [logger.py:40] Received request {request}: prompt: '{' '.join(rng.choices(WORDS, k=20))}'\n"
        f"{info} [async_llm.py:316] Added request {request}.\n"
        f'{API}INFO:     192.0.2.50:{rng.randrange(30000, 60000)} - "POST /v1/completions HTTP/1.1" 200 OK\n'
        f"{info} [loggers.py:273] Engine 000: Avg prompt throughput: {rng.uniform(1, 900):.1f} tokens/s, "
        f"Avg generation throughput: {rng.uniform(1, 900):.1f} tokens/s, Running: {rng.randrange(99)} reqs\n"
    )


def flood(rng: random.Random) -> str:
    """The same traceback from every rank."""
    rank = rng.randrange(16)
    prefix = f"(Worker_TP{rank} pid={4200 + rank}) ERROR {_stamp(rng)} [multiproc_executor.py:912] "
    lines = (
        "Traceback (most recent call last):",
        '  File "/opt/vllm/v1/worker/gpu_worker.py", line 324, in execute_model',
        "    output = self.model_runner.execute_model(scheduler_output)",
        f"RuntimeError: [pair.cc:544] Connection closed by peer [192.0.2.{rank}]:{rng.randrange(30000, 60000)}",
    )
    return "".join(f"{prefix}{line}\n" for line in lines)


def unique(rng: random.Random) -> str:
    """No two lines alike: the worst case."""
    return f"{API}INFO {_stamp(rng)} [app.py:40] {' '.join(rng.choices(WORDS, k=14))}\n"


def one_line(rng: random.Random) -> str:
    return f"{rng.randrange(150000)}, "


KINDS: dict[str, Callable[[random.Random], str]] = {one.__name__: one for one in (serving, flood, unique, one_line)}


def write(path: Path, kind: str, size: int) -> None:
    rng = random.Random(0)
    # 40 MB are made and then repeated, which is more than the scanner remembers.
    with path.open("w+b") as file:
        while file.tell() < min(size, 40_000_000):
            file.write("".join(KINDS[kind](rng) for _ in range(1000)).encode())
        made = file.tell()
        file.flush()
        while file.tell() + made <= size * 1.02:
            for offset in range(0, made, 1 << 20):
                file.write(os.pread(file.fileno(), min(1 << 20, made - offset), offset))
        file.write(b"\n" + CAUSE)


def measure(path: Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes of the whole command."""
    began = time.monotonic()
    command = [sys.executable, "-m", "orchestrator", "diagnose", "--json", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout
        output = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    if (category := json.loads(output)["category"]) != "cuda_launch_config":
        sys.exit(f"{path}: diagnosed as {category}, so the time means nothing.")
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--folder", help="Where the log is written.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder, "serve.log")
        for kind in options.kinds or KINDS:
            write(path, kind, options.megabytes * 1_000_000)
            size = path.stat().st_size / 1e6
            wall, cpu, peak = measure(path)
            print(f"{kind:9}{size:5.0f} MB {size / wall:5.0f} MB/s {size / cpu:5.0f} MB per CPU s {peak:4.0f} MB peak")


if __name__ == "__main__":
    main()
