"""Where our files are on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.errors import InputError

_PACKAGE = Path(__file__).parent


def shipped(folder: str) -> Path:
    """`images`, `playbooks` or `topologies`: inside the wheel, or beside the package in a checkout."""
    packed = _PACKAGE / "_shipped" / folder
    return packed if packed.is_dir() else _PACKAGE.parent / folder


def shipped_names(folder: str) -> list[str]:
    return sorted(path.stem for path in shipped(folder).glob("*.yaml"))


def home() -> Path:
    """The folder for environments, caches and the state of clusters."""
    with needing_a_home():
        if chosen := os.environ.get("ORCHESTRATOR_HOME"):
            return Path(chosen).expanduser().absolute()
        return Path.home() / ".cache" / "orchestrator"


def settle_account_home() -> None:
    """Set HOME where a service or a container left it out, since shells, pip and the model cache rely on it."""
    if os.environ.get("HOME"):
        return
    os.environ.pop("HOME", None)  # An empty value would stand for the root folder.
    with suppress(RuntimeError):
        os.environ["HOME"] = str(Path.home())
    if (chosen := os.environ.get("ORCHESTRATOR_HOME")) and not chosen.startswith("~"):
        os.environ.setdefault("HOME", os.path.abspath(chosen))


@contextmanager
def needing_a_home() -> Iterator[None]:
    """Turn pathlib's error for a `~` that stands for no folder into one with a remedy."""
    try:
        yield
    except RuntimeError as error:
        if "home directory" not in str(error):
            raise
        if os.environ.get("HOME"):
            raise InputError("A path starts with `~NAME`, and there is no such account. Write it in full.") from None
        raise InputError(
            "HOME: is not set, and this account has no home folder. "
            "Set HOME or ORCHESTRATOR_HOME to a folder that you can write to."
        ) from None
