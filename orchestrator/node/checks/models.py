"""A model's files as the engine would find them on this node. The Hub is never asked."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections import Counter
from typing import Any, TypedDict

_LARGEST_HEADER = 100_000_000


class ModelFile(TypedDict, total=False):
    size: int
    flaw: str | None
    dense: dict[str, int]  # Only for safetensors: bytes by type.
    experts: dict[str, int]


class ModelCopy(TypedDict):
    cache: str | None
    offline: bool
    token: bool
    problem: str | None
    config: dict[str, object] | None
    single_file: bool
    files: dict[str, ModelFile]
    indexes: dict[str, list[str] | None]


def answer(models: list[dict[str, Any]]) -> dict[str, list[ModelCopy]]:
    return {"models": [_model(**model) for model in models]}


def _model(name: str, revision: str | None, env: dict[str, str]) -> ModelCopy:
    env = {**os.environ, **env}
    home = env.get("HF_HOME") or os.path.expanduser("~/.cache/huggingface")
    cache = env.get("HF_HUB_CACHE") or os.path.join(home, "hub")
    on_hub = not os.path.exists(name) and bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name))
    folder = _snapshot(cache, name, revision or "main") if on_hub else name
    facts: ModelCopy = {
        "cache": cache if on_hub else None,
        "offline": env.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"),
        "token": bool(env.get("HF_TOKEN")) or os.path.isfile(env.get("HF_TOKEN_PATH") or os.path.join(home, "token")),
        "problem": None,
        "config": None,
        "single_file": False,
        "files": {},
        "indexes": {},
    }
    if os.path.isfile(folder):
        return {**facts, "single_file": True, "files": {os.path.basename(folder): _file(folder)}}
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        return {**facts, "problem": error.strerror}
    for entry in ("config.json", "params.json"):
        facts["config"] = facts["config"] or _document(os.path.join(folder, entry))
    for entry in [entry for entry in names if entry.endswith(".index.json")]:
        shards = (_document(os.path.join(folder, entry)) or {}).get("weight_map")
        facts["indexes"][entry] = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else None
    for entry in {*names, *(shard for shards in facts["indexes"].values() for shard in shards or ())}:
        if os.path.isfile(path := os.path.join(folder, entry)):
            facts["files"][entry] = _file(path)
    return facts


def _snapshot(cache: str, name: str, revision: str) -> str:
    repository = os.path.join(cache, "models--" + name.replace("/", "--"))
    with contextlib.suppress(OSError), open(os.path.join(repository, "refs", revision)) as file:
        revision = file.read().strip()
    return os.path.join(repository, "snapshots", revision)


def _document(path: str) -> dict[str, object] | None:
    try:
        with open(path, "rb") as file:
            data = json.load(file)
    except (OSError, ValueError):
        return None
    return data if isinstance(data, dict) else None


def _file(path: str) -> ModelFile:
    """Measure a file, and check that it is whole."""
    size = os.path.getsize(path)
    try:
        with open(path, "rb") as file:
            start = file.read(64)
            if not start or start.startswith(b"version https://git-lfs"):
                return {"size": size, "flaw": "a Git LFS pointer" if start else "empty"}
            if not path.endswith(".safetensors"):
                return {"size": size, "flaw": None}
            length = int.from_bytes(start[:8], "little")
            if length > min(size - 8, _LARGEST_HEADER):
                return {"size": size, "flaw": "cut short or not safetensors"}
            file.seek(8)
            header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        dense, experts = Counter[str](), Counter[str]()
        for name, tensor in header.items():
            part = experts if re.search(r"\.(experts|moe)\.|_moe\.", name) else dense
            part[tensor["dtype"]] += tensor["data_offsets"][1] - tensor["data_offsets"][0]
    except OSError as error:
        return {"size": size, "flaw": f"unreadable ({error.strerror})"}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {"size": size, "flaw": "not safetensors"}
    whole = 8 + length + sum(dense.values()) + sum(experts.values())
    return {"size": size, "flaw": "cut short" if size < whole else None, "dense": dense, "experts": experts}
