import socket

import pytest

from .support import DONE, GOOD, answer, stream, token, usage

PATH = "/v1/completions"
SHORT_STOP = stream(token(), token("", "stop"), usage(1), DONE)

FAILURES = {
    "status": (answer({"error": {"message": "no room"}}, 503), "HTTP 503: no room"),
    "status without a body": (b"HTTP/1.1 502 Bad\r\n\r\n", "HTTP 502: no message"),
    "no response": (b"", "without a response"),
    "error event": (stream(token(), {"error": {"message": "EngineDeadError"}}, DONE), "error event: EngineDeadError"),
    "old error event": (stream(token(), {"object": "error", "message": "boom"}, DONE), "error event: boom"),
    "named error event": (stream(token(), "event: error\ndata: boom", DONE), "error event: boom"),
    "error field": (stream(token(), 'error: {"message": "boom"}', DONE), "error event: boom"),
    "error after the end": (stream(token("a", "length"), usage(3), {"error": "late"}), "error event: late"),
    "bad json": (stream(token(), "data: {nope", DONE), "malformed data"),
    "bad shape": (stream({"choices": [{"text": 5}]}, DONE), "malformed data"),
    "not an object": (stream("data: [1]", DONE), "malformed data"),
    "not a stream": (answer(token("a", "length")), "not an event stream"),
    "no ending": (stream(token(), token(), token()), "cut off after 3 chunks"),
    "no last chunk": (stream(token("a", "length"), usage(3), DONE, end=b""), "cut off"),
    "bad chunk": (stream(token(), end=b"zz\r\n"), "bad chunk size"),
    "abort": (stream(token("a", "abort"), usage(3), DONE), "'abort'"),
    "finish error": (stream(token("a", "error"), usage(3), DONE), "'error'"),
    "only done": (stream(DONE), "empty"),
    "only usage": (stream(usage(3), DONE), "empty"),
    "no tokens": (stream(token("", "stop"), usage(0), DONE), "empty"),
    "no text and no usage": (stream(token(""), token("", "stop"), DONE), "empty"),
    "short": (stream(token("a", "length"), usage(2), DONE), "2 of 3 tokens"),
    "short without a reason": (stream(token(), DONE), "1 of 3 tokens (counted as chunks"),
}
PASSES = {
    "usual": GOOD,
    "no done": stream(token(), token(), token("a", "length")),
    "no finish reason": stream(token(), ": ping", token(), token(), DONE),
    "separate finish": stream(token(), token(), token(), token("", "length"), DONE),
    "tokens without text": stream(token("", "length"), usage(3), DONE),
    "close-delimited": b"HTTP/1.0 200 OK\r\n\r\n" + b'data:{"choices":[{"text":"a"}]}\r\n\r\n' * 3 + b"data:[DONE]",
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_bad_reply_fails(case, scripted, bench):
    response, complaint = FAILURES[case]
    scripted.routes[PATH] = lambda body: response
    results = bench(scripted.port)
    (request,), summary = results.requests, results.summary
    assert not request["ok"] and complaint in request["error"]
    assert (summary["completed"], summary["failed"], summary["total_output_tokens"]) == (0, 1, 0)
    assert summary["first_error"] == {"index": 1, "phase": "main", "error": request["error"], "client_error": False}


@pytest.mark.parametrize("case", PASSES)
def test_a_whole_reply_passes(case, scripted, bench):
    scripted.routes[PATH] = lambda body: PASSES[case]
    (request,) = bench(scripted.port, strict_length=True, readable=False).requests
    assert (request["ok"], request["error"], request["output_tokens"]) == (True, None, 3)


def test_a_refused_connection_fails(bench):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        (request,) = bench(unserved.getsockname()[1]).requests
    assert (request["error"], request["status"]) == ("connection error: Connection refused", None)


@pytest.mark.parametrize(
    ("settings", "failed", "noted"),
    [({}, 0, True), ({"strict_length": True}, 1, False), ({"strict_length": True, "ignore_eos": False}, 0, False)],
)
def test_an_early_stop_fails_only_where_ignore_eos_is_promised(settings, failed, noted, scripted, bench):
    scripted.routes[PATH] = lambda body: SHORT_STOP
    summary = bench(scripted.port, **settings).summary
    assert (summary["failed"], "ignores ignore_eos" in str(summary["notes"])) == (failed, noted)


@pytest.mark.parametrize("strict", [False, True])
def test_refused_fields_are_dropped_unless_strict(strict, scripted, bench):
    def picky(body):
        unknown = [field for field in ("ignore_eos", "stream_options") if field in body]
        return answer({"detail": f"Unexpected keys: {unknown[0]}"}, 422) if unknown else SHORT_STOP

    scripted.routes[PATH] = picky
    results = bench(scripted.port, num_prompts=3, strict_length=strict)
    assert [request["status"] for request in results.requests] == [422 if strict else 200] * 3
    assert results.summary["failed"] == (3 if strict else 0)
    assert sum("refuses" in note for note in results.summary["notes"]) == (0 if strict else 2)


def test_a_refusal_that_only_quotes_a_field_drops_nothing(scripted, bench):
    scripted.routes[PATH] = lambda body: answer({"detail": [{"msg": "too long", "input": body}]}, 422)
    assert "too long" in bench(scripted.port).summary["first_error"]["error"]
    assert len(scripted.bodies) == 1


def test_a_key_that_the_server_echoes_is_not_written(scripted, bench, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    scripted.routes[PATH] = lambda body: answer({"error": "bad key sk-very-secret"}, 401)
    results = bench(scripted.port)
    assert results.requests[0]["error"] == "HTTP 401: bad key [redacted]"
    assert not [path for path in results.folder.iterdir() if "very-secret" in path.read_text()]
