"""Seconds from typing `orchestrator up --serve` until two lab hosts serve, with a server that starts at once.

python -m benchmarks.time_to_serving
"""

import statistics
import tempfile
import time
from pathlib import Path

from tests import lab
from tests.hosts.remote import Remote

RUNS = 5


def measure(user: Remote, **topology: str) -> str:
    playbook = user.playbook(topology=user.topology(**topology))
    seconds: dict[str, list[float]] = {"up": [], "down": []}
    for _ in range(RUNS):
        for command, args in (("up", ["--serve", playbook]), ("down", [])):
            began = time.perf_counter()
            user.run(command, "pair.yaml", *args)
            seconds[command].append(time.perf_counter() - began)
    return "  ".join(
        f"{name} {statistics.median(runs):.2f} s ({min(runs):.2f} to {max(runs):.2f})" for name, runs in seconds.items()
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        user = Remote(Path(folder), lab.up(hosts=2))
        print(f"Medians of {RUNS} runs, with the range")
        for runtime, launcher in (("docker", "native"), ("process", "native"), ("docker", "ray")):
            print(f"{runtime:8}{launcher:7}", measure(user, runtime=runtime, launcher=launcher), flush=True)
