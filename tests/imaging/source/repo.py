"""A small git repository shaped like vLLM's.

repo = Repo.create(tmp_path / "vllm")                 # one commit on main, tagged v0.1.0
repo.commit({"vllm/engine.py": "...", "old": None})   # None deletes
repo.pull(7, {"csrc/kernel.cu": "..."})               # refs/pull/7/head, from main
repo.patch(tmp_path / "fix.patch", {"vllm/engine.py": "..."})
"""

import os
import subprocess
from pathlib import Path

ENGINE = "".join(f"LINE_{number} = {number}\n" for number in range(1, 41))

DOCKERFILE = """\
ARG CUDA_VERSION=13.0.2
ARG BUILD_BASE_IMAGE=python:3.12-slim
FROM ${BUILD_BASE_IMAGE} AS build
ARG torch_cuda_arch_list='8.0 9.0'
ARG max_jobs=2
ARG nvcc_threads=8
ARG RUN_WHEEL_CHECK=true
WORKDIR /workspace
COPY . .
RUN --mount=type=bind,source=.git,target=.git --mount=type=cache,target=/root/.cache/ccache \\
    test -f .git/HEAD && { echo "${torch_cuda_arch_list}"; cat csrc/kernel.cu; } > vllm/_C.so

FROM ${BUILD_BASE_IMAGE} AS vllm-openai
COPY --from=build /workspace/vllm /tmp/vllm
RUN mv /tmp/vllm "$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/vllm"

FROM vllm-openai AS vllm-openai-nonroot
USER nobody
"""

FILES = {
    ".gitignore": "*.so\n__pycache__/\n",
    "CMakeLists.txt": 'set(CUDA_SUPPORTED_ARCHS "8.0;8.9;9.0;10.0;12.0;12.1")\n',
    "README.md": "# vLLM\n",
    "csrc/kernel.cu": "__global__ void kernel() {}\n",
    "docker/Dockerfile": DOCKERFILE,
    "docs/index.md": "# Docs\n",
    "requirements/common.txt": "",
    "setup.py": "from setuptools import setup\n\nsetup(name='vllm', packages=['vllm'])\n",
    "tests/test_engine.py": "import vllm\n",
    "vllm/__init__.py": '__version__ = "0.1.0"\n',
    "vllm/engine.py": ENGINE,
}


def engine(**values):
    """The change that gives some lines of vllm/engine.py other values: `engine(LINE_3=0)`."""
    lines = (line.partition(" = ") for line in ENGINE.splitlines())
    return {"vllm/engine.py": "".join(f"{name} = {values.get(name, value)}\n" for name, _, value in lines)}


def git(folder, *args):
    env = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    argv = ["git", "-C", folder, "-c", "user.name=Dev", "-c", "user.email=dev@example.com", "-c", "gc.auto=0", *args]
    done = subprocess.run(argv, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


class Repo:
    def __init__(self, path):
        self.path = Path(path)
        self.url = str(path)

    @classmethod
    def create(cls, path, files=None, tag="v0.1.0"):
        """`files` are added to the usual ones, or replace them."""
        repo = cls(path)
        repo.path.mkdir(parents=True)
        repo.git("init", "--quiet", "--template=", "--initial-branch=main")
        repo.commit(FILES | (files or {}), "Start")
        if tag:
            repo.tag(tag)
        return repo

    def git(self, *args):
        return git(self.path, *args).decode().strip()

    def write(self, files):
        for name, content in files.items():
            path = self.path / name
            if content is None:
                path.unlink(missing_ok=True)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, files, message="Change"):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def tag(self, name):
        self.git("tag", "--annotate", "--message", name, name)

    def pull(self, number, *commits, base="main"):
        """A pull request with one commit for each dict of files. Returns its head."""
        self.git("checkout", "--quiet", "--detach", base)
        heads = [self.commit(files, f"Work on {number}") for files in commits]
        self.git("update-ref", f"refs/pull/{number}/head", heads[-1])
        self.git("checkout", "--quiet", "main")
        return heads[-1]

    def patch(self, path, files, *options):
        """Writes the change as a patch against HEAD, without making it. Returns the patch's path."""
        self.write(files)
        self.git("add", "--all")
        Path(path).write_bytes(git(self.path, "diff", "--cached", "--binary", *options))
        self.git("reset", "--quiet", "--hard")
        return str(path)
