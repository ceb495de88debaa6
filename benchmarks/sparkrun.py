"""sparkrun, set up to launch the fake engine on the lab's hosts and to contact nothing else."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks import peers
from benchmarks.timing import Cost, cost_of
from tests.lab import Lab, images
from tests.lab.files import FAKE_ENGINE

_FOLDER = "/tmp/sparkrun-benchmark"
_SMI = "/usr/local/bin/nvidia-smi"

# sparkrun places no rank on a host without a GPU.
_STAND_IN_SMI = """#!/bin/sh
case $* in
*name,memory.total*) echo 'Stand-in, 81920 MiB' ;;
*driver_version*) echo 580.0 ;;
*compute_cap*) echo 9.0 ;;
esac
"""

# sparkrun runs `kill` in the container, and the lab's image has only the shell's.
_KILL = """#!/bin/sh
kill "$@"
"""

# Turns the rendezvous flags that sparkrun appends into the fake engine's, so that the head waits for its worker.
_VLLM = f"""#!/bin/sh
for word do
    case $flag in
    --master-addr) head=$word ;; --master-port) port=$word ;; --nnodes) nodes=$word ;; --node-rank) rank=$word ;;
    esac
    flag=$word
done
exec python3 {FAKE_ENGINE} "$@" --fake-join "$head" "$port" "$nodes" --fake-rank "$rank"
"""


class Sparkrun:
    def __init__(self, home: Path, lab: Lab, port: int) -> None:
        self._command, self._home, self._lab = peers.sparkrun(), home, lab
        self._env = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "SPARKRUN_NO_TELEMETRY": "1",
            "SPARKRUN_TELEMETRY_ENDPOINT": peers.NOWHERE,
            "SPARKRUN_NO_DEFAULT_PLUGINS": "1",
            "GIT_ALLOW_PROTOCOL": "file",
            "https_proxy": peers.NOWHERE,
            **peers.OFFLINE,
        }
        recipe = {
            "recipe_version": "2",
            "model": f"{_FOLDER}/model",
            "runtime": "vllm-distributed",
            "container": images.RAY,
            "defaults": {
                "port": port,
                "host": "0.0.0.0",
                "tensor_parallel": len(lab.hosts),
                "served_model_name": "tiny",
            },
            "command": f"{_FOLDER}/vllm serve tiny --host {{host}} --port {{port}} -tp {{tensor_parallel}}",
            "readiness": {"inference": False},  # `up` sends no request either.
            "executor_config": {
                "accelerator_vendor": "cpu",
                "privileged": False,
                "ulimit": ["nofile=1024:1024"],
                "volumes": [
                    *(f"{path}:{path}:ro" for path in (FAKE_ENGINE, _FOLDER)),
                    f"{_FOLDER}/kill:/usr/bin/kill:ro",
                ],
            },
        }
        settings = {"telemetry": {"enabled": False}, "ssh": {"user": "alice", "options": ["-F", str(lab.ssh_config)]}}
        files = {
            "recipe.yaml": recipe,
            ".config/sparkrun/config.yaml": settings,
            # Without this file it clones its default registries.
            ".config/sparkrun/registries.yaml": {"config_version": 1, "registries": []},
        }
        for name, data in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(yaml.safe_dump(data))

    @contextlib.contextmanager
    def on_hosts(self) -> Iterator[None]:
        """The hosts have the stand-ins only meanwhile."""
        try:
            for host in self._lab.hosts:
                host.sh("mkdir -p .cache/huggingface", user="alice")  # Or its mount makes one that is root's.
                files = "echo '{}' >config.json && echo none >model.safetensors"
                host.sh(f"mkdir -p {_FOLDER}/model && cd {_FOLDER}/model && {files}", user="alice")
                for path, text in ((_SMI, _STAND_IN_SMI), (f"{_FOLDER}/vllm", _VLLM), (f"{_FOLDER}/kill", _KILL)):
                    host.sh(f"cat >{path} <<'END'\n{text}END\nchmod 755 {path}")
            yield
        finally:
            for host in self._lab.hosts:
                host.sh(f"rm -rf {_SMI} {_FOLDER} ~alice/.cache/sparkrun")

    def run(self) -> Cost:
        """With every switch that spares it work."""
        return self._call("run", "--offline", "--no-auto-detect", "--no-sync-tuning", "--no-follow")

    def stop(self) -> Cost:
        return self._call("stop")

    def _call(self, verb: str, *flags: str) -> Cost:
        hosts = ",".join(host.address for host in self._lab.hosts)
        return cost_of([self._command, verb, "recipe.yaml", "--hosts", hosts, *flags], self._env, self._home, 120)
