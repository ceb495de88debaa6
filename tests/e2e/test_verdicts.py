"""Verdicts end to end, with the fake engine."""

import json
import re
import sys

import pytest
import yaml

from orchestrator import paths
from orchestrator.errors import InputError
from orchestrator.verdict.answers import is_degenerate
from tests.store.formats.support import command
from tests.support.user import FAKE_ENGINE, User

slow = pytest.mark.slow
SPINNING_GB10 = "0, GPU-a, 96, 0, [N/A], 18.5, 2411, 51\n1, GPU-b, 96, 0, [N/A], 18.5, 2411, 51"
ONE_NODE = {"nodes": {"a": {}}}


def shipped_with_the_fake(user, name):
    """The shipped playbook and topology, with this machine for hosts and the fake for `vllm`."""
    programs = user.folder / "venv/bin"
    programs.mkdir(parents=True)
    (programs / "python").symlink_to(sys.executable)
    (programs / "vllm").write_text(f'#!/bin/sh\nexec {sys.executable} {FAKE_ENGINE} "$@"\n')
    (programs / "vllm").chmod(0o755)
    (programs / "nvidia-smi").write_text(
        f"#!/bin/sh\ncase $* in *-l\\ 1) ;; *) exit 9;; esac\nwhile echo '{SPINNING_GB10}'; do sleep 1; done\n"
    )
    (programs / "nvidia-smi").chmod(0o755 if "hang" in name else 0o644)
    playbook = yaml.safe_load((paths.shipped("playbooks") / f"{name}.yaml").read_text())
    topology = yaml.safe_load((paths.shipped("topologies") / f"{playbook['topology']}.yaml").read_text())
    here = {"nodes": dict.fromkeys(topology["nodes"]), "runtime": "process", "launcher": "native", "fabric": "tcp"}
    changes = {"topology": user.topology(**topology | here), "image": {"python": "./venv"}, "fetch_model": False}
    playbook["serve"] |= {"fake-itl": 0.001}
    user.env["FAKE_INCIDENTS"] = "1"
    return user.write("incident.yaml", **playbook | changes)


@slow
@pytest.mark.parametrize(
    ("name", "outcomes", "cause"),
    [
        ("flashmla-crash", ["pass", "crash"], "invalid configuration argument"),
        pytest.param("gb10-cudagraph-hang", ["hang", "pass", "pass"], "request 7 is stuck", marks=pytest.mark.timed),
        ("cutlass-mla-assert", ["start_failure", *["pass"] * 4, "start_failure", "skipped"], "workspace_size"),
    ],
)
def test_the_incident_playbooks_meet_their_expectations(user, name, outcomes, cause):
    cells = user.matrix(shipped_with_the_fake(user, name))
    assert [cell["outcome"] for cell in cells] == outcomes
    failed = next(cell for cell in cells if cell["outcome"] != "pass")
    assert cause in failed["root_cause"]
    if failed["outcome"] == "hang":
        assert 20 < json.loads(user.read(failed, "evidence.json"))["progress"]["idle_s"] < 30
        assert "the GPU only spins" in failed["reason"]
    again = user.json("diagnose", "run")
    assert (again["category"], again["signature"]) == (failed["category"], failed["signature"])
    user.assert_nothing_left()


def pause(kind, at, seconds=26):
    return {"serve": {"fake-pause": seconds, "fake-pause-at": at, "fake-pause-with": kind}}


SHORT_START = {"timeouts": {"startup_stall": "12s"}}
BRISK = {"timeouts": {"stall": "20s"}}
"""With this limit, a pause of 26 s is spared only for its sign of work."""
HEALTHY = {
    "a silent pause": pause("sleep", 3, 40),
    "slow first tokens": {"serve": {"fake-ttft": 22}, "bench": {"num-prompts": 2}},
    "slow tokens": {"serve": {"fake-itl": 21}, "bench": {"num-prompts": 2, "random-output-len": 2}},
    "a long reply": {"serve": {"fake-itl": 0.3}, "bench": {"num-prompts": 1, "random-output-len": 100}},
    "a long queue": {"serve": {"fake-slots": 1, "fake-ttft": 0.6}, "bench": {"num-prompts": 50, "max-concurrency": 50}},
    "a queue that grows": {
        "serve": {"fake-slots": 1, "fake-ttft": 1},
        "bench": {"num-prompts": 36, "max-concurrency": 36, "request-rate": 4},
    },
    "a long prefill after short ones": {
        "serve": {"fake-prefill": 13},
        "bench": {"num-prompts": 1},
        "matrix": {"bench.random-input-len": [10, 2000]},
    },
    "prompts of many lengths": {
        "serve": {"fake-prefill": 10},
        "bench": {"num-prompts": 3, "random-input-len": 1000, "random-range-ratio": 0.8},
    },
    "rare requests": {"bench": {"num-prompts": 2, "request-rate": 0.045, "burstiness": "inf"}},
    "a slow first request": pause("sleep", 1),
    "a slow warm-up": pause("sleep", 1) | {"bench": {"num-warmups": 1}},
    "a compile that logs its steps": pause("lines", 3) | BRISK,
    "a graph capture with a progress bar": pause("bar", 3) | BRISK,
    "a compile that is announced once": pause("announced", 3) | BRISK,
    "a silent compiler": pause("compilers", 3) | BRISK,
    "silent disk traffic": pause("disk", 3) | BRISK,
    "a silent compile in the process": pause("memory", 3) | BRISK,
    "tokens that are counted but not sent": pause("counters", 3) | BRISK,
    "a start that logs its shards": pause("lines", 0) | SHORT_START,
    "a start that compiles silently": pause("compilers", 0) | SHORT_START,
    "a start that is silent for a while": pause("sleep", 0),
}


