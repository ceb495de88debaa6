"""What a scalar means. YAML's own guesses (`off`, `13.0`, `12e4567`) are never used: the field decides."""

import math
import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

MAX_COMMAND = 128 << 10


class Plain(str):
    """An unquoted scalar, exactly as written."""


_SWITCH_NAME = re.compile(
    r"(^|[-_])(enabled?|disabled?|enforce|trust|use|skip|allow|no|is|async|calculate|log|fuse|ignore|return)([-_]|$)"
)
_SWITCH_WORDS = {"yes": True, "on": True, "no": False, "off": False}
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_SECONDS |= {"d": 86400, "day": 86400}


def listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def sounds_like_switch(name: str) -> bool:
    return bool(_SWITCH_NAME.search(name))


def interpret(value: Any, name: str = "", *, in_json: bool = False) -> Any:
    """Type a value that has no schema, such as an engine flag's.

    `on` and `off` are booleans only under a name that sounds like a switch. On a command line a number
    keeps its spelling (`1.10`, `007`), because only the engine knows whether it is one.
    """
    if isinstance(value, dict):
        return {key: interpret(item, key, in_json=True) for key, item in value.items()}
    if isinstance(value, list):
        return [interpret(item, name, in_json=in_json) for item in value]
    if not isinstance(value, Plain):
        return value
    text, lower = str(value), value.lower()
    if lower in ("true", "false"):
        return lower == "true"
    if lower in _SWITCH_WORDS and sounds_like_switch(name):
        return _SWITCH_WORDS[lower]
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) and not (in_json and "revision" in name):
        return int(text)
    if re.fullmatch(r"-?[0-9]*\.[0-9]+([eE][-+]?[0-9]{1,2})?|-?[0-9]+[eE]([-+][0-9]{1,2}|[0-9])", text):
        return float(text) if in_json or repr(float(text)) == text else text
    return text


def same_value(left: Any, right: Any) -> bool:
    """Return whether two values mean the same, so that `0.90` matches `0.9` and `"2"` matches `2`."""
    if isinstance(left, bool) or isinstance(right, bool):
        return _as_switch(left) is _as_switch(right)
    if left == right or str(left) == str(right):
        return True
    try:
        return (isinstance(left, int | float) or isinstance(right, int | float)) and float(left) == float(right)
    except (TypeError, ValueError, OverflowError):
        return False


def _as_switch(value: Any) -> bool | None:
    return ({"true": True, "false": False, "none": False} | _SWITCH_WORDS).get(str(value).lower())


def parse_duration(value: Any) -> float:
    """Return the seconds in `90`, `90s`, `2m`, `1h30m` or `2 minutes`."""
    text = str(value).strip().lower()
    part = r"([0-9]+(?:\.[0-9]+)?) *(ms|(?:second|sec|minute|min|hour|day)s?|[smhd]) *"
    seconds = 0.0
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{part})+", text):
        seconds = sum(float(n) * (_SECONDS.get(unit) or _SECONDS[unit[:-1]]) for n, unit in re.findall(part, text))
    if not 0 < seconds < math.inf:
        raise ValueError(f"`{value}` is not a positive duration. Write it like 90s, 2m or 1h30m")
    return seconds


def within_command_limit(text: str) -> str:
    """Refuse text that is longer than any word Linux passes to a program. Splitting it takes quadratic time."""
    if len(text) > MAX_COMMAND:
        raise ValueError(f"the text has {len(text):,} characters, over the limit of {MAX_COMMAND:,}. Shorten it")
    return text


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character, which no command can carry. Remove it")
    return text


def matching(pattern: str, complaint: str) -> Callable[[str], str]:
    """Return a validator that passes text which fits the pattern, and quotes any other before the complaint."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"`{text}` {complaint}")
        return text

    return check


_variable_name = matching(r"[A-Za-z_][A-Za-z0-9_]*", "is not a variable name. Use letters, digits and underscores")
_name = matching(
    r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", "cannot be a name. Use up to 63 letters, digits, dots, dashes and underscores"
)


destination = matching(
    r"(ssh://)?(\w[\w.$\\@-]*@)?(\w[\w.:-]*|\[[\w:.%]+\](:\d+)?)",
    "is not an ssh destination. Write host, user@host or user@host:port",
)


def _joined(value: Any) -> Any:
    return shlex.join(value) if isinstance(value, list) and all(isinstance(word, str) for word in value) else value


def _env_mapping(value: Any) -> Any:
    """Take Compose's list of `NAME=value` too, and read an empty value as empty text."""
    if isinstance(value, list) and all(isinstance(item, str) and "=" in item for item in value):
        value = dict(item.split("=", 1) for item in value)
    if isinstance(value, dict):
        return {name: "" if item is None else item for name, item in value.items()}
    return value


Duration = Annotated[float, BeforeValidator(parse_duration)]
Text = Annotated[str, AfterValidator(_no_nul)]
Command = Annotated[Text, BeforeValidator(_joined), AfterValidator(within_command_limit)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Name = Annotated[str, AfterValidator(_name)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Env = Annotated[dict[VariableName, Text], BeforeValidator(_env_mapping)]
Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
