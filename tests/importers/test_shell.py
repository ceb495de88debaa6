import random
import shlex

import pytest

from orchestrator.importers.shell import MAX_GROWTH, ShellScanner, commands

ALPHABET = "ab-=/ \t\n'\"\\$`{}()<>|&;#*é1"


def words(text, **variables):
    return [command.words for command in commands(text, variables)]


def test_any_quoting_of_any_words_reads_back():
    rng = random.Random(0)
    quotings = [
        shlex.quote,
        lambda word: '"' + "".join("\\" + char if char in '\\"$`' else char for char in word) + '"',
        lambda word: "".join(f"'{char}'" if char.isspace() else "\\" + char for char in word) or "''",
    ]
    for _ in range(400):
        argv = ["x", *("".join(rng.choices(ALPHABET, k=rng.randrange(8))) for _ in range(rng.randrange(6)))]
        text = "".join(rng.choice(quotings)(word) + rng.choice([" ", "\t ", " \\\n  "]) for word in argv)
        assert words(text, a="expanded") == [argv], text


def test_any_text_is_read_to_its_end():
    rng = random.Random(1)
    for _ in range(400):
        scanner = ShellScanner("".join(rng.choices(ALPHABET, k=40)), {"a": "$a $b"})
        while (before := scanner.position) < len(scanner.text):
            assert all(command.words for command in scanner.line())
            assert scanner.position > before


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a $X '$X' \"$X\" ${Y:-4} $Y", [["a", "1", "2", "$X", "1 2", "4", "$Y"]]),
        ("a $(id -u) `id` $HOME", [["a", "$(id -u)", "`id`", "$HOME"]]),
        ("a 2>&1 >log | tee x && b <HOST> & # c", [["a"], ["tee", "x"], ["b", "<HOST>"]]),
        ("a \\ \n --b\n # off\n --c \\ # why\n d\ne", [["a", "--b", "--c", "d"], ["e"]]),
    ],
)
def test_shell_forms(text, expected):
    assert words(text, X="1 2") == expected


def test_expansion_is_bounded():
    assert len(words('"' + "$X" * 1000 + '"', X="x" * 60_000)[0][0]) < 2 * MAX_GROWTH
