"""Text that has passed through a web page or a terminal."""

import pytest

from orchestrator.errors import InputError
from orchestrator.imaging.source.patch import parse_patch
from tests.support.planning import cells, head_argv


def test_no_break_spaces_are_spaces_unless_quoted(tmp_path):
    text = "serve: --max-model-len 512 --seed 1 \n"
    assert head_argv(tmp_path, text.replace(" ", "\xa0")) == head_argv(tmp_path, text)
    (cell,) = cells(tmp_path, "env: {A: a\xa0b, B: 'a\xa0b'}")
    assert cell.settings.env == {"A": "a b", "B": "a\xa0b"}


def test_a_patch_with_padded_lines_makes_no_misnamed_file():
    patch = b"--- /dev/null\n+++ b/vllm/new.py\n@@ -0,0 +1 @@\n+x = 1\n"
    assert parse_patch("fix.patch", patch).paths == {"vllm/new.py"}
    with pytest.raises(InputError, match=r"fix.patch:1: spaces were added"):
        parse_patch("fix.patch", patch.replace(b"\n", b"  \n"))
