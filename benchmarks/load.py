"""The load generator beside both clients of `vllm bench serve`: 1024 requests at once, of 256 tokens in and out."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import peers
from benchmarks.table import Row
from benchmarks.timing import Cost, MeasurementError, cost_of, in_turns
from orchestrator import node
from tests.node.bench.support import ROOT, wait_for, write_spec

PROMPTS, LENGTH = 1024, 256
TIMES_THE_TOKENS, SHARE_OF_MEMORY = 3, 0.25
_PACE = 0.03
"""Seconds between a stream's tokens, so that each comes in a read of its own, as from a real engine."""


@dataclass(frozen=True)
class Bench:
    cost: Cost
    result: dict[str, Any]


Client = Callable[[Path, int, int], Cost]
"""Given a folder for bench.json, a port and a number of prompts."""


@contextmanager
def _server(log: Path, pace: float) -> Iterator[int]:
    """Its port."""
    argv = [sys.executable, "-m", "benchmarks.load_server", "serve", "tiny", "--port", "0", "--fake-itl", str(pace)]
    with log.open("w") as file, subprocess.Popen(argv, stdout=file, stderr=file, cwd=ROOT) as server:
        try:
            yield int(wait_for(lambda: re.search(r"server on http://127.0.0.1:(\d+)", log.read_text()))[1])
        finally:
            server.kill()


def _builtin(program: Path, out: Path, port: int, prompts: int) -> Cost:
    spec = write_spec(out, port, num_prompts=prompts, random_input_len=LENGTH, random_output_len=LENGTH)
    return cost_of([sys.executable, "-I", "-S", program, "bench", spec, out], os.environ)


def _vllm(command: Path, out: Path, port: int, prompts: int) -> Cost:
    sizes = ["--num-prompts", prompts, "--random-input-len", LENGTH, "--random-output-len", LENGTH]
    saving = ["--save-result", "--result-dir", out, "--result-filename", "bench.json"]
    vllm = peers.vllm()
    return cost_of([command, "bench", "serve", *vllm.bench_flags(port), *sizes, *saving], vllm.environment(out), out)


def _bench(folder: Path, client: Client, port: int, prompts: int) -> Bench:
    out = Path(tempfile.mkdtemp(dir=folder))
    cost, result = client(out, port, prompts), json.loads((out / "bench.json").read_text())
    if result["total_output_tokens"] != prompts * LENGTH:
        raise MeasurementError(f"{client} got {result['total_output_tokens']} of {prompts * LENGTH} tokens")
    return Bench(cost, result)


def _rate(benches: Sequence[Bench], start_up: Sequence[Bench] = ()) -> float:
    """Tokens for each CPU second that goes beyond those of `start_up`."""
    fixed = median(one.cost.cpu_seconds for one in start_up) if start_up else 0
    return PROMPTS * LENGTH / (median(one.cost.cpu_seconds for one in benches) - fixed)


def measure(folder: Path, runs: int = 3) -> Iterator[Row]:
    program = shutil.copytree(Path(node.__file__).parent, folder / "node")  # As on a node.
    clients: dict[str, Client] = {"ours": partial(_builtin, program), "Python": partial(_vllm, peers.vllm().command)}
    try:
        clients["Rust"] = partial(_vllm, peers.rust_client())
    except MeasurementError as error:
        yield Row("vLLM's Rust client", "", f"not measured: {str(error).splitlines()[-1]}")
    with _server(folder / "instant.log", 0) as instant, _server(folder / "paced.log", _PACE) as paced:
        loads = {"one": (instant, 1), "instant": (instant, PROMPTS), "paced": (paced, PROMPTS)}
        rivals = {
            f"{name} {load}": partial(_bench, folder, client, *loads[load])
            for load in loads
            for name, client in clients.items()
        }
        benches = in_turns(runs, rivals)

    def beside(figures: dict[str, float], form: str) -> tuple[str, str]:
        others = (f"{name} client: {form.format(value)}" for name, value in figures.items() if name != "ours")
        return form.format(figures["ours"]), "; ".join(others)

    for title, load, whole in (
        (f"Load generator, tokens per CPU second at {PROMPTS} × {LENGTH}", "instant", False),
        (f"… with a token every {_PACE * 1000:g} ms", "paced", False),
        ("… unpaced, counting start-up", "instant", True),
    ):
        rates = {name: _rate(benches[f"{name} {load}"], () if whole else benches[f"{name} one"]) for name in clients}
        ratio, shown = rates["ours"] / rates["Python"], {name: rate / 1000 for name, rate in rates.items()}
        target = f"{TIMES_THE_TOKENS}× the Python client"
        yield Row(title, *beside(shown, "{:.0f}k"), target, f"{ratio:.1f}×", ratio >= TIMES_THE_TOKENS)
    peaks = {name: median(one.cost.peak_mib for one in benches[f"{name} instant"]) for name in clients}
    share = peaks["ours"] / peaks["Python"]
    target = f"{SHARE_OF_MEMORY * 100:.0f} % of the Python client"
    yield Row("… peak memory", *beside(peaks, "{:.0f} MiB"), target, f"{share * 100:.0f} %", share <= SHARE_OF_MEMORY)
