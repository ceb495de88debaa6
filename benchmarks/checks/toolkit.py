"""The lab's base image with a C++ compiler and NVIDIA's nvcc and cuobjdump, all fetched outside Docker."""

import os
import sys
import tempfile
from pathlib import Path

import uv

from orchestrator.imaging.pip_settings import read_pip_settings
from tests.lab import images
from tests.lab.commands import digest, docker, each, run

_WHEELS = (
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-cuda-cuobjdump==13.2.86",  # It has no wheel for 13.0.
)
_RECIPE = """\
ARG BASE
FROM $BASE
COPY debian/usr /usr
COPY site/nvidia/cu13 /usr/local/cuda
RUN ln -s lib /usr/local/cuda/lib64
"""


def build():
    """The image's tag. The image is the cache, and goes with the lab's other images."""
    base = f"orchestrator-lab/base:{digest(images._suite(), images._PACKAGES['base'])}"
    tag = f"orchestrator-lab/nvcc:{digest(base, _WHEELS, _RECIPE)}"
    present = images._present()
    if tag not in present:
        with tempfile.TemporaryDirectory(prefix="orchestrator-lab-build-") as folder:
            context = Path(folder)
            context.chmod(0o755)
            jobs = [lambda: _fetch_compiler(context / "debian"), lambda: _fetch_cuda(context / "site")]
            if base not in present:
                jobs.append(lambda: images._bootstrap(base, images._PACKAGES["base"]))
            each(lambda job: job(), jobs)
            (context / "Dockerfile").write_text(_RECIPE)
            docker("build", "--network=none", "--force-rm", f"--build-arg=BASE={base}", "-t", tag, context, timeout=300)
    return tag


def _fetch_compiler(folder):
    options = ("--quiet", "--variant=extract", "--include=g++", '--aptopt=Acquire::Retries "3"')
    run(["mmdebstrap", *options, images._suite(), folder, images._apt_source()], timeout=300)


def _fetch_cuda(folder):
    settings = read_pip_settings()
    argv = [uv.find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:", *settings.uv_flags()]
    env = settings.uv_environment(os.environ)
    run([*argv, "--python", sys.executable, "--target", folder, *_WHEELS], timeout=300, env=env)
