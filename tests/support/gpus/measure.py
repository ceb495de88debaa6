"""Check the compatibility rules and `node fit` against this machine's GPU.

    python -m tests.support.gpus.measure > measured.json

Needs nvcc 13, cuobjdump and torch, and none of orchestrator's dependencies. Exits 1 if the GPU disagrees with
`runs_on`. Put the output in tests/support/gpus/measured/, where the fast tests check it.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from orchestrator.plan.archs import gencode, runs_on, targets_of

ROOT = Path(__file__).parents[3]
SOURCE = ROOT / "images" / "canary" / "canary.cu"
CUBINS = ("80", "89", "90", "90a", "100", "100a", "100f", "120", "120f", "121", "121a")
PTX = ("80", "89", "90", "90a", "100", "100f")
TARGETS = [f"sm_{name}" for name in CUBINS] + [f"compute_{name}" for name in PTX]


def output(*argv, check=True):
    return subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=check, timeout=240).stdout


def try_target(target):
    with tempfile.TemporaryDirectory() as folder:
        output("nvcc", gencode(target), "-o", f"{folder}/canary", SOURCE)
        return json.loads(output(f"{folder}/canary", check=False).splitlines()[0])


def node_fit(target):
    argv = ["fit", f"--source={SOURCE.read_text()}", f"--flag={gencode(target)}"]
    document = json.loads(output(sys.executable, ROOT / "orchestrator" / "node", *argv))
    document["engine"]["packages"] = {name: f"site-packages/{name}" for name in document["engine"]["packages"]}
    return document


def main():
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    capability = node_fit("compute_80")["gpus"]["devices"][0]["capability"]
    started = time.monotonic()
    fit = node_fit(targets_of([capability])[0])
    seconds = round(time.monotonic() - started, 1)
    with ThreadPoolExecutor(4) as pool:
        results = dict(zip(TARGETS, pool.map(try_target, TARGETS), strict=True))
    torch = "import json, torch; print(json.dumps([torch.__version__, torch.cuda.get_arch_list()]))"
    version, archs = json.loads(output(sys.executable, "-c", torch))
    measured = {"torch": version, "torch_archs": archs, "fit_seconds": seconds, "fit": fit, "targets": results}
    print(json.dumps(measured, indent=1))
    wrong = [target for target, result in results.items() if result["right"] != runs_on(target, capability)]
    print(f"{len(TARGETS)} targets on {capability}; disagreements: {', '.join(wrong) or 'none'}", file=sys.stderr)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
