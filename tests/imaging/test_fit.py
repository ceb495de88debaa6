import json
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator import node
from orchestrator.imaging.fit import check_fit, judge
from orchestrator.plan.archs import runs_on
from tests.support.gpus.measure import TARGETS
from tests.support.gpus.planned import planned

MEASURED = sorted((Path(__file__).parents[1] / "support/gpus/measured").glob("*.json"))
CORE = "vllm/_C.abi3.so"


@pytest.mark.parametrize("path", MEASURED, ids=lambda path: path.stem)
def test_real_gpus_agree(path):
    measured = json.loads(path.read_text())
    device = measured["fit"]["gpus"]["devices"][0]
    errors = {target: result["error"] for target, result in measured["targets"].items()}
    assert errors == {target: 0 if runs_on(target, device["capability"]) else 209 for target in TARGETS}
    fit = judge(measured["fit"], planned(device["name"]))
    assert (fit.verdict, fit.reasons) == ("fits", [])
    torch = fit.inventory["torch/lib/libtorch_cuda.so"]
    assert set(measured["torch_archs"]) <= {*torch["cubin"], *torch["ptx"]}


def facts(libraries=(), driver="580.95", driver_cuda="13.0", cuda="13.0", compatibility=False, canary=None):
    """A GB10 with vLLM."""
    listed = {
        name: {"error": None}
        | {kind: [one for one in text.split() if one[0] == first] for kind, first in (("cubin", "s"), ("ptx", "c"))}
        for name, text in ({CORE: "sm_120"} | dict(libraries)).items()
    }
    devices = [{"index": 0, "name": "NVIDIA GB10", "capability": "12.1"}]
    gpus = {"devices": devices, "driver": driver, "driver_cuda": driver_cuda, "compatibility": compatibility}
    return {
        "gpus": {"error": None, **gpus},
        "inventory": {"error": None, "libraries": listed},
        "canary": canary or ran(0),
        "engine": {"packages": {"vllm": "/site/vllm"}, "cuda": cuda},
    }


def ran(error, built=True, cuda="13.0"):
    result = {"device": 0, "error": error, "text": "text", "right": not error, "cuda": cuda}
    return {"error": None, "built": built, "results": [result]}


OLD = {"driver": "570.86", "driver_cuda": "12.8"}


@pytest.mark.parametrize(
    ("seen", "verdict", "words"),
    [
        (facts({CORE: "sm_100 sm_120a"}), "does_not_fit", "no code for NVIDIA GB10 (12.1), only sm_100, sm_120a"),
        (facts({"torch/lib/libtorch_cuda.so": "sm_90"}), "does_not_fit", "libtorch_cuda.so has no code"),
        (facts({"vllm/_flashmla_C.abi3.so": "sm_90a sm_100"}), "fits", "Features that need it"),
        (facts({CORE: ""}), "does_not_fit", "holds no CUDA code"),
        (facts({CORE: "compute_90"}), "fits", "only PTX"),
        (facts({CORE: "compute_90"}, cuda="13.1"), "does_not_fit", "driver knows CUDA 13.0"),
        (facts(**OLD), "does_not_fit", "CUDA 13.0 needs driver 580"),
        (facts(**OLD, compatibility=True, canary=ran(35)), "unknown", "some GPUs only"),
        (facts(driver="570.86"), "fits", "compatibility package"),
        (facts(**OLD, cuda="12.9", canary=ran(35, built=False)), "fits", "not the engine's"),
        (facts(canary=ran(209)), "does_not_fit", "CUDA error 209"),
        (facts(canary=ran(209, built=False)), "fits", "CUDA error 209"),
        (facts(canary=ran(2)), "unknown", "free and healthy"),
        (facts(canary={"error": "no nvcc"}), "fits", "no nvcc"),
        (facts(canary={"error": "ended with status -14", "built": True}), "unknown", "status -14"),
        (facts() | {"inventory": {"error": "no cuobjdump"}}, "unknown", "no cuobjdump"),
    ],
)
def test_verdicts(seen, verdict, words):
    fit = judge(seen, planned("GB10"))
    assert fit.verdict == verdict
    assert words in " ".join(fit.reasons)


def test_another_gpu_than_the_topologys_is_noted():
    [note] = judge(facts(), planned("B200")).reasons
    assert "names B200 (10.0), but the node has NVIDIA GB10 (12.1)" in note


@pytest.mark.parametrize(("answer", "words"), [((None, ""), "did not end"), ((1, "Traceback"), "Traceback")])
def test_no_report_is_unknown(answer, words):
    fit = check_fit(lambda argv, timeout: answer, lambda *args: list(args), planned("B200"))
    assert fit.verdict == "unknown" and words in fit.reasons[0]


def check_in(folder, tools, **env):
    """The real node program, with stand-ins for NVIDIA's tools and an engine that must not be imported."""
    files = {f"bin/{name}": f"#!/bin/sh\n{text}\n" for name, text in tools.items()}
    files |= {"vllm/__init__.py": "raise SystemExit", CORE: "", "torch/__init__.py": "raise SystemExit"}
    files |= {"torch/version.py": "cuda: Optional[str] = '12.8'", "torch/lib/libtorch_cuda.so": ""}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    env |= {"PATH": f"{folder}/bin", "CUDA_HOME": str(folder), "PYTHONPATH": str(folder)}

    def run(argv, timeout):
        done = subprocess.run(argv, env=env, timeout=timeout, capture_output=True, text=True)
        return done.returncode, f"a warning\n{done.stdout}{done.stderr}"

    return check_fit(run, lambda *args: [sys.executable, "-S", str(Path(node.__file__).parent), *args], planned("B200"))


SMI = "echo '0, GPU-a, 9.0, 570.86.15, NVIDIA H100'; echo '1, GPU-b, 10.0, 570.86.15, NVIDIA B200'"
DUMP = "echo 'ELF file    1: x.1.sm_100a.cubin'; echo 'PTX file    1: x.1.sm_100.ptx'"


@pytest.mark.parametrize(("visible", "verdict"), [("1", "fits"), ("GPU-b", "fits"), ("0,1", "does_not_fit")])
def test_only_visible_gpus_count(tmp_path, visible, verdict):
    fit = check_in(tmp_path, {"nvidia-smi": SMI, "cuobjdump": DUMP}, CUDA_VISIBLE_DEVICES=visible)
    assert fit.verdict == verdict
    assert fit.inventory[CORE] == {"error": None, "cubin": ["sm_100a"], "ptx": ["compute_100"]}


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ({}, "nvidia-smi is not on PATH"),
        ({"nvidia-smi": "echo 'Failed to initialize NVML'; exit 18"}, "status 18: Failed to initialize NVML"),
        ({"nvidia-smi": SMI}, "cuobjdump is not on PATH"),
        ({"nvidia-smi": SMI, "cuobjdump": "echo broken >&2; exit 1"}, "_C.abi3.so was not read"),
        ({"nvidia-smi": SMI, "nvcc": 'echo "refused $1" >&2; exit 1'}, "refused -gencode=arch=compute_100,code=sm_100"),
    ],
)
def test_a_part_that_cannot_run_says_why(tmp_path, tools, words):
    fit = check_in(tmp_path, tools)
    assert fit.verdict == "unknown" and words in " ".join(fit.reasons)
