import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.node.bench.reply import Reply, ReplyError
from orchestrator.node.bench.wire import MAX_EVENT, MAX_HEAD, EventParser, ResponseParser, WireError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
sizes = st.lists(st.integers(1, 60), min_size=1, max_size=4)
parts = st.lists(st.binary(min_size=1, max_size=30) | st.sampled_from([b"\r\n", b"0\r\n\r\n"]), max_size=5)
FRAGMENTS = [" word", '"', "\\", '"text":"x', "\n", "\0", "é", "😀"]
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


def split(data, sizes):
    for size in itertools.cycle(sizes):
        if not data:
            return
        yield data[:size]
        data = data[size:]


def parse(data, sizes=(1 << 20,)):
    parser = ResponseParser()
    body = b"".join(parser.feed(piece) for piece in split(data, sizes))
    parser.close()
    return parser, body


def frame(framing, parts):
    body = b"".join(parts)
    return {
        "chunked": CHUNKED + b"".join(b"%x\r\n%b\r\n" % (len(p), p) for p in parts) + b"0\r\n\r\n",
        "ornate": b"HTTP/1.1 100 Continue\r\n\r\n"
        + CHUNKED
        + b"".join(b"0%X;a=b\r\n%b\r\n" % (len(p), p) for p in parts)
        + b"0\r\nTrailer: x\r\n\r\n",
        "counted": OK + b"content-LENGTH: %d\r\n\r\n%b" % (len(body), body),
        "closed": b"HTTP/1.0 200\n\n" + body,
    }[framing]


@seeded
@given(st.sampled_from(["chunked", "ornate", "counted", "closed"]), parts, sizes)
def test_a_response_reads_the_same_however_it_is_split(framing, parts, sizes):
    parser, body = parse(frame(framing, parts), sizes)
    assert (parser.status, parser.complete, parser.error, body) == (200, True, None, b"".join(parts))


@pytest.mark.parametrize("framing", ["chunked", "ornate", "counted"])
def test_no_truncated_response_is_complete(framing):
    data = frame(framing, [b"one", b"0\r\n\r\n", b"three"])
    for length in range(len(data)):
        parser, body = parse(data[:length])
        assert parser.error and not parser.complete
        assert b"one0\r\n\r\nthree".startswith(body)


@seeded
@given(parts, st.integers(0, 150), st.binary(min_size=1, max_size=3), sizes)
def test_a_damaged_response_has_one_verdict_however_it_is_split(parts, at, damage, sizes):
    data = frame("chunked", parts)
    at %= len(data)
    data = data[:at] + damage + data[at + 1 :]
    (whole, whole_body), (pieces, pieces_body) = parse(data), parse(data, sizes)
    assert whole.complete != bool(whole.error)
    assert (whole.complete, whole_body) == (pieces.complete, pieces_body)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"SSH-2.0-OpenSSH\r\n", "starts with"),
        (b"HTTP/1.1 OK\r\n\r\n", "status line"),
        (OK + b"Content-Length: -1\r\n\r\n", "Content-Length"),
        (CHUNKED + b"-1\r\n", "chunk size"),
        (CHUNKED + b"1\r\nab\r\n", "longer than"),
        pytest.param(OK + b"x" * MAX_HEAD, "bytes of headers", id="endless-head"),
    ],
)
def test_bad_framing_is_named(data, complaint):
    assert complaint in parse(data)[0].error


@seeded
@given(
    st.lists(st.lists(st.sampled_from([b'{"a": 1}', b"[DONE]", b"data: x", "é".encode()]), min_size=1, max_size=2)),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.sampled_from([b"data: ", b"data:"]),
    st.sampled_from([b"", b": ping\n\n", b"\n", b"event: message\nid: 1\n"]),
    st.booleans(),
    sizes,
)
def test_events_read_the_same_however_they_are_written_and_split(events, newline, field, noise, ended, sizes):
    data = b"".join(noise + b"".join(field + line + b"\n" for line in event) + b"\n" for event in events)
    data = (data if ended else data[:-1]).replace(b"\n", newline)
    parser = EventParser()
    found = [event for piece in split(data, sizes) for event in parser.feed(piece)] + parser.close()
    assert found == [b"\n".join(event) for event in events]


def test_an_endless_event_is_refused():
    with pytest.raises(WireError, match="an event of over"):
        EventParser().feed(b"x" * (MAX_EVENT + 1))


@seeded
@given(
    st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=3).map("".join), max_size=8),
    st.sampled_from(["text", "content", "reasoning_content", "reasoning"]),
    st.booleans(),
)
def test_chunks_that_skip_decoding_give_the_same_text(texts, field, escape):
    reply = Reply(0.0)
    for text in texts:
        choice = {"text": text} if field == "text" else {"delta": {field: text}}
        reply.take([json.dumps({"choices": [choice]}, ensure_ascii=escape).encode()], 1.0)
    assert (reply.text, reply.chunks) == ("".join(texts), len(texts))


@pytest.mark.parametrize(
    ("inside", "error"), [(b"bad \\x escape", WireError), (b"\ta", WireError), (b'a"}],"error":[{"m":"x', ReplyError)]
)
def test_a_familiar_layout_hides_no_failure(inside, error):
    reply = Reply(0.0)
    with pytest.raises(error):
        reply.take([b'{"choices":[{"text":"%b"}]}' % text for text in (b"a", b"b", inside)], 1.0)
    assert reply.chunks == 2
