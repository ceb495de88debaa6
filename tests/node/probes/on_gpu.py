"""Check on a real GPU that a spinning kernel is told from work. Needs PyTorch, nvidia-smi and py-spy.

    python -m tests.node.probes.on_gpu [SAMPLES.json]

The file gets the readings of each phase, in the form of those in `measured/`. Every kernel ends by itself.
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.node.probes.support import Supervisor, until

ENGINE = """
import pathlib, sys, time, torch

def phase(name):
    pathlib.Path(sys.argv[1]).write_text(name)

a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
a @ a
torch.cuda._sleep(1000)
torch.cuda.synchronize()
phase("idle")
time.sleep(9)
phase("spin")
torch.cuda._sleep(40_000_000_000)  # Clock cycles: 20 s at 2 GHz.
torch.cuda.synchronize()
phase("work")
deadline = time.monotonic() + 12
while time.monotonic() < deadline:
    for _ in range(20):
        a @ a
    torch.cuda.synchronize()
"""
SETTLING, OBSERVING = 3, 5
COLUMNS = ("use_percent", "bus_percent", "memory_mib", "power_w", "sm_mhz", "temperature_c")


def observe(node, name):
    until(lambda: (node.folder / "phase").read_text() == name, 120)
    time.sleep(SETTLING + OBSERVING)
    with open(node.folder / "telemetry.csv") as file:
        rows = list(csv.DictReader(file))[-OBSERVING:]
    readings = [[float(row[f"gpu0_{key}"]) if row[f"gpu0_{key}"] else None for key in COLUMNS] for row in rows]
    activity = node.activity()
    print(name, activity, readings, flush=True)
    return activity, readings


def main(output=None):
    with tempfile.TemporaryDirectory() as folder, Supervisor(Path(folder)) as node:
        (node.folder / "phase").touch()
        query = ["nvidia-smi", "-i", "0", "--query-gpu=name,driver_version,uuid", "--format=csv,noheader"]
        card, driver, uuid = subprocess.check_output(query, text=True).strip().split(", ")
        node.configure(CUDA_VISIBLE_DEVICES=uuid)
        node.call("watch", file="telemetry.csv", gpus=[uuid])
        node.start("serve", sys.executable, "-c", ENGINE, str(node.folder / "phase"))
        idle, spin = observe(node, "idle"), observe(node, "spin")
        began = time.monotonic()
        items = node.call("capture", folder="capture", limit=15)["items"]
        print(f"{card}, driver {driver}: capture took {time.monotonic() - began:.1f} s: {items}")
        dumps = [path.read_text() for path in sorted(node.folder.glob("capture/stacks/*.txt"))]
        print(*dumps[:1], (node.folder / "capture/stacks/index.json").read_text(), sep="\n")
        work = observe(node, "work")
    if output:
        phases = {"idle": idle[1], "spin": spin[1], "work": work[1]}
        stacks = [dump[dump.index("Python v3") :] for dump in dumps[:1]]
        Path(output).write_text(json.dumps({"card": card, "driver": driver, **phases, "dumps": stacks}) + "\n")
    assert idle[0]["busy"] >= OBSERVING, "an idle GPU counted as busy"
    assert spin[0]["busy"] < 2, "a spinning kernel did not count as busy"
    assert spin[0]["work"] >= SETTLING + OBSERVING, "a spinning kernel counted as work"
    assert work[0]["work"] < 2 and work[0]["work_kind"].startswith("GPU"), "matrix products did not count as work"
    assert all(reading[0] > 50 for reading in spin[1] + work[1]), "the telemetry lacks the GPU's use"
    assert items["gpu"] is None and items["stacks"] is None
    assert len(dumps) == 3 and all("cudaDeviceSynchronize" in dump for dump in dumps)
    print("ok")


if __name__ == "__main__":
    main(*sys.argv[1:])
