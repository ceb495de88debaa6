"""The topology and playbook of an injection: two cells that share a sound server, and one whose engine crashes."""

from pathlib import Path
from typing import Any

import yaml

from benchmarks.campaign.draw import CELLS, Injection
from tests.lab import Lab
from tests.lab.files import FAKE_ENGINE

TOPOLOGY = "campaign.yaml"
PLAYBOOK = "play.yaml"
CRASH = "serve.fake-crash-after"
PROMPTS = "bench.num-prompts"
PLANTED_CAUSE = "fake crash in the model"

_COMMAND = (
    f"python3 {FAKE_ENGINE} --host {{{{ host }}}} --port {{{{ port }}}} --fake-rank {{{{ rank }}}} "
    "--fake-join {{ head }} {{ master_port }} {{ nodes }}"
)


def write_inputs(folder: Path, lab: Lab, injection: Injection) -> None:
    # Short deadlines only where a fault must outlast them, so that a busy machine does not trip them elsewhere.
    link, connect = (1, 4) if injection.fault in ("pause", "cut-off", "kill-host") else (20, 20)
    config = folder / "ssh_config"
    config.write_text(f'Include "{lab.ssh_config}"\nHost *\n  ConnectTimeout {connect}\n')
    topology = yaml.safe_load(lab.topology.read_text()) | {
        "ssh": {"config": str(config)},
        "runtime": injection.runtime,
        "launcher": "ray" if injection.phase == "ray" else "native",
    }
    stall = {"stall": "2s"} if injection.fault == "pause" else {}
    playbook = {
        "version": 1,
        "topology": TOPOLOGY,
        "engine": "custom",
        "command": _COMMAND,
        "serve": {"fake-itl": 0.01},
        "bench": {"max-concurrency": 1, "random-input-len": 40, "random-output-len": 4},
        "matrix": {"include": _cells(injection)},
        "expect": [{"when": {CRASH: 2}, "outcome": "crash"}],
        "timeouts": {"link": f"{link}s", "stop": "2s", "capture": "1s", **stall},
    }
    for name, data in ((TOPOLOGY, topology), (PLAYBOOK, playbook)):
        (folder / name).write_text(yaml.safe_dump(data, sort_keys=False))


def _cells(injection: Injection) -> list[dict[str, Any]]:
    cells: list[dict[str, Any]] = [{PROMPTS: 3 + n} for n in range(CELLS)]
    if injection.phase == "bench":  # Long enough for requests to be open when the fault lands.
        cells[injection.visit - 1][PROMPTS] = 30
    cells[injection.planted - 1][CRASH] = 2
    return cells
