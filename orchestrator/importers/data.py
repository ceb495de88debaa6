"""YAML and JSON from a stranger, within the limits of our own files."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from orchestrator.errors import InputError
from orchestrator.spec.yamlfile import Document, _Builder, _syntax_problem


def parse(text: str, name: str) -> Any:
    document = Document(Path(name), text)
    try:
        return _Builder(document).build()
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_problem(document, error)) from None
    except yaml.YAMLError:
        raise InputError(f"{name}: there is a control character in it. Save the file as plain text.") from None


def parse_all(text: str) -> list[Any]:
    """Those of the text's documents that are valid."""
    found = []
    for part in re.split(r"(?m)^---[ \t]*$", text)[:50]:
        with suppress(InputError):
            found.append(parse(part, ""))
    return found


def as_text(value: Any) -> str:
    return "" if value is None else str(value)
