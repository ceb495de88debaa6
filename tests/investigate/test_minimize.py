import json
import signal

import pytest
import yaml

from tests.investigate import engine
from tests.support.fake_engine.incidents import FLASHMLA_OPEN_REQUESTS
from tests.support.user import eventually

pytestmark = pytest.mark.slow


def minimal(user):
    return yaml.safe_load((user.folder / "run/minimal.yaml").read_text())


def test_the_flashmla_crash_shrinks_to_its_threshold_within_15_starts(user):
    result = user.json("minimize", engine.shipped(user, "flashmla-crash"), "--out", "run")

    assert minimal(user)["bench"]["num-prompts"] == FLASHMLA_OPEN_REQUESTS
    assert user.events().count("server_started") == result["server_starts"] <= 15
    assert minimal(user)["serve"]["load-format"] == "dummy" and "port" not in minimal(user)["serve"]
    assert minimal(user)["parallelism"]["dp"] == 1
    assert user.matrix("run/minimal.yaml", out="again")[0]["signature"] == result["failure"]["signature"]
    user.assert_nothing_left()


def test_the_gb10_hang_gives_the_table_of_what_works_and_feeds_the_report(user):
    playbook = engine.shipped(user, "gb10-cudagraph-hang", timeouts={"stall": "1.5s"})
    printed = user.run("minimize", playbook, "--out", "run", "--set", "bench.num-prompts=8", "--no-shrink").stdout
    controls = {one["title"]: one for one in json.loads((user.folder / "run/minimize.json").read_text())["controls"]}

    assert [title for title, one in controls.items() if one["result"] == "pass"] == ["eager mode", "piecewise graphs"]
    assert controls["no prefix cache"]["result"] == "same"
    assert controls["eager mode"]["requests"] == 2 * 4 * 7 and controls["eager mode"]["confidence"] >= 0.95
    assert "Workaround: serve." in printed and "Its throughput differs by" in printed
    assert user.json("report", "run")["cell"] == "minimal"
    for name in ("report/issue.md", "summary.md", "report/index.html"):
        assert "cudagraph_mode=PIECEWISE" in (user.folder / "run" / name).read_text()
    user.assert_nothing_left()


def test_a_failure_that_counts_requests_is_not_shrunk_past_its_onset_and_resumes(user):
    serve = {"fake-crash-after": 5, "noise": 1}
    bench = {"num-prompts": 30, "max-concurrency": 30}
    playbook = user.playbook(topology=user.topology(nodes={"a": {}}), serve=serve, env={"NOISE": "1"}, bench=bench)
    child = user.start("minimize", playbook, "--out", "run")
    eventually(lambda: user.events().count("cell_finished") >= 4, 100)
    child.kill()
    child.communicate()
    finished = user.events().count("cell_finished")

    result = user.json("minimize", playbook, "--out", "run", "--resume")
    assert (minimal(user)["serve"], minimal(user).get("env")) == ({"fake-crash-after": 5}, None)
    assert (minimal(user)["bench"]["num-prompts"], minimal(user)["bench"]["max-concurrency"]) == (6, 1)
    assert user.events().count("cell_finished") == result["runs"] > finished
    user.assert_nothing_left()


def test_a_search_that_is_cut_short_reports_the_run_on_a_new_server(user):
    bench = {"num-prompts": 600, "random-input-len": 16, "random-output-len": 64}
    playbook = engine.shipped(user, "flashmla-crash", bench=bench, matrix={}, expect=[])
    child = user.start("minimize", playbook, "--out", "run")
    eventually(lambda: user.events().count("server_started") >= 4, 100)
    child.send_signal(signal.SIGINT)
    user.finish(child, status=130)

    summary = json.loads((user.folder / "run/summary.json").read_text())
    (row,) = [row for row in summary["cells"] if row["id"] == summary["findings"]["subject"]]
    assert row["folder"] == row["folders"][1] and row["metrics"]["num_prompts"] == 256
    user.assert_nothing_left()


def test_a_budget_gives_the_best_answer_so_far(user):
    serve = {"fake-crash-after": 0, "fake-start-delay": 1}
    playbook = user.playbook(topology=user.topology(nodes={"a": {}}), serve=serve, bench={"num-prompts": 1})
    user.run("minimize", playbook, "--out", "run", "--no-shrink")
    result = user.json("minimize", playbook, "--out", "run", "--resume", "--budget", "2s")
    assert not result["finished"] and not result["minimal"]["confirmed"]
    assert minimal(user)["expect"][0]["outcome"] == "crash"
    assert (
        "is the folder of a minimize run"
        in user.run("matrix", "run", playbook, "--out", "run", "--resume", status=2).stderr
    )
    user.assert_nothing_left()


def test_your_own_controls_keep_their_secrets_and_none_is_dropped_in_silence(user):
    playbook = user.playbook(topology=user.topology(nodes={"a": {}}), serve={"fake-crash-after": 0})
    command = ["minimize", playbook, "--no-controls", "--no-shrink", "--out", "run"]
    assert "UNSET is not set" in user.run(*command, "--control", "secrets=UNSET", status=2).stderr

    done = user.run(*command, "--control", "env.MY_TOKEN=sesame-1234", "--control", "serve.fake-crash-after=0")
    assert "env.MY_TOKEN=<secret>" in done.stdout and "serve.fake-crash-after=0 was not run" in done.stdout
    kept = [path.read_text(errors="replace") for path in (user.folder / "run").rglob("*") if path.is_file()]
    assert not [text for text in (done.stdout, done.stderr, *kept) if "sesame" in text]


def test_with_no_failure_there_is_nothing_to_minimize(user):
    playbook = user.playbook(topology=user.topology(nodes={"a": {}}))
    assert "No cell failed in 2 runs" in user.run("minimize", playbook, "--tries", "2", status=1).stdout


def test_a_failure_that_comes_every_other_start_is_not_taken_for_fixed(user):
    every_other = f"""def start(flags):
    with open({str(user.folder / "starts")!r}, "a") as starts:
        starts.write(".")
        broken = starts.tell() % 2 == 0 and "--cure" not in flags
    return ["--fake-crash-after", "0"] * broken
"""
    engine.install(user.folder, every_other)
    own = ["--no-controls", "--no-shrink", "--control", "serve.placebo=1", "--control", "serve.cure=1"]
    result = user.json("minimize", engine.playbook(user), *own, "--confidence", "0.7", "--out", "run")

    assert (result["failure"]["failures"], result["failure"]["passes"]) == (3, 3)
    assert [(one["result"], one["runs"]) for one in result["controls"]] == [("same", 2), ("pass", 2)]
    assert minimal(user)["repeats"] == 2
