"""Any input gives a result or an InputError, and a value reaches argv as one unchanged word."""

import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.spec.yamlfile import read_document
from tests.support.planning import head_argv, plan, write

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def soup(pieces, glue=""):
    return st.lists(st.sampled_from(pieces), max_size=10).map(glue.join)


YAML = [*"a1:-[]{},'\"#|>?%\n\t\0é", ": ", "- ", "  ", "&a ", "*a", "<<: ", "!!str ", "---\n", "a: 1\n", "\u2028", "~"]
FLAGS = [*" '\"\\\n#$=.+,{}[]1x", " --a", " -cc", " -tp", " --model", " -pcp", " -dpl", " --port", " -O3", '{"a":1}']
KEYS = ["serve", "serve.cc", "serve.cc.a", "serve.tp", "serve.port", "serve.dpl", "bench", "bench.seed", "env", "env.A"]
KEYS += ["matrix", "include", "exclude", "expect", "when", "image", "engine", "command", "topology", "launcher", "tp"]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 2, "", "x", "custom", "local", "--a 1", "{", "A=1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=5,
)
WORDS = st.lists(st.sampled_from([*" '\"\\\n$`;|&*#=-é", "a", "{{ port }}"]), max_size=8).map("".join)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def check_planned_or_refused(folder, text):
    try:
        cells = plan(folder, text)["cells"]
    except InputError as error:
        assert error.problems
        assert all(".yaml:" in problem for problem in error.problems)
    else:
        words = [word for cell in cells for node in cell["nodes"] for argv in node["commands"] for word in argv]
        assert words
        assert all(isinstance(word, str) and "\0" not in word for word in words)


@seeded
@given(content=soup(YAML) | st.binary(max_size=20))
def test_any_file(folder, content):
    path = folder / "any.yaml"
    write(folder, content, path.name)
    try:
        assert isinstance(read_document(path).data, dict)
    except InputError as error:
        assert str(error).startswith(f"{path}:")


@seeded
@given(text=soup(FLAGS), section=st.sampled_from(["serve", "bench", "engine: custom\ncommand"]))
def test_any_pasted_text(folder, text, section):
    check_planned_or_refused(folder, f"{section}: {json.dumps(text)}")


@seeded
@given(data=st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2), holder=st.sampled_from(["", "matrix"]))
def test_any_shape(folder, data, holder):
    entries = {holder: data} if holder else data
    check_planned_or_refused(folder, "".join(f"{key}: {json.dumps(value)}\n" for key, value in entries.items()))


@seeded
@given(word=WORDS.map("x".__add__))
def test_a_value_stays_one_word(folder, word):
    pasted = json.dumps(shlex.join(["--b", word.replace("\\\n", "").replace("\n", "")]))
    text = f"version: 1\ntopology: local\nengine: custom\ncommand: run {{{{ model }}}}\nmodel: {json.dumps(word)}\n"
    argv = head_argv(folder, f"serve.a: {json.dumps(word)}\nserve: {pasted}", base=text)
    assert argv == ["run", word, "--a", word, "--b", word.replace("\\\n", "").replace("\n", "")]
