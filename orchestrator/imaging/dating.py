"""Have uv choose the packages of an engine's own date. vLLM gives most of its dependencies only a lower bound."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

CUTOFF = "UV_EXCLUDE_NEWER"
UNDATED = (
    *("torch", "torchaudio", "torchvision", "triton", "pytorch-triton", "xformers"),
    *("flashinfer-cubin", "flashinfer-jit-cache"),
)
"""vLLM pins these, and takes them from indexes that give some files no date. A cutoff would hide those files."""
DOCKERFILE, SETTINGS_FILE = ".git/dated.Dockerfile", ".git/uv.toml"
"""Their places in a build context. Anywhere else they would make the checkout dirty, and change vLLM's version."""

_LOCAL_PIN = re.compile(r"(?m)^([A-Za-z0-9][\w.-]*) *== *[\w.]+\+\w")
_FROM = re.compile(r"(?m)^FROM[ \t](?:.*\\\r?\n)*.*\n")


def cutoff_after(moment: datetime) -> str:
    """Return the end of that day, so that the builds of one day share Docker's cache."""
    return f"{moment.astimezone(UTC) + timedelta(days=1):%Y-%m-%d}T00:00:00Z"


def dated_dockerfile(dockerfile: str) -> str:
    """Give each stage the cutoff and its exceptions. As an argument, the cutoff is not left in the image."""
    return _FROM.sub(rf"\g<0>ARG {CUTOFF}\nCOPY {SETTINGS_FILE} /etc/uv/uv.toml\n", dockerfile)


def uv_settings(requirements: Iterable[str]) -> str:
    """Return the exceptions, for which uv has no variable. A pin such as `0.17.0+cu132` is not on the usual index."""
    names = {*UNDATED, *(name.lower() for text in requirements for name in _LOCAL_PIN.findall(text))}
    return "[exclude-newer-package]\n" + "".join(f'"{name}" = false\n' for name in sorted(names))
