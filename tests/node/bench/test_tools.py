"""Other programs as the load."""

import json
import sys
from pathlib import Path

import pytest

from orchestrator.store.records import Bench, Ending, Evidence
from orchestrator.verdict.outcome import outcome_of
from tests.support.user import fake_command

from .support import DONE, GOOD, answer, stream, token, usage

CLIENT = str(Path(__file__).with_name("client_tool.py"))
COMMAND = f"python3 {CLIENT} {{{{ base_url }}}} {{{{ out }}}}"


def outcome(results):
    return outcome_of(
        Evidence(phase="bench", ending=Ending(kind="finished"), requested=3), Bench.model_validate(results.summary)
    )


def client(*args):
    return [sys.executable, "-S", CLIENT, "http://127.0.0.1:<bench.port>", "<bench.out>", *args]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"argv": ["no-such-bench-tool"]}, "cannot run no-such-bench-tool"),
        ({"argv": ["true"]}, "completed no request"),
        ({"argv": ["false"]}, "exited with status 1"),
        ({"argv": ["true"], "result": "scores/*.json"}, "wrote no scores/*.json"),
        ({"argv": ["sh", "-c", "echo { > '<bench.out>/result.json'"]}, "out/result.json is no result"),
        ({"argv": ["sleep", "60"], "patience": 0.01}, "printed nothing"),
    ],
)
def test_a_tool_that_never_reaches_the_server_is_inconclusive(bench, scripted, settings, words):
    kind, reason = outcome(bench(scripted.port, tool="command", **settings))
    assert kind == "inconclusive"
    assert words in reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (answer({"error": {"message": "boom"}}, 500), "HTTP 500: boom"),
        (stream(token()), "cut off after 1 chunks"),
        (stream(token(), {"error": {"message": "engine dead"}}, DONE), "error event: engine dead"),
        (stream(token(), end=b""), "cut off"),
        (GOOD, "short: 3 of 4"),
        (stream(token(" a", "length"), usage(4), DONE), "completed 99 of 3"),
    ],
)
def test_a_zero_status_does_not_hide_a_failed_run(bench, scripted, reply, words):
    scripted.routes["/v1/completions"] = lambda body: reply.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
    kind, reason = outcome(bench(scripted.port, tool="vllm", num_prompts=3, argv=client("0", "stream")))
    assert kind == "request_errors"
    assert words in reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("document", "words"),
    [({"error": {"message": "engine dead"}}, "engine dead"), (token(" a", "abort"), "finish_reason 'abort'")],
)
def test_a_reply_that_is_not_streamed_can_fail_under_status_200(bench, scripted, document, words):
    reply = answer(document).replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
    scripted.routes["/v1/completions"] = lambda body: reply
    kind, reason = outcome(bench(scripted.port, tool="command", argv=client()))
    assert kind == "request_errors"
    assert words in reason


@pytest.mark.slow
def test_a_commands_files_and_numbers_are_kept_and_its_status_counts(user):
    playbook = user.playbook(
        env={"VLLM_API_KEY": "sesame-sesame"},
        checks=[{"prompt": "hello", "pattern": "."}],
        matrix={"bench.command": [COMMAND, f"{COMMAND} 0 stream", f"{COMMAND} 4"]},
    )
    whole, streamed, failing = user.matrix(playbook, status=1)

    for cell in (whole, streamed):
        metrics = cell["metrics"]
        assert cell["outcome"] == "pass"
        assert (metrics["completed"], metrics["total_output_tokens"], metrics["scores.exact"]) == (3, 12, 0.75)
        assert "scores.bad" not in metrics
        assert json.loads(user.read(cell, "out/result.json"))["completed"] == 99
        assert "the tool has finished" in user.read(cell, "bench.log")
        assert "sesame" not in user.read(cell, "load.json")
    assert (failing["outcome"], "status 4" in failing["reason"]) == ("request_errors", True)
    user.assert_nothing_left()


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_the_server_is_watched_behind_a_command(user, fault):
    playbook = user.playbook(
        topology=user.topology(nodes={"a": {}}),
        command=f"{fake_command()} --fake-{fault}-after 1",
        bench={"command": COMMAND},
        timeouts={"stall": "2s"} if fault == "hang" else None,
    )
    (cell,) = user.matrix(playbook, status=1)

    assert cell["outcome"] == fault
    assert [json.loads(line)["ok"] for line in user.read(cell, "requests.jsonl").splitlines()][:2] == [True, False]
    user.assert_nothing_left()


@pytest.mark.slow
def test_a_flag_may_let_the_tool_decide_the_count(bench, scripted):
    reply = stream(token(" a", "length"), usage(4), DONE).replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
    scripted.routes["/v1/completions"] = lambda body: reply
    flags = {"random-batch-size": 2}
    summary = bench(scripted.port, tool="vllm", num_prompts=6, flags=flags, argv=client("0", "stream")).summary
    assert (summary["num_prompts"], summary["completed"], summary["tool_shortfall"]) == (3, 3, None)
