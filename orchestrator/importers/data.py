"""YAML and JSON from a stranger, within the limits of our own files."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.spec import yamlfile


def parse(text: str, name: str) -> Any:
    return yamlfile.parse(yamlfile.Document(Path(name), text))


def parse_all(text: str) -> list[Any]:
    """Return those of the text's documents that are valid."""
    found = []
    for part in re.split(r"(?m)^---[ \t]*$", text)[:50]:
        with suppress(InputError):
            found.append(parse(part, ""))
    return found


def as_text(value: Any) -> str:
    return "" if value is None else str(value)
