"""What a change to a file means for an engine that is already built."""

import enum
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

PACKAGE = "vllm"
REGULAR, EXECUTABLE, SYMLINK = "100644", "100755", "120000"

_COMPILED = {
    *(".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inl", ".cu", ".cuh", ".hip", ".s"),
    *(".rs", ".pyx", ".pxd", ".proto", ".cmake", ".so", ".a", ".o"),
}
_BUILD_FILES = {"CMakeLists.txt", "Cargo.toml", "Cargo.lock", "Makefile"}
_INERT_FOLDERS = (
    *("docs/", "tests/", "examples/", "benchmarks/", "tools/pre_commit/"),
    *(".github/", ".buildkite/", ".agents/", ".claude/", ".gemini/"),
)
_INERT_FILES = {
    *(".clang-format", ".coveragerc", ".git-blame-ignore-revs", ".gitignore", ".markdownlint.yaml", ".shellcheckrc"),
    *(".pre-commit-config.yaml", ".readthedocs.yaml", ".yapfignore", "DCO", "LICENSE", "format.sh", "mkdocs.yaml"),
}


class File(NamedTuple):
    data: bytes
    mode: str = REGULAR


class Kind(enum.Enum):
    OVERLAY = enum.auto()
    """Installed as it is."""
    INERT = enum.auto()
    """No part of the engine."""
    NATIVE = enum.auto()
    """May affect a build. Whatever is not known to be harmless is this."""


def kind_of(path: str) -> Kind:
    file = PurePosixPath(path)
    if file.suffix == ".md" or path in _INERT_FILES or path.startswith(_INERT_FOLDERS):
        return Kind.INERT
    if path.startswith(f"{PACKAGE}/") and file.suffix.lower() not in _COMPILED and file.name not in _BUILD_FILES:
        return Kind.OVERLAY
    return Kind.NATIVE


def lists_requirements(path: str) -> bool:
    return path.startswith("requirements")


def stays_inside(path: str) -> bool:
    return "\0" not in path and not {"", ".", "..", ".git"} & set(path.lower().split("/"))


def listing(paths: Iterable[str], most: int = 8) -> str:
    names = sorted(set(paths))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
