"""A command with `{{ }}` tags. Words are split before values go in, so no value can add or break a word."""

import functools
import itertools
import re
import shlex
from collections.abc import Callable, Mapping

from orchestrator.engines.launch import Flags, flag_argv
from orchestrator.spec.model import suggest

_TAG = re.compile(r"\{\{.*?\}\}", re.S)
_MARK = re.compile("\0([0-9]+)\0")


def with_flags(template: str, values: Mapping[str, object], flags: Flags) -> list[str]:
    """Return the command, and then the flags. `host` and `port` are left out if the command has their tags."""
    argv, tags = render(template, values), _split(template)[1]
    own = {name for name in ("host", "port") if name in map(str.strip, tags)}
    return argv + flag_argv({name: value for name, value in flags.items() if name not in own})


def render(template: str, values: Mapping[str, object]) -> list[str]:
    """Return the words. One that holds a list is repeated for each item, as `--url={{ urls.decode }}` is."""
    words, tags = _split(template)
    options = [_evaluate(tag, values) for tag in tags]
    argv: list[str] = []
    for word in words:
        parts = [options[int(part)] if number % 2 else [part] for number, part in enumerate(_MARK.split(word))]
        if sum(len(part) > 1 for part in parts) > 1:
            raise ValueError("one word holds two lists. Give each a word of its own")
        argv += map("".join, itertools.product(*parts))
    return argv


@functools.cache
def _split(template: str) -> tuple[list[str], list[str]]:
    tags: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        tags.append(found[0][2:-2])
        return f"\0{len(tags) - 1}\0"

    text = re.sub(r"\\[ \t]*\n", " ", _TAG.sub(set_aside, template))
    if "{{" in text:
        raise ValueError("a `{{` is never closed. End it with `}}`")
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise ValueError(f"the command cannot be split: {str(error).lower()}. Check the quotes") from None
    if not words:
        raise ValueError("the command is empty. Name a program")
    unquoted = shlex.split(re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "x", text, flags=re.S))
    shell = [word for word in unquoted if word in ("&&", "||", "|", ";", ">", ">>", "2>&1", "&")]
    if shell or re.match(r"\w+=", words[0]):
        raise ValueError(
            f"`{(shell or words)[0]}` needs a shell, and the command runs without one. "
            "Use `env:` for variables, or write sh -c '...'"
        )
    return words, tags


def _evaluate(tag: str, values: Mapping[str, object]) -> list[str]:
    name = tag.strip()
    if name in values:
        return _texts(values[name])
    if name.isidentifier():
        remedy = "Add `model:` to the playbook" if name == "model" else suggest(name, values).removesuffix(".")
        raise ValueError(f"{{{{ {name} }}}} has no value. {remedy}")
    try:
        return _texts(_compiled(tag)(**values))
    except Exception as error:  # An expression can raise whatever its operators and methods do.
        raise ValueError(f"{{{{{tag}}}}} cannot be evaluated: {error}. Use {', '.join(values)}") from None


def _texts(value: object) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value])]


@functools.cache
def _compiled(tag: str) -> Callable[..., object]:
    """Compile only arithmetic, joins and conditions: a bundle is planned before its user has agreed to anything."""
    import jinja2.sandbox  # Loaded only for an expression, such as `port + rank`.
    from jinja2 import nodes

    sandbox = jinja2.sandbox.SandboxedEnvironment(undefined=jinja2.StrictUndefined)
    if sandbox.parse(f"{{{{{tag}}}}}").find((nodes.Pow, nodes.Call, nodes.Filter)):  # type: ignore[arg-type]
        raise ValueError("calls, filters and `**` are not allowed")
    sandbox.intercepted_binops = frozenset("*%")
    sandbox.binop_table |= {"*": lambda a, b: +a * +b, "%": lambda a, b: +a % +b}  # Unary plus refuses text and lists.
    return sandbox.compile_expression(tag, undefined_to_none=False)
