"""Two nodes to serving under Slurm and Kubernetes, beside a hand-written job that runs the commands of `plan`."""

import json
import re
import secrets
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from select import select
from statistics import median
from typing import Any

import yaml

from benchmarks.launch import PORT
from benchmarks.table import Row
from benchmarks.timing import MeasurementError, in_turns, ours, spread
from tests.lab import images, kubernetes, slurm
from tests.lab.commands import run, wait_until
from tests.lab.files import FAKE_ENGINE
from tests.lab.kubernetes import KubernetesLab
from tests.lab.slurm import SlurmLab
from tests.support.user import User, fake_command

SECONDS_BEHIND = 3
_PATIENCE = 180

# This runs on a node, and asks the node itself and each of its pods.
_WATCH = f"""
import glob, http.client, os, select, sys
print("watching", flush=True)
while not select.select([sys.stdin], [], [], 0.05)[0]:
    for address in ["127.0.0.1", *map(os.path.basename, glob.glob("/var/lib/cni/networks/*/[0-9]*"))]:
        try:
            connection = http.client.HTTPConnection(address, {PORT}, timeout=0.3)
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                sys.exit(print("serving", flush=True))
        except (OSError, http.client.HTTPException):
            pass
"""
# Without ray_bootstrap_config.yaml, Ray's head asks cloud metadata addresses which cloud it is on.
_NODE = """home=$(mktemp -d); folder=$home models=$home ray=$home/ray interface=eth0
echo '{{}}' >$home/ray_bootstrap_config.yaml; echo {token} >$home/ray.token
"""


def _node_script(nodes: list[dict[str, Any]]) -> str:
    """Return a bash script that runs the plan's commands for node `$rank`. It also needs `$head` and `$address`."""

    def words(argv: list[str]) -> str:
        # A run also leaves this flag out where Ray has no client, as on the labs.
        line = shlex.join(word for word in argv if not word.startswith("--ray-client-server-port"))
        line = line.replace(f"<{nodes[0]['name']}.address>", "'$head'")
        return re.sub(r"<[\w-]+\.(\w+)>", r"'${\1}'", line)

    lines = [_NODE.format(token=secrets.token_hex(32)), "case $rank in"]
    for rank, node in enumerate(nodes):
        *for_ray, server = node["commands"]
        lines += [f"{rank}) export {words([f'{name}={value}' for name, value in node['env'].items()])}"]
        for argv in for_ray:
            lines += ["until (: </dev/tcp/$head/6379) 2>/dev/null; do sleep 0.1; done"] * bool(rank)
            lines += [
                f"{words(argv)} >$home/log 2>&1 &",
                "until grep -qs 'runtime started' $home/log; do sleep 0.1; done",
            ]
        lines += [f"exec {words(server)};;"]
    return "\n".join([*lines, "esac"])


def _sbatch(lab: SlurmLab, script: str) -> None:
    node = f"PATH={slurm.PYTHON}/bin:$PATH rank=$SLURM_NODEID address=$(hostname -i)\n{script}"
    batch = f"#!/bin/sh\nexport head=$(hostname -i)\nsrun bash -c {shlex.quote(node)}\n"
    run(["ssh", "-F", lab.ssh_config, slurm.LOGIN, "sbatch --nodes=2 --output=by-hand.log"], input=batch)


def _create(lab: KubernetesLab, script: str) -> None:
    """The lab has no DNS, so the worker reads the head's address from the shared folder."""
    note = f"{kubernetes.SHARED}/head-{secrets.token_hex(4)}"
    start = f"""rank=$JOB_COMPLETION_INDEX address=$(hostname -i)
[ $rank != 0 ] || echo $address >{note}
until [ -s {note} ]; do sleep 0.05; done; read head <{note}
"""
    folders = {"engine": FAKE_ENGINE, "shared": kubernetes.SHARED}
    container = {
        "name": "node",
        "image": images.RAY,
        "imagePullPolicy": "IfNotPresent",
        "command": ["bash", "-c", start + script],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in (folders | {"shm": "/dev/shm"}).items()],
    }
    volumes: list[object] = [{"name": name, "hostPath": {"path": path}} for name, path in folders.items()]
    volumes += [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    pod = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [container], "volumes": volumes}
    spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "template": {"spec": pod}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "by-hand"}, "spec": spec}
    lab.kubectl("create", "--filename=-", input=json.dumps(job))


def _until_serving(lab: SlurmLab | KubernetesLab, start: Callable[[], object], stop: Callable[[], object]) -> float:
    with ExitStack() as stack:
        stack.callback(wait_until, lambda: not lab.jobs(), "the job to end")
        stack.callback(stop)
        reports = []
        for node in lab.nodes:
            argv = [*lab.machines.prefix(node), "python3", "-I", "-c", _WATCH]
            watcher = stack.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            assert watcher.stdout
            watcher.stdout.readline()
            reports.append(watcher.stdout)
        began, started = time.perf_counter(), stack.enter_context(ThreadPoolExecutor(1)).submit(start)
        ready = select(reports, [], [], _PATIENCE)[0]
        seconds = time.perf_counter() - began
        started.result()
        if not (ready and ready[0].readline()):
            raise MeasurementError(f"nothing served on the {lab.machines.kind} lab within {_PATIENCE} s")
        return seconds


def _compare(user: User, lab: SlurmLab | KubernetesLab, launcher: str, runs: int) -> Row:
    name = f"{lab.machines.kind}-{launcher}"
    topology = user.write(f"{name}.yaml", **yaml.safe_load(lab.topology.read_text()) | {"launcher": launcher})
    serve = {"host": "0.0.0.0", "port": PORT}
    playbook = user.playbook(f"{name}-play.yaml", topology=topology, command=fake_command(FAKE_ENGINE), serve=serve)
    script = _node_script(user.json("plan", playbook)["cells"][0]["nodes"])
    if isinstance(lab, SlurmLab):
        title, peer, submit = "Slurm", "`sbatch` and `srun`", partial(_sbatch, lab, script)
    else:
        title, peer, submit = "Kubernetes", "`kubectl create`", partial(_create, lab, script)
        user.env["PATH"] = f"{lab.programs}:{user.env['PATH']}"
    up, down = partial(ours, user, "up", topology, "--serve", playbook), partial(ours, user, "down", topology)
    rivals = {"ours": partial(_until_serving, lab, up, down), "bare": partial(_until_serving, lab, submit, lab.reset)}
    if launcher == "native":  # The first start of all pushes and pulls the image.
        rivals["ours"]()
    own, bare = in_turns(runs, rivals).values()
    behind = median(own) - median(bare)
    return Row(
        f"Two nodes to serving under {title}, {'on Ray' if launcher == 'ray' else 'native launch'}",
        spread(own),
        f"{peer}: {spread(bare)}",
        f"within {SECONDS_BEHIND} s",
        f"{behind:+.2f} s",
        behind <= SECONDS_BEHIND,
    )


def measure(folder: Path, runs: int = 5) -> Iterator[Row]:
    labs: list[SlurmLab | KubernetesLab] = [slurm.up(), kubernetes.up()]
    user = User(folder, SSH_AUTH_SOCK="")
    for lab in labs:
        lab.reset()
    for launcher in ("native", "ray"):
        for lab in labs:
            yield _compare(user, lab, launcher, runs)
