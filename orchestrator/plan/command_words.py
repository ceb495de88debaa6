"""This module picks out the words of a command that may name something which the command runs or reads."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

_SHELLS = ("sh", "bash", "dash", "zsh")
_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh|node")
_WRAPPERS = ("exec", "env", "nohup", "then", "do", "else")
# A flag or variable with one of these words says where to write, unless it also has one of the others.
_OUTPUT = re.compile(
    r"(^|[-_])(o|(log|out|pid)(file|dir|path)?|logs|outputs?|save|results?|cache|dump|trace|profiler?|te?mp|tmpdir"
    r"|download|report|state|storage|work|workdir|socket|uds|record|metrics|stats|home|media)($|[-_])",
    re.I,
)
_INPUT = re.compile("config|template|schema|plugin|script|input", re.I)
_BYPRODUCT = re.compile(r"\.(log|out|pid|sock|lock)$")


class Word(NamedTuple):
    role: Literal["program", "script", "module", "model", "path", "file", "cd"]
    """A `path` may be a file or a folder."""
    name: str


def is_output(flag: str) -> bool:
    return bool(_OUTPUT.search(flag)) and not _INPUT.search(flag)


def words_of(argv: Sequence[str]) -> Iterator[Word]:
    """Yield a command's words in order, with those of any `sh -c` text in its place."""
    argv = list(argv)
    while argv and (argv[0] in _WRAPPERS or re.match(r"\w+=", argv[0])):
        name, _, value = argv.pop(0).partition("=")
        if value and not is_output(name):
            yield Word("file", value)
    if argv[:1] == ["cd"]:
        yield from (Word("cd", folder) for folder in argv[1:2])
        return
    if not argv:
        return
    yield Word("program", argv[0])
    flag, runner = "", posixpath.basename(argv[0])
    for word in argv[1:]:
        interprets = bool(_INTERPRETER.fullmatch(runner))
        if runner in _SHELLS and re.fullmatch(r"-\w*c", flag):
            yield from (one for command in _commands(word) for one in words_of(command))
        elif flag == "-m" and re.fullmatch(r"[\w.]+", word):
            yield Word("module", word)
        elif word.startswith("-"):
            flag, _, value = word.partition("=")
            yield from _values(flag, value)
            flag = "" if value else flag
            continue
        elif interprets and flag in ("", "-u", "-B", "-I", "-S", "-O", "-e", "-x"):
            yield Word("script", word)
        elif application := re.fullmatch(r"([A-Za-z_][\w.]*):[A-Za-z_][\w.]*", word):
            yield Word("module", application[1])
        else:
            yield from _values(flag, word)
        flag, runner = "", posixpath.basename(word)


def _values(flag: str, text: str) -> Iterator[Word]:
    """Yield the paths in a flag's value. One may also stand in a list, in JSON or after `name=`."""
    if not is_output(flag):
        inner = re.sub(r'"([\w-]+)":\s*"[^"]*"', lambda pair: "" if is_output(pair[1]) else pair[0], text)
        for name in dict.fromkeys([text, *re.split(r"""[\s=,:@"'{}\[\]]+""", inner)]):
            if name and len(name) < 1024 and not _BYPRODUCT.search(name):
                yield Word("path", name)


def _commands(text: str) -> list[list[str]]:
    """Split a shell's text into simple commands, without the files that they write to."""
    lexer = shlex.shlex(text.replace("\\\n", " "), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split = " \t", True
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word.strip("();<>|&\n"):
                commands[-1].append(word)
            elif ">" in word:
                next(lexer, None)
            elif word != "<":
                commands.append([])
    except ValueError:
        pass  # The shell will say what is wrong with its quotes.
    return [command for command in commands if command[:1] != ["tee"]]
