"""A 2 × 3 matrix on one machine, beside `vllm bench sweep serve`."""

import json
import shlex
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.table import Row
from benchmarks.timing import MeasurementError, cost_of, in_turns, ours, spread
from tests.support.user import FAKE_ENGINE, User

TIMES_FASTER = 25
MATRIX = {"serve.tag": ["x", "y"], "bench.max-concurrency": [1, 2, 4]}
_BENCH = {"num-prompts": 4, "random-input-len": 40, "random-output-len": 4}


def our_matrix(user: User, playbook: str) -> float:
    return ours(user, "matrix", "run", playbook, "--out", Path(tempfile.mkdtemp(dir=user.folder), "run")).seconds


def _theirs(folder: Path) -> float:
    vllm, out = peers.vllm(), Path(tempfile.mkdtemp(dir=folder))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve = [sys.executable, FAKE_ENGINE, "serve", "tiny", "--host", "127.0.0.1", "--port", str(port)]
    bench = [str(vllm.command), "bench", "serve", *vllm.bench_flags(port), *(f"--{k}={v}" for k, v in _BENCH.items())]
    argv = [vllm.command, "bench", "sweep", "serve", "--serve-cmd", shlex.join(serve), "--bench-cmd", shlex.join(bench)]
    argv += ["--after-bench-cmd", "true", "--num-runs", "1", "--output-dir", out]
    for axis, values in MATRIX.items():
        side, key = axis.split(".")
        (out / side).write_text(json.dumps([{key: value} for value in values]))
        argv += [f"--{side}-params", out / side]
    seconds = cost_of(argv, vllm.environment(folder) | {"PYTHONPATH": str(peers.pandas())}, folder, 900).seconds
    completed = [json.loads(path.read_text())["completed"] for path in out.rglob("run=0.json")]
    if completed != [_BENCH["num-prompts"]] * 6:
        raise MeasurementError(f"the cells of `vllm bench sweep` completed {completed} requests")
    return seconds


def measure(folder: Path, runs: int = 3) -> Iterator[Row]:
    user = User(folder)
    playbook = user.playbook(topology=user.topology(nodes={"a": {}}), bench=_BENCH, matrix=MATRIX)
    own, peer = in_turns(runs, {"ours": lambda: our_matrix(user, playbook), "sweep": lambda: _theirs(folder)}).values()
    ratio, beside = median(peer) / median(own), f"`vllm bench sweep`: {spread(peer)}"
    yield Row("2 × 3 matrix", spread(own), beside, f"{TIMES_FASTER}× faster", f"{ratio:.0f}×", ratio >= TIMES_FASTER)
