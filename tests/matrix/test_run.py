"""`matrix run` with the fake engine on this machine."""

import json
import re
import signal
import socket
from xml.etree import ElementTree

import pytest

from tests.support.user import ENDLESS, eventually, fake_command


@pytest.mark.slow
def test_cells_that_differ_in_bench_share_a_server_and_no_prompt(user):
    cells = user.matrix(user.playbook(matrix={"bench.max-concurrency": [1, 2, 4], "serve.tag": ["x", "y"]}))

    assert [cell["outcome"] for cell in cells] == ["pass"] * 6
    assert user.events().count("server_started") == 2
    assert {(cell["metrics"]["total_input_tokens"], cell["metrics"]["total_output_tokens"]) for cell in cells} == {
        (160, 16)
    }
    assert len({(cell["axes"]["serve.tag"], json.loads(user.read(cell, "load.json"))["salt"]) for cell in cells}) == 6
    for cell in cells:
        assert len(user.read(cell, "requests.jsonl").splitlines()) == 4
        for node in "ab":
            assert f'"--tag", "{cell["axes"]["serve.tag"]}"' in user.read(cell, f"nodes/{node}/serve.log")
    run = user.folder / "run"
    assert {path.name for path in run.iterdir()} >= {"inputs", "lock.json", "events.jsonl", "summary.json", "junit.xml"}
    assert json.loads((run / "summary.json").read_text())["cells"] == cells
    user.assert_nothing_left()


@pytest.mark.slow
def test_each_failure_has_its_outcome_and_the_matrix_goes_on(user):
    faults = [
        ({"fake-exit-at-start": 0}, "start_failure"),
        ({"fake-crash-after": 2, "fake-exit-code": 0}, "crash"),
        ({"fake-exit-after": 3, "fake-only-rank": 1, "fake-itl": 5}, "crash"),
        ({"fake-hang-after": 2, "fake-ignore-sigterm": True, "fake-orphan": True}, "hang"),
        ({"fake-error-after": 3}, "request_errors"),
        ({"fake-cut-after": 3}, "request_errors"),
        ({"fake-empty-after": 3}, "request_errors"),
        ({"fake-minimal": True}, "pass"),
    ]
    include = [{"serve": flags} | ({"timeouts.stall": "2s"} if outcome == "hang" else {}) for flags, outcome in faults]
    cells = user.matrix(user.playbook(matrix={"include": include}, timeouts={"stop": "0.2s"}), status=1)

    assert [cell["outcome"] for cell in cells] == [outcome for _, outcome in faults]
    assert "on b exited" in cells[2]["reason"]
    assert "request 3" in cells[3]["reason"]
    suite = ElementTree.parse(user.folder / "run/junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("8", "7")
    user.assert_nothing_left()


@pytest.mark.slow
def test_an_expected_failure_is_success_and_an_unexpected_pass_or_a_missed_limit_is_not(user):
    expect = [
        {"when": {"serve.fake-crash-after": [1, 100]}, "outcome": "crash", "pattern": "fake crash"},
        {"when": {"serve.fake-crash-after": 200}, "metrics": {"completed": {"min": 5}, "mean_ttft_ms": "<= 60000"}},
    ]
    cells = user.matrix(user.playbook(matrix={"serve.fake-crash-after": [1, 100, 200]}, expect=expect), status=1)
    assert [cell["unmet"] for cell in cells] == [[], ["expected crash, got pass"], ["completed is 4, below 5 by 20 %"]]
    assert cells[2]["limits"] == {"completed": {"min": 5}, "mean_ttft_ms": {"max": 60000}}
    assert cells[2]["missed"] == [{"metric": "completed", "value": 4, "bound": "min", "limit": 5}]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_collects_and_cleans_up(user, number):
    child = user.start(
        "matrix", "run", user.playbook(**ENDLESS, matrix={"bench.seed": [1, 2]}), "--out", "run", "--json"
    )
    user.await_requests()
    child.send_signal(number)
    first, second = json.loads(user.finish(child, status=130).stdout)["cells"]

    assert (first["outcome"], second["outcome"]) == ("inconclusive", "skipped")
    assert first["metrics"]["completed"] > 0
    assert "argv" in user.read(first, "nodes/b/serve.log")
    user.assert_nothing_left()


@pytest.mark.slow
def test_a_killed_controller_frees_its_nodes_and_down_fetches_the_logs(user):
    child = user.start("matrix", "run", user.playbook(**ENDLESS, timeouts={"lease": "4s"}), "--out", "run")
    user.await_requests()
    child.kill()
    eventually(lambda: not user.processes())

    assert "did not finish" in (user.folder / "run/junit.xml").read_text()
    assert "argv" in user.run("logs", "pair.yaml").stdout
    (saved,) = user.json("down", "pair.yaml")["logs"]
    assert "argv" in next((user.folder / saved).glob("b/jobs/serve-*.log")).read_text()
    user.assert_nothing_left()


@pytest.mark.slow
def test_a_busy_port_that_the_playbook_insists_on_is_the_test_beds_fault(user):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        (cell,) = user.matrix(user.playbook(serve={"port": port}), status=3)
    assert cell["outcome"] == "inconclusive"
    assert f"port {port} is in use" in cell["reason"]
    user.assert_nothing_left()


@pytest.mark.slow
def test_secrets_reach_the_engine_and_no_file(user):
    user.env["HF_TOKEN"] = "hf_from_the_shell"
    script = 'echo "got $HF_TOKEN and $MY_API_KEY"; exec ' + fake_command()
    (cell,) = user.matrix(user.playbook(command=f"sh -c '{script}'", env={"MY_API_KEY": "from-the-playbook"}))

    assert re.search(r"got \*{17} and \*{17}", user.read(cell, "nodes/a/serve.log"))
    for path in filter(lambda path: path.is_file(), (user.folder / "run").rglob("*")):
        assert not re.search(rb"hf_from_the_shell|from-the-playbook", path.read_bytes()), path


def test_an_earlier_run_is_never_overwritten(user):
    (user.folder / "run").mkdir()
    (user.folder / "run/summary.json").write_text("evidence")
    assert "not empty" in user.run("matrix", "run", user.playbook(), "--out", "run", status=2).stderr
    assert (user.folder / "run/summary.json").read_text() == "evidence"


@pytest.mark.slow
def test_a_missing_program_is_not_the_engines_failure_for_every_cell_of_that_server(user):
    cells = user.matrix(user.playbook(command="no-such-server", matrix={"bench.seed": [1, 2]}), status=3)
    assert [cell["outcome"] for cell in cells] == ["inconclusive"] * 2
    assert user.events().count("server_started") == 1
    assert "cannot run no-such-server" in user.read(cells[1], "nodes/a/serve.log")