@pytest.fixture(scope="module")
def slow_servers(tmp_path_factory):
    """Runs that go on side by side, in the background, since they mostly sleep."""
    runs = {}
    for name in HEALTHY:
        user = User(tmp_path_factory.mktemp("healthy"))
        playbook = user.playbook(topology=user.topology(**ONE_NODE), **HEALTHY[name])
        runs[name] = user, user.start("matrix", "run", playbook, "--json", "--out", "run")
    yield runs
    for user, _ in runs.values():
        user.clean_up()


@slow
@pytest.mark.timed
def test_at_least_twenty_slow_but_healthy_servers_raise_no_alarm(slow_servers):
    assert len(slow_servers) >= 20
    outputs = {name: child.communicate() for name, (_, child) in slow_servers.items()}
    cells = {name: json.loads(out)["cells"] for name, (out, _) in outputs.items()}
    assert {name: cell["reason"] for name, some in cells.items() for cell in some if cell["outcome"] != "pass"} == {}

    (paused,), user = cells["a silent pause"], slow_servers["a silent pause"][0]
    assert "no token for 20 s. Taking stacks" in outputs["a silent pause"][1].replace("21 s", "20 s")
    assert re.match(r"The server stalled for (39|4\d) s at request 3. Its stacks are in", paused["advisories"][0])
    assert "server pid" in user.read(paused, "stalls/1/stacks.txt")


@slow
@pytest.mark.timed
def test_spinning_one_stuck_rank_and_a_stuck_start_are_caught(user):
    cases = [
        pause("spin", 3, 60)["serve"],
        {"fake-stuck-request": 3, "fake-itl": 0.01},
        pause("rendezvous", 0, 60)["serve"],
    ]
    playbook = user.playbook(
        topology=user.topology(**ONE_NODE),
        matrix={"include": [{"serve": flags, "bench.max-concurrency": 1 + ("fake-itl" in flags)} for flags in cases]},
        bench={"num-prompts": 1000},
        timeouts={"stall": "2s", "startup-stall": "4s"},
    )
    spinning, one_rank, start = user.matrix(playbook, status=1)

    assert (spinning["outcome"], spinning["category"]) == ("hang", "engine_stall")
    assert "_spin_and_complain" in user.read(spinning, "stacks.txt")
    assert "request 3 is stuck" in one_rank["reason"] and "while others are served" in one_rank["reason"]
    assert start["outcome"] == "start_failure" and "placement group" in start["reason"]


@slow
def test_faults_land_after_their_request_and_everything_is_captured_first(user):
    faults = [[{"action": action, "node": "a", "after": 2}] for action in ("freeze", "kill")]
    frozen, killed = user.matrix(user.playbook(matrix={"faults": faults}, timeouts={"stall": "2s"}), status=1)

    assert (frozen["outcome"], killed["outcome"]) == ("hang", "crash")
    assert "request 3 is stuck" in frozen["reason"]
    assert [odd["node"] for odd in frozen["odd_ranks"]] == ["a"]
    assert "SIGKILL" in killed["reason"] and killed["seconds"] < 10
    for node in "ab":
        assert "fake_engine" in user.read(frozen, f"nodes/{node}/processes.txt")
        assert json.loads(user.read(frozen, f"nodes/{node}/stacks/index.json"))["processes"]
        assert len(user.read(frozen, f"nodes/{node}/telemetry.csv").splitlines()) >= 3
    assert user.read(frozen, "metrics.txt").startswith("# missing")
    user.assert_nothing_left()


