"""Which parts of an image are given to the account, and the limits that jobs get."""

import resource

import pytest

from orchestrator.node.image import mount_points, written_paths
from tests.node.probes.support import Supervisor


def test_an_image_made_for_root(tmp_path):
    package = "site/flashinfer_cubin"
    files = [
        f"{package}/cubins/hash/batched_gemm/kernel.cubin",
        f"{package}/cubins/hash/batched_gemm/kernel.cubin.lock",
        "site/torch/version.py",
        "root/.cache/triton/mounted/theirs.lock",
        "workspace/examples/run.py",
        "host/hub/model",
    ]
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for folder in ("site", "root", "root/.cache"):
        (tmp_path / folder).chmod(0o700 if folder == "root/.cache" else 0o755)
    (tmp_path / "shortcut").symlink_to("host")
    named = {
        "PWD": "workspace",
        "TRITON_CACHE_DIR": "root/.cache/triton",
        "VLLM_CACHE_ROOT": "not-made-yet",
        "HF_HOME": "shortcut/hub",
        "CUDA_HOME": "site/torch",
        "AUTOTUNE_CACHE_FILE": "tuned.json",
    }
    env = {name: str(tmp_path / path) for name, path in named.items()} | {"CUDA_CACHE_DISABLE": "1", "UV_CACHE": "/"}
    mounts = {str(tmp_path / "host"), str(tmp_path / "root/.cache/triton/mounted")}

    found = set(written_paths([str(tmp_path / package)], env, mounts)) - set(map(str, (tmp_path, *tmp_path.parents)))
    assert {path.removeprefix(f"{tmp_path}/") for path in found} == {
        *(package + below for below in ("", "/cubins", "/cubins/hash", "/cubins/hash/batched_gemm")),
        files[1],
        *("workspace", "root/.cache", "root/.cache/triton", "not-made-yet"),
    }


def test_mount_points():
    mountinfo = "610 500 0:52 / / rw - overlay overlay rw\n620 610 8:1 /home/a /my\\040models ro - ext4 /dev/sda1 rw\n"
    assert mount_points(mountinfo) == {"/my models"}


@pytest.mark.slow
def test_jobs_get_more_than_1024_open_files(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard <= 1024:
        pytest.skip("this account may not open more")
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        node = Supervisor(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    with node:
        assert int(node.call("run", argv=["sh", "-c", "ulimit -n"], limit=30)["output"]) == min(hard, 1 << 20)
