"""Canary images, built with real nvcc and read with real cuobjdump. No GPU is needed."""

import json
import os
import re
import shutil
import uuid
from pathlib import Path

import pytest

from benchmarks.checks import toolkit
from orchestrator import node, paths
from orchestrator.imaging.builder import render
from orchestrator.node.fit import CANARY
from orchestrator.plan.archs import gencode, targets_of
from tests.lab import engine
from tests.lab.commands import docker
from tests.support.gpus.planned import planned

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    if reason := engine.unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    folder = tmp_path_factory.mktemp("engine")
    try:
        engine.start(folder)
        yield toolkit.build()
    finally:
        engine.stop(folder)


@pytest.mark.parametrize(
    ("gpus", "cubin", "ptx"),
    [
        ("B200", ["sm_100"], []),
        ("GB10", ["sm_121"], []),
        ({"model": "H100", "archs": "8.0+PTX 9.0a"}, ["sm_80", "sm_90a"], ["compute_80"]),
    ],
)
def test_canary_holds_only_the_planned_targets(base, tmp_path, gpus, cubin, ptx):
    shutil.copy(paths.shipped("images") / "canary" / "canary.cu", tmp_path)
    flags = [gencode(target) for target in targets_of(planned(gpus).cuda_archs)]
    (tmp_path / "Dockerfile").write_text(render("canary/Dockerfile.j2", base=base, flags=flags, canary=CANARY))
    tag = f"orchestrator-lab/canary:{uuid.uuid4().hex[:12]}"
    inside = ("run", "--rm", "--network=none", f"--volume={Path(node.__file__).parent}:/x/node:ro", tag)
    # The canary stands in for vLLM's library, beside one with no device code.
    script = """mkdir -p /site/vllm && touch /site/vllm/__init__.py && cp /bin/ls /site/vllm/host.so &&
        cp /opt/orchestrator/canary /site/vllm/_C.so && PYTHONPATH=/site python3 /x/node fit"""
    try:
        docker("build", "--network=none", "--force-rm", "--tag", tag, tmp_path)
        dump = docker(*inside, "/usr/local/cuda/bin/cuobjdump", "/opt/orchestrator/canary")
        facts = json.loads(docker(*inside, "sh", "-c", script))
    finally:
        docker("rmi", tag, check=False)
    assert sorted(set(re.findall(r"^arch = (\S+)", dump, re.M))) == cubin
    assert facts["inventory"]["libraries"] == {
        "vllm/_C.so": {"error": None, "cubin": cubin, "ptx": ptx},
        "vllm/host.so": {"error": None, "cubin": [], "ptx": []},
    }
    assert facts["canary"]["built"]
    assert [(result["error"], result["right"]) for result in facts["canary"]["results"]] == [(35, False)]  # No driver.
