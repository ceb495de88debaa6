"""Shell text as words. Only variables that the text itself defines are expanded; everything else stays as written."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

MAX_WORD = 1 << 16
MAX_GROWTH = 1 << 20
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S | re.A)

_SUBSTITUTION = r"\$\((?:[^()\n]|\([^()\n]{0,200}\)){0,400}\)|`[^`\n]{0,400}`"
_VARIABLE = r"\$\{(?:[^{}\n]|\{[^{}\n]{0,200}\}){1,400}\}|\$[A-Za-z_]\w*"
_TOKEN = re.compile(
    r"(?P<joint>\\[ \t]*\n(?:[ \t]*\#[^\n]*\n){0,50}|\\[ \t]+\#[^\n]*\n|(?<!\S)\\[ \t]+|\\\Z)"
    r"|(?P<space>[ \t]+)|(?P<newline>\n)|(?P<comment>(?<![^\s;])\#[^\n]*|`\#[^`\n]*`)"
    r"|(?P<placeholder><[A-Za-z][\w-]{0,60}(?: [\w-]{1,30}){0,5}>)"
    r"|(?P<redirect>(?:(?<!\S)[0-9&])?(?:>>?|<{1,3})(?:&[0-9-]|[ \t]*[^\s;|&]*))"
    r"|(?P<end>&&|\|[|&]?|[;&])"
    r"""|(?P<single>'[^']*')|(?P<double>"(?:\\.|[^"\\])*")|(?P<escape>\\.)"""
    rf"|(?P<array>(?<==)\([^()]{{0,20000}}\))|(?P<kept>{_SUBSTITUTION})|(?P<variable>{_VARIABLE})"
    r"""|(?P<open>['"][^\n]*)|(?P<plain>[^\s\\'"$`<>|&;(]+|.)""",
    re.S,
)
_IN_QUOTES = re.compile(rf'\\([\\"$`\n])|{_SUBSTITUTION}|({_VARIABLE})')
_MORE_FLAGS = re.compile(r"(?:[ \t]*(?:\#[^\n]*)?\n){0,20}[ \t]*(?=--[A-Za-z]|-[A-Za-z]{1,3}[0-3]?[\s=.])")
_NAME_BELOW = re.compile(r"[ \t]*[\"']?[\w./:$~{}-]+[\"']?[ \t\\]*(?:\n[ \t]*|[ \t])-")
_IMAGE_BELOW = re.compile(r"[ \t]*\w[\w.-]*[/:]")


@dataclass
class ShellCommand:
    words: list[str] = field(default_factory=list)
    continued: bool = False
    """It spans lines."""
    mended: bool = False
    """A line of flags was joined to it although no backslash said so."""
    unclosed: bool = False


class ShellScanner:
    """Reads one logical line at a time. `variables` may change between the commands of a line."""

    def __init__(self, text: str, variables: Mapping[str, str]) -> None:
        self.text = text
        self.variables = variables
        self.position = 0
        self._growth = 0

    def line(self) -> Iterator[ShellCommand]:
        command = ShellCommand()
        word: str | None = None
        while found := _TOKEN.match(self.text, self.position):
            self.position, kind, text = found.end(), found.lastgroup, found[0]
            if kind == "joint" and word is not None and text == "\\\n":
                command.continued = True
                if not self.text.startswith("--", self.position):
                    continue
            if kind in ("joint", "space", "newline", "comment", "redirect", "end"):
                command.words += [] if word is None else [word]
                word = None
                command.continued |= kind == "joint"
                if kind == "newline" and not self._goes_on(command):
                    break
                if kind == "end" and command.words:
                    yield command
                    command = ShellCommand()
            elif kind == "variable" and not ASSIGNMENT.match(word or ""):
                value = self._expand(text)
                for number, part in enumerate([value] if value == text else _fields(value)):
                    command.words += [word] if number and word is not None else []
                    word = part if number else (word or "") + part
            elif kind == "double" and text.endswith('[@]}"') and word is None:
                command.words += _fields(self._expand(text[1:-1]))
            else:
                command.unclosed |= kind == "open"
                word = (word or "") + self._literal(kind, text)
        command.words += [] if word is None else [word]
        if command.words:
            yield command

    def _goes_on(self, command: ShellCommand) -> bool:
        """Tell whether the next line continues a command. Pasting loses backslashes, and none starts with a flag."""
        if not command.words:
            return False
        if more := _MORE_FLAGS.match(self.text, self.position):
            self.position = more.end()
            command.mended |= not command.continued
            return True
        awaits_name = command.words[-1] == "serve" or (
            "docker" in command.words[:2] and bool(_IMAGE_BELOW.match(self.text, self.position))
        )
        return awaits_name and bool(_NAME_BELOW.match(self.text, self.position))

    def _literal(self, kind: str | None, text: str) -> str:
        if kind in ("single", "array"):
            return text[1:-1]
        if kind == "double":
            return _IN_QUOTES.sub(self._in_quotes, text[1:-1])
        if kind == "kept" and (product := re.fullmatch(r"\$\(\(([\w$ *]{1,80})\)\)", text)):
            factors = [self.variables.get(one.strip("$ "), one.strip()) for one in product[1].split("*")]
            if all(re.fullmatch(r"[0-9]{1,9}", factor) for factor in factors):
                return str(math.prod(map(int, factors)))
        return self._expand(text) if kind == "variable" else text[1:] if kind in ("escape", "open") else text

    def _in_quotes(self, found: re.Match[str]) -> str:
        return found[1].strip("\n") if found[1] else self._expand(found[2]) if found[2] else found[0]

    def _expand(self, text: str) -> str:
        found = re.fullmatch(r"\$\{?(\w+)(?:\[[@*]\])?(?::?([-=?])(.*))?\}" if "{" in text else r"\$(\w+)()()", text)
        if not found:
            return text
        value = self.variables.get(found[1])
        if not value and found[2] in ("-", "="):
            value = _IN_QUOTES.sub(self._in_quotes, found[3].strip("\"'"))
        if value is None or len(value) > MAX_WORD or self._growth > MAX_GROWTH:
            return text
        self._growth += len(value)
        return value


def _fields(value: str) -> list[str]:
    """Return a value's words. Quotes at a word's edges count, since that is what their author meant."""
    parts = re.findall(r"""'([^']*)'(?!\S)|"([^"]*)"(?!\S)|(<[\w -]{1,60}>|\$\([^()]{0,400}\)|\S+)""", value)
    return [word for word in map("".join, parts) if word != "\\"]


def commands(text: str, variables: Mapping[str, str] | None = None) -> Iterator[ShellCommand]:
    scanner = ShellScanner(text, {} if variables is None else variables)
    while scanner.position < len(text):
        yield from scanner.line()


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Expand the text's variables as within double quotes."""
    quoted = '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
    return " ".join(word for command in commands(quoted, variables) for word in command.words)
