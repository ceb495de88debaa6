import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

import orchestrator
from orchestrator.api import serving
from orchestrator.interrupt import run_shielded
from tests.investigate import engine
from tests.support.user import eventually


@pytest.fixture
def cluster(user, monkeypatch):
    for name in ("ORCHESTRATOR_HOME", "TEST_FOLDER"):
        monkeypatch.setenv(name, user.env[name])
    with orchestrator.Cluster(user.folder / user.topology(), out=user.folder / "runs") as cluster:
        yield cluster
    user.assert_nothing_left()


def complete(server, prompt="hello"):
    body = json.dumps({"model": server.model, "prompt": prompt, "max_tokens": 3}).encode()
    request = Request(f"{server.url}/v1/completions", body, {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=60) as reply:
        return json.load(reply)["usage"]["completion_tokens"]


def answers(server):
    with suppress(OSError):
        return complete(server) == 3


def evidence_of(error):
    return Path(error.__notes__[-1].removeprefix("The evidence is in "))


def test_importing_the_package_and_the_plugin_loads_nothing_heavy():
    code = "import sys, orchestrator.api.pytest_plugin; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_diagnose_reads_a_log(tmp_path):
    (log := tmp_path / "a.log").write_text("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB\n")
    assert "out of memory" in orchestrator.diagnose(log).root_cause
    assert orchestrator.diagnose([str(log)]).where.endswith("a.log:1")


def test_misuse_is_an_input_error():
    with pytest.raises(orchestrator.InputError, match="neither a file"):
        orchestrator.Cluster("no-such-topology")
    with pytest.raises(orchestrator.InputError, match="not open"), orchestrator.Cluster("local").serve("quickstart"):
        pass


def test_ctrl_c_waits_for_shielded_work():
    done = []

    def work():
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.05)
        done.append(True)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_shielded(work)
    finally:
        signal.signal(signal.SIGINT, before)
    assert done


@pytest.mark.slow
def test_a_forwarded_server_answers_many_at_once_and_leaves_no_file(user, cluster, monkeypatch):
    monkeypatch.setattr(serving, "is_remote", lambda node: True)
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with cluster.serve(user.folder / user.playbook(model="fake-model")) as server:
        assert ":8000" not in server.url
        with ThreadPoolExecutor(16) as threads:
            assert set(threads.map(lambda n: complete(server, "word " * 1000 * n), range(1, 33))) == {3}
        (relay,) = [pid for pid, argv in user.processes().items() if " relay " in argv]
        os.kill(relay, signal.SIGKILL)  # As when the link drops.
        assert eventually(lambda: answers(server))
        assert server.diagnose().category == "none"
        assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers
    assert all(server.logs()[node] for node in "ab")
    cluster.__exit__(None, None, None)
    assert not (user.folder / "runs").exists()


@pytest.mark.slow
def test_a_failed_start_is_diagnosed(user, cluster):
    playbook = user.folder / user.playbook(serve={"fake-exit-at-start": 1})
    with pytest.raises(orchestrator.ServerError, match="did not start") as caught, cluster.serve(playbook):
        pass
    assert "serve.log:" in caught.value.diagnosis.where
    assert orchestrator.diagnose(evidence_of(caught.value)) == caught.value.diagnosis


@pytest.mark.slow
def test_a_death_that_the_block_ignores_is_raised(user, cluster):
    playbook = user.folder / user.playbook(model="fake-model", serve={"fake-crash-after": 0})
    with (
        pytest.raises(orchestrator.ServerError, match="died: the server on a exited") as caught,
        cluster.serve(playbook) as server,
        suppress(Exception),
    ):
        complete(server)
    assert caught.value.diagnosis.category != "none"
    assert server.diagnose() == caught.value.diagnosis
    report = user.json("report", str(evidence_of(caught.value)))
    assert report["failure"]["signature"] == caught.value.diagnosis.signature
    assert "own program sent the requests" in " ".join(report["notes"])


@pytest.mark.slow
def test_a_split_has_a_log_for_each_replica_and_its_failure_has_a_role(user, cluster):
    engine.install(user.folder)
    roles = {"prefill": {}, "decode": {"serve": {"fake-crash-after": 1}}}
    playbook = user.folder / engine.playbook(user, topology=user.topology(), roles=roles)
    with pytest.raises(orchestrator.ServerError) as caught, cluster.serve(playbook) as server:
        assert complete(server) == 3
        assert sorted(server.logs()) == ["decode-0 on a", "prefill-0 on a", "router on a"]
        assert server.diagnose() == orchestrator.Diagnosis()
        assert not answers(server)
    found = caught.value.diagnosis
    assert (found.role, found.replica) == ("decode", "decode-0") and "decode-0.log:" in found.where
    assert orchestrator.diagnose(evidence_of(caught.value)) == found


@pytest.mark.slow
def test_an_interrupted_block_is_captured_then_stopped(user, cluster):
    with pytest.raises(KeyboardInterrupt) as caught, cluster.serve(user.folder / user.playbook()):
        raise KeyboardInterrupt
    user.assert_nothing_left()
    cluster.__exit__(None, None, None)
    assert sorted(path.parent.name for path in evidence_of(caught.value).glob("nodes/*/capture.json")) == ["a", "b"]


@pytest.mark.slow
def test_ctrl_c_again_and_again_during_a_start_leaves_nothing(user):
    user.playbook(serve={"fake-start-delay": 120})
    code = (
        "import orchestrator, signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with orchestrator.Cluster() as cluster, cluster.serve('play.yaml'): pass"
    )
    child = subprocess.Popen([sys.executable, "-c", code], cwd=user.folder, env=user.env, stderr=subprocess.DEVNULL)
    user.children.append(child)
    eventually(lambda: any("--fake-start-delay" in argv for argv in user.processes().values()), 60)
    while child.poll() is None:
        child.send_signal(signal.SIGINT)
        time.sleep(0.1)
    assert child.returncode == -signal.SIGINT
    user.assert_nothing_left()


@pytest.mark.slow
def test_a_server_that_is_up_is_used_and_left(user, cluster):
    playbook = user.playbook(model="fake-model")
    url = user.json("up", "pair.yaml", "--serve", playbook)["server"]["url"]
    with cluster.serve(user.folder / playbook) as server:
        assert server.url == url
    assert complete(server) == 3
    user.run("down", "pair.yaml")


@pytest.mark.slow
def test_a_failed_tests_report_has_logs_and_diagnosis(user):
    user.playbook(model="fake-model", serve={"fake-crash-after": 0}, topology="missing")
    (user.folder / "test_it.py").write_text(
        "import pytest, urllib.request as web\n"
        "@pytest.fixture\n"
        "def server(orchestrator_cluster):\n"
        "    with orchestrator_cluster.serve('play.yaml') as server:\n"
        "        yield server\n"
        "def test_it(server):\n"
        '    body = b\'\'\'{"prompt": "a", "model": "fake-model"}\'\'\'\n'
        "    assert not web.build_opener(web.ProxyHandler({})).open(server.url + '/v1/completions', body).read()\n"
    )
    argv = [sys.executable, "-m", "pytest", f"--orchestrator-topology={user.topology()}", "--orchestrator-out=kept"]
    done = subprocess.run(argv, cwd=user.folder, env=user.env, capture_output=True, text=True)
    failure = done.stdout.partition("= FAILURES =")[2]
    for text in ("play: the end of the log on a", "play: diagnosis", "serve.log:", f"is in {user.folder}/kept/"):
        assert text in failure, done.stdout + done.stderr
    assert list(user.folder.glob("kept/*/nodes/b/capture.json"))
    user.assert_nothing_left()
