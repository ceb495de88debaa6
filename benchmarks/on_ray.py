"""Two hosts to serving on Ray, beside a bare `ray start` on each."""

import secrets
import shlex
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.launch import Launch, our_launch
from benchmarks.peers import NOWHERE
from benchmarks.table import Row
from benchmarks.timing import in_turns, spread
from tests import lab as labs
from tests.lab import Host, Lab
from tests.lab.commands import run
from tests.support.remote import Remote

SECONDS_BEHIND = 1.5
_RAY = "/opt/ray"
_HOME = "/tmp/bare-ray"

# All that Ray started has its home as working folder.
_END = f"""
while pids=$(find /proc -maxdepth 2 -name cwd -lname {_HOME} 2>/dev/null | cut -d/ -f3); [ "$pids" ]; do
    kill -KILL $pids 2>/dev/null; sleep 0.05
done
rm -rf {_HOME}
"""


def bare(lab: Lab) -> Launch:
    """`ssh HOST ray start` on the head, then on the worker: no container, no check and no server."""
    head, worker = lab.hosts
    env = {
        "HOME": _HOME,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": NOWHERE,
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": f"{_HOME}/token",
    }

    def start(host: Host, *role: str) -> None:
        flags = [f"--node-ip-address={host.address}", f"--object-store-memory={128 << 20}", f"--temp-dir={_HOME}/ray"]
        argv = ["env", *map("=".join, env.items()), f"{_RAY}/bin/ray", "start", *role, *flags, "--disable-usage-stats"]
        script = f"cd {_HOME} && {shlex.join(argv)} >log 2>&1 </dev/null || {{ cat {_HOME}/log; exit 1; }}"
        run(["ssh", "-F", lab.ssh_config, host.alias, script])

    try:
        token = secrets.token_hex(32)
        for host in lab.hosts:
            # Without the first file, a head asks cloud metadata addresses which cloud it is on.
            files = f"echo '{{}}' >ray_bootstrap_config.yaml && echo {token} >token"
            host.sh(f"mkdir -m 700 {_HOME} && cd {_HOME} && {files}", user="alice")
        began = time.perf_counter()
        start(head, "--head", "--port=6379", "--include-dashboard=false")
        start(worker, f"--address={head.address}:6379")
        seconds = time.perf_counter() - began
    finally:
        for host in lab.hosts:
            host.sh(_END, user="alice")
    return Launch(seconds, seconds, 0)


def measure(folder: Path, runs: int = 5) -> Iterator[Row]:
    lab = labs.up(hosts=2)
    rivals = {"ours": our_launch(Remote(folder, lab), "on-ray", launcher="ray"), "bare": partial(bare, lab)}
    launches = in_turns(runs, rivals)
    own, peer = ([one.serving for one in launches[name]] for name in rivals)
    behind = median(own) - median(peer)
    yield Row(
        "Two hosts to serving, on Ray",
        spread(own),
        f"bare `ray start`: {spread(peer)}",
        f"within {SECONDS_BEHIND} s",
        f"{behind:+.2f} s",
        behind <= SECONDS_BEHIND,
    )
    yield Row("… until the command returns", spread(one.returned for one in launches["ours"]))
    yield Row("… and stopping", spread(one.stopped for one in launches["ours"]))
