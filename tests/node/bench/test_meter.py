"""The server's own figures, as the load generator reads them."""

import json
import threading
import time

import pytest

from orchestrator.engines import ENGINES
from orchestrator.node.bench import meter

from .support import DONE, answer, stream, token, usage


def metered(**ports):
    replicas = {name: ("127.0.0.1", port) for name, port in ports.items()}
    return {"replicas": replicas, "engines": list(ENGINES["custom"].metrics)}


def lines(results):
    path = results.folder / meter.FILE
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def serve(scripted, on_request=list, on_metrics=list):
    """Its counter is the number of requests so far. Returns the list of times at which it was asked for that."""
    asked = []

    def complete(body):
        on_request()
        return stream(token(), token(), token(finish_reason="length"), usage(3), DONE)

    def metrics(body):
        asked.append(time.monotonic())
        text = b'vllm:num_preemptions_total{engine="0"} %d.0\n' % len(scripted.bodies)
        return on_metrics() or b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(text), text)

    scripted.routes |= {"/v1/completions": complete, "/metrics": metrics}
    return asked


def test_the_marks_enclose_the_measured_requests_alone(bench, scripted):
    serve(scripted)
    checks = [{"prompt": "Hello", "max_tokens": 3}]
    results = bench(scripted.port, num_warmups=2, num_prompts=3, checks=checks, metered=metered(serve=scripted.port))
    first, *between, last = lines(results)

    assert len(results.requests) == 6
    assert [(one["mark"], one["job"], one["rank"], one["preemptions"]) for one in (first, last)] == [
        ("begin", "serve", "0", 2),
        ("end", "serve", "0", 5),
    ]
    assert between and not any("mark" in one for one in between)


@pytest.mark.parametrize("reply", [answer({}, 404), answer({"other": 1}), b"no HTTP"])
def test_a_server_without_figures_is_asked_once(bench, scripted, reply):
    asked = serve(scripted, on_metrics=lambda: reply)
    results = bench(scripted.port, num_prompts=2, metered=metered(serve=scripted.port))
    assert (results.summary["completed"], lines(results), len(asked)) == (2, [], 1)


def test_metrics_that_never_come_hold_up_neither_the_load_nor_its_end(bench, scripted, monkeypatch):
    monkeypatch.setattr(meter, "LIMIT", 0.05)
    thawed = threading.Event()
    serve(scripted, on_metrics=lambda: scripted.bodies and thawed.wait(20) and None)
    results = bench(scripted.port, num_prompts=3, metered=metered(serve=scripted.port))
    thawed.set()
    assert (results.summary["finished"], results.summary["completed"]) == (True, 3)
    assert "end" not in [one.get("mark") for one in lines(results)]


@pytest.mark.slow
def test_a_silent_server_is_not_asked(bench, scripted):
    asked = serve(scripted, on_request=lambda: time.sleep(1))
    bench(scripted.port, metered=metered(serve=scripted.port))
    assert asked[1] - asked[0] >= 1
