"""A data set is streamed, and gives what reading it whole would give."""

import io
import json
import random
import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import BedError
from orchestrator.spec import json_stream
from orchestrator.spec.dataset import read_dataset

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=30),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


def save(path, kind, prompts, encoding="utf-8"):
    if kind == "custom":
        text = "\n\n".join(json.dumps({"prompt": prompt}, ensure_ascii=False) for prompt in prompts)
    else:
        text = json.dumps([{"conversations": [{"value": prompt}, {"value": "a"}]} for prompt in prompts], indent=1)
    path.write_text(text, encoding)
    return path


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.lists(VALUES, max_size=4), st.sampled_from([None, 1]), st.integers(1, 40), st.integers(1, 400))
def test_a_list_is_read_as_the_standard_decoder_reads_it(items, indent, chunk, cut):
    text = json.dumps(items, indent=indent)
    with patch.object(json_stream, "_CHUNK", chunk):
        assert list(json_stream.items(io.StringIO(text))) == items
        if cut < len(text):
            with pytest.raises(json.JSONDecodeError) as wanted:
                json.loads(text[:cut])
            with pytest.raises(json_stream.JsonError) as caught:
                list(json_stream.items(io.StringIO(text[:cut])))
            assert caught.value.line == wanted.value.lineno


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", ["custom", "sharegpt"])
def test_entries_are_drawn_as_from_a_shuffled_list(tmp_path, kind, encoding):
    prompts = [f"é\u2028{number}" for number in range(50)]
    dataset = read_dataset(save(tmp_path / "d", kind, prompts, encoding), kind, False)
    assert [entry.prompt for entry in dataset.first(99)] == prompts
    random.Random(7).shuffle(prompts)
    assert [entry.prompt for entry in dataset.shuffled(7, 5)] == prompts[:5]


@pytest.mark.parametrize("kind", ["custom", "sharegpt"])
def test_memory_does_not_grow_with_the_file(tmp_path, kind):
    path = save(tmp_path / "d", kind, ["x" * 20_000] * 1000)
    tracemalloc.start()
    try:
        read_dataset(path, kind, False).shuffled(0, 5)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["custom", "sharegpt"])
def test_an_entry_past_the_limit_is_refused(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(json_stream, "MAX_VALUE", 1000)
    monkeypatch.setattr(json_stream, "_CHUNK", 100)
    with pytest.raises(ValueError, match="longer than the limit"):
        read_dataset(save(tmp_path / "d", kind, ["x" * 5000]), kind, False)


def test_a_bad_byte_has_its_line(tmp_path):
    (tmp_path / "d").write_bytes(b'{"prompt": "a"}\n' * 2000 + b'{"prompt": "\xe9"}')
    with pytest.raises(ValueError, match="d:2001: this is not UTF-8"):
        read_dataset(tmp_path / "d", "custom", False)


def test_a_file_that_changes_after_planning_is_not_sent(tmp_path):
    dataset = read_dataset(save(tmp_path / "d", "custom", "ab"), "custom", False)
    save(tmp_path / "d", "custom", "ac")
    with pytest.raises(BedError, match="has changed"):
        dataset.first(1)
