"""`seek`, against the fake engine, whose slots are a known capacity."""

import json

import pytest

from orchestrator.plan.metrics import metric_problem
from tests.support import planning
from tests.support.user import eventually

pytestmark = pytest.mark.slow

SEEK = {"vary": "bench.max-concurrency", "limits": {"p99_ttft_ms": "<= 250"}}


def playbook(user, serve=None, **changes):
    """A request that finds no slot waits for 0.4 s."""
    bench = {"max-concurrency": 3, "random-output-len": 3, "num-warmups": 0}
    own = {"topology": user.topology(nodes={"a": {}}), "seek": SEEK, "bench": bench}
    return user.playbook(serve={"fake-itl": 0.2} | (serve or {}), **own | changes)


def test_each_capacity_is_found_on_one_server_across_a_kill_and_the_winner_is_named(user):
    book = playbook(user, matrix={"serve.fake-slots": [1, 3]}, seek=SEEK | {"max": 3})
    child = user.start("matrix", "run", book, "--out", "run")
    eventually(lambda: user.events().count("cell_finished") == 2)
    child.kill()
    child.communicate()

    summary = user.json("matrix", "run", book, "--out", "run", "--resume")

    small, large = summary["cells"]
    assert [(cell["outcome"], cell["seek"]["value"], cell["seek"]["above"]) for cell in (small, large)] == [
        ("pass", 1, 2),
        ("pass", 3, None),
    ]
    assert [point["folder"][-1] for point in small["seek"]["points"][:2]] == ["1", "2"]
    assert small["seek"]["points"][0]["partial"] and small["metrics"]["max_concurrency"] == 1
    assert user.events().count("server_started") == 3
    assert summary["winner"] == large["id"] and "serve.fake-slots=3" in summary["winner_text"]
    (cell,) = planning.plan_cells(planning.load_playbook(str(user.folder / book)))[:1]
    figures = [name for name, value in small["metrics"].items() if isinstance(value, int | float)]
    assert [name for name in figures if metric_problem(cell, name)] == []
    user.assert_nothing_left()


def test_errors_are_misses_and_a_crash_or_a_hang_is_still_a_failure(user):
    faults = [{"serve.fake-error-after": 0}, {"serve.fake-crash-after": 2}, {"serve.fake-hang-after": 2}]
    book = playbook(user, matrix={"include": faults}, timeouts={"stall": "2s"})

    summary = user.json("matrix", "run", book, "--out", "run", status=1)

    errors, crash, _ = summary["cells"]
    assert [cell["outcome"] for cell in summary["cells"]] == ["request_errors", "crash", "hang"]
    assert errors["seek"]["value"] is None and {point["result"] for point in errors["seek"]["points"]} == {"missed"}
    assert crash["reason"].startswith("at concurrency 3:") and summary["winner"] is None
    repro = json.loads(user.read(crash, "repro/case.json"))["playbook"]
    assert "seek" not in repro and repro["bench"]["max-concurrency"] == 3
    user.assert_nothing_left()