@slow
@pytest.mark.timed
def test_a_worker_that_dies_under_a_living_server_is_a_crash_within_five_seconds(user):
    changes = {"serve": {"fake-worker": True, "fake-itl": 0.2}, "faults": [{"action": "kill", "after": 3}]}
    (cell,) = user.matrix(user.playbook(**changes, bench={"num-prompts": 100}), status=1)

    assert (cell["outcome"], cell["reason"]) == ("crash", "VLLM::Worker_TP0 on b has died")
    assert json.loads(user.read(cell, "evidence.json"))["progress"]["completed"] < 3 + 5 / 0.6


@slow
@pytest.mark.timed
def test_keep_leaves_the_failed_cluster_up(user):
    playbook = user.playbook(matrix={"serve.fake-hang-after": [1, 2]}, timeouts={"stall": "1s", "lease": "4s"})
    assert [cell["outcome"] for cell in user.matrix(playbook, "--keep", status=1)] == ["hang", "skipped"]
    user.run("exec", "pair.yaml", "--", "sleep", "5")
    assert [node["jobs"] for node in user.json("status", "pair.yaml")["nodes"]] == [{"serve": "running"}] * 2
    user.run("down", "pair.yaml")
    user.assert_nothing_left()


@slow
def test_repeats_are_counted_and_an_unrelated_failure_is_not_the_expected_one(user):
    expect = [{"when": {"serve.fake-hang-after": 6}, "outcome": "hang"}, {"outcome": "crash", "category": "gpu_oom"}]
    matrix = {"include": [{"serve.fake-hang-after": 6, "repeats": 5}, {"serve.fake-crash-after": 1}]}
    playbook = user.playbook(topology=user.topology(**ONE_NODE), matrix=matrix, expect=expect, timeouts={"stall": "2s"})
    flaky, other = user.matrix(playbook, status=1)

    assert (flaky["reason"][:11], flaky["unmet"]) == ("hung 2 of 5", [])
    assert flaky["attempts"] == ["pass", "hang", "pass", "hang", "pass"]
    assert other["unmet"] == ["expected the category gpu_oom, got exception"]
    assert "fake crash in the model" in other["root_cause"]


@slow
def test_wrong_output(user):
    checks = [{"prompt": "Say something", "pattern": "[a-z]", "no-repetition": True, "same_as": {"serve.tag": "good"}}]
    variants = [{"serve.fake-drift": True}, {"serve.tag": "good"}, {"serve.tag": "same"}, {"serve.fake-repeat": True}]
    variants.append({"checks": [{"prompt": "Capital of France?", "pattern": "Paris"}]})
    cells = user.matrix(user.playbook(checks=checks, matrix={"include": variants}), status=1)

    assert [cell["outcome"] for cell in cells] == ["wrong_output", "pass", "pass", "wrong_output", "wrong_output"]
    assert f"that of {cells[1]['id']}" in cells[0]["reason"]
    assert "repeats itself" in cells[3]["reason"]
    assert "does not match `Paris`" in cells[4]["reason"]


@slow
def test_a_soak_runs_for_its_duration_with_fresh_prompts(user):
    (cell,) = user.matrix(user.playbook(serve={"fake-itl": 0.005}, bench={"duration": "0.5s"}))
    assert cell["metrics"]["duration"] >= 0.5
    texts = [json.loads(line)["text"] for line in user.read(cell, "requests.jsonl").splitlines()]
    assert 4 < len(texts) == cell["metrics"]["completed"] <= len(set(texts)) + 2


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"faults": [{"action": "kill", "after": 4}]}, "no request would follow"),
        ({"faults": [{"action": "kill", "after": 1, "node": "c"}]}, "has no node `c`"),
        ({"checks": [{"prompt": "x", "same_as": {"serve.tag": "absent"}}]}, "same_as matches no cell"),
        ({"expect": [{"outcome": "crash", "category": "gpu_om"}]}, "Did you mean `gpu_oom`"),
    ],
)
def test_what_could_never_work_is_refused_before_anything_starts(user, monkeypatch, changes, said):
    monkeypatch.chdir(user.folder)
    monkeypatch.setenv("ORCHESTRATOR_HOME", user.env["ORCHESTRATOR_HOME"])
    with pytest.raises(InputError, match=said):
        command("matrix", "run", user.playbook(**changes))
    assert not (user.folder / "runs").exists()


@pytest.mark.parametrize(
    ("text", "degenerate"),
    [
        ("!" * 20, True),
        ("It is the the the the the the the the", True),
        ("Paris, on the Seine. Ha ha ha ha, they say there.", False),
        ("", False),
    ],
)
def test_repetition(text, degenerate):
    assert is_degenerate(text) is degenerate
