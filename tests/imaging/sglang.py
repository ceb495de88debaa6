"""A small git repository shaped like SGLang's, and an environment in which it is installed."""

import shutil
import sysconfig
import venv

from orchestrator.spec.image import Image
from tests.imaging.source.repo import FILES, Repo

DOCKERFILE = """\
ARG CUDA_VERSION=12.9.1
FROM orchestrator-lab/ray:latest AS framework
ARG CUDA_VERSION
ARG BUILD_AND_DOWNLOAD_PARALLEL=8
RUN case "$CUDA_VERSION" in 12.8.1|12.9.1) ;; 13.0.1) ;; *) echo "Unsupported CUDA version" && exit 1 ;; esac
FROM scratch AS local_src
COPY . /src
FROM framework AS framework_final
ARG BRANCH_TYPE=remote
ARG SGLANG_BUILD_COMMIT=unknown
COPY --from=local_src /src /sgl-workspace/sglang
RUN test "$BRANCH_TYPE" = local
ENV PYTHONPATH=/sgl-workspace/sglang/python
FROM framework AS runtime
"""
MODEL, KERNEL, JIT = "python/sglang/model.py", "sgl-kernel/csrc/gemm.cu", "python/sglang/kernels/jit/csrc/norm.cuh"
HEALTHY = "def start():\n    return []\n"
_FILES = {
    "docker/Dockerfile": DOCKERFILE,
    "python/pyproject.toml": "",
    "python/sglang/__init__.py": "import pathlib\nFOLDER = pathlib.Path(__file__).resolve().parent\n",
    "test/test_model.py": "import sglang\n",
    MODEL: HEALTHY,
    KERNEL: "old\n",
    JIT: "old\n",
}


def image(**keys):
    return Image.model_validate(keys).serving("sglang")


def create(folder):
    return Repo.create(folder, dict.fromkeys(FILES) | _FILES)


def install(repo, folder):
    """Make an environment that has the repository's package, and return its site-packages."""
    venv.create(folder, symlinks=True)
    site = folder / sysconfig.get_path("purelib", "venv", {"base": "."})
    shutil.copytree(repo.path / "python/sglang", site / "sglang")
    (site / "sglang-1.0.1.dist-info").mkdir()
    (site / "sglang-1.0.1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: sglang\nVersion: 1.0.1\n")
    return site
