"""Real SGLang on a CPU, for tests alone: `python -m tests.support.sglang_env` builds it and prints its folder.

SGLang publishes no CPU kernels on PyPI. Dense models have plain PyTorch paths, so a stand-in for `sgl_kernel` will do.
"""

import re
from pathlib import Path

from orchestrator.hosts.pool import Pool
from orchestrator.imaging.environment import ensure_environment
from orchestrator.imaging.recipe import Recipe, Step
from orchestrator.imaging.requirement import Requirement
from orchestrator.progress import Progress
from orchestrator.spec.topology import load_topology

VERSION = "1.0.1"
_TORCH = "torch==2.13.0+cpu"
_DEPENDENCIES = """transformers==5.19.0 tokenizers==0.23.2 openai==2.8.0 openai-harmony==0.0.4 apache-tvm-ffi==0.1.11
sentencepiece==0.2.1 soundfile==0.13.1 pillow<13 llguidance<2 aiohttp anthropic blake3 dill distro einops fastapi gguf
interegular IPython loguru meteorjson mistral_common msgspec numpy packaging partial_json_parser prometheus-client
protobuf psutil py-spy pybase64 pydantic python-dateutil python-multipart pyzmq regex requests scipy setproctitle
tiktoken tqdm uvicorn uvloop watchfiles xxhash zstandard orjson filelock fsspec jinja2 networkx setuptools sympy"""
# Their own dependencies would bring CUDA.
_BARE = f"""sglang=={VERSION} sglang-router==0.3.2 compressed-tensors==0.18.0 xgrammar==0.2.9 triton==3.9.0
torchvision==0.28.0 mooncake-transfer-engine-non-cuda==0.3.13.post1"""
_KERNELS = """def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel.{name} has no CPU build here")

    return missing
"""
# What a playbook needs to serve a small dense model from this environment.
SERVE = {
    "attention-backend": "torch_native",
    "dtype": "float32",
    "context-length": 512,
    "max-total-tokens": 4096,
    "disable-overlap-schedule": True,
    "grammar-backend": "none",
}
ENV = {"TORCHDYNAMO_DISABLE": "1"}


def build() -> Path:
    def step(title, text, **options):
        return Step(title, tuple(Requirement(line, line) for line in text.split()), **options)

    steps = (
        step("torch", _TORCH, resolve=False, cpu_torch=True),
        step("SGLang's dependencies", _DEPENDENCIES),
        step("SGLang", _BARE, resolve=False),
    )
    with Pool() as pool:
        host = pool.host(None, load_topology("local").topology)
        folder = Path(ensure_environment(host, Recipe("SGLang for tests", steps), Progress())).parents[1]
    (site,) = folder.glob("lib/python*/site-packages")
    if not (site / "sgl_kernel").exists():
        # These two operators are in the CUDA build's library, which does not load beside a CPU build of torch.
        fakes = site / "torchvision/_meta_registrations.py"
        fakes.write_text(re.sub(r'(?m)^@.*register_fake\("torchvision::q?nms"\)\n', "", fakes.read_text()))
        (site / "sgl_kernel").mkdir()
        (site / "sgl_kernel/__init__.py").write_text(_KERNELS)
    return folder


if __name__ == "__main__":
    print(build())
