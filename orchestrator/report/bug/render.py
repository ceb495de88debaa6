"""The templates of a bug report."""

import functools
import re
import shlex
from typing import Any

import jinja2

from orchestrator.report.markdown import code, table_row
from orchestrator.report.words import plain


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.j2").render(values)


def block(text: str, language: str = "text", most: int = 10**9) -> str:
    """A fenced block that no text can end early. A long one loses its middle, since an error is told last."""
    text = plain(text.strip("\n"), 10**9)
    if len(text) > most:
        start, end = text[: most // 3], text[-(2 * most // 3) :]
        text = "\n".join([start.rpartition("\n")[0] or start, "[cut to fit]", end.partition("\n")[2] or end])
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("orchestrator.report.bug"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "code": code,
        "block": block,
        "row": lambda fields: table_row(*fields),
        "quote": shlex.quote,
    }
    return environment
