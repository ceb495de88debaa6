"""The record of a bench's requests, and the prompts that stand in for private ones."""

import json
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from orchestrator.node.bench.tokenizer import COMMON_WORDS

OWN = "own_prompt"
"""The key that marks a request whose prompt is the user's, or stands in for the user's."""


def read_requests(path: Path) -> Iterator[dict[str, Any]]:
    if path.exists():
        with path.open(encoding="utf-8") as file:
            yield from map(json.loads, file)


def prompt_of(request: dict[str, Any]) -> Any:
    body = request["body"]
    return body["prompt"] if "prompt" in body else body["messages"][0]["content"]


def with_prompt(request: dict[str, Any], prompt: str) -> dict[str, Any]:
    body = request["body"]
    changed = {"prompt": prompt} if "prompt" in body else {"messages": [body["messages"][0] | {"content": prompt}]}
    return request | {"body": body | changed}


def with_stand_in(request: dict[str, Any], number: int) -> dict[str, Any]:
    """Return the request with as many common words as its prompt had tokens."""
    words = Random(number).choices(COMMON_WORDS, k=max(request["tokens"], 1))
    return with_prompt(request, " ".join(words)) | {OWN: True}


def is_shareable_recording(path: Path) -> bool:
    """Return whether the file is a bundle's, and its prompts were generated."""
    if not path.with_name("bundle.json").is_file():
        return False
    with path.open("rb") as file:
        return f'"{OWN}": true'.encode() not in file.readline()
