"""`report`, through the command."""

import json
import os
import re
import subprocess
import sys
import tarfile

import pytest

from orchestrator.engines import load_playbook
from orchestrator.plan.commands import plan_cells
from orchestrator.plan.flat import flatten
from orchestrator.report.bug.issue import MAX_CHARACTERS
from orchestrator.report.bug.scripts import shell_line
from orchestrator.spec import yamlwrite
from tests.support.user import User, eventually, fake_command

CRASH = {"fake-crash-after": 2, "fake-only-rank": 0}
SHAPED = "hf_" + "Ab1" * 12


def unpack(user, run="run"):
    with tarfile.open(user.folder / run / "report/repro.tar.gz") as archive:
        return {
            one.name.removeprefix("repro/"): archive.extractfile(one).read().decode(errors="replace") for one in archive
        }


def extracted(user):
    subprocess.run(["tar", "xzf", "run/report/repro.tar.gz"], cwd=user.folder, check=True)
    return user.folder / "repro"


def talking(text):
    """A server that prints first."""
    return f"""sh -c 'cat "$0"; echo "$STORE $FROM_SHELL $MY_API_KEY"; exec "$@"' {text} {fake_command()}"""


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A crash in the second of two benches, with secrets and identities planted all over."""
    user = User(tmp_path_factory.mktemp("reported") / "user", FROM_SHELL="plant3d-shell", LOGNAME="jbloggs")
    (user.folder / "said").write_text(
        f"token {SHAPED}\nGET https://x.test/a?sig=plant3d-query\nAuthorization: Bearer plant3d-header\n"
        "peer 10.20.30.40 in /home/jbloggs/work, as jbloggs\n```\n@everyone <img src=x>\n"
    )
    playbook = user.playbook(
        command=talking(user.folder / "said"),
        serve=CRASH | {"fake-crash-after": 6},
        env={
            "STORE": "https://bob:plant3d-url@example.org/x",
            "MY_API_KEY": "plant3d-env",
            "VLLM_API_KEY": "plant3d-key",
        },
        secrets=["FROM_SHELL"],
        matrix={"bench.seed": [1, 2]},
    )
    user.matrix(playbook, status=1)
    user.manifest = user.json("report", "run")
    yield user
    user.clean_up()


@pytest.mark.slow
def test_the_issue_follows_the_template_and_says_what_happened(reported):
    issue = (reported.folder / "run/report/issue.md").read_text()
    assert reported.manifest["title"].startswith("[Bug]: Crash (CPU): RuntimeError: fake crash in the model")
    for heading in ("Your current environment", "🐛 Describe the bug", "Before submitting a new issue..."):
        assert f"\n### {heading}\n" in issue
    assert "Python version: 3" in issue
    assert "The server crashes at request 3." in issue
    assert "| `bench.seed=1` | pass | 4/4 |" in issue and "| `bench.seed=2` | crash (this report) | 2/4 |" in issue
    assert issue.count("--fake-crash-after 6") >= 2
    assert "\n````text\n" in issue  # The log's own fence cannot end the block.


@pytest.mark.slow
def test_no_secret_or_identity_is_in_any_byte_that_is_shared(reported):
    files = unpack(reported)
    for name in ("report/issue.md", "report/index.html", "summary.json", "summary.md", "junit.xml", "results.csv"):
        files[name] = (reported.folder / "run" / name).read_text()
    assert [name for name, text in files.items() if "plant3d" in text or SHAPED in text] == []
    assert [name for name, text in unpack(reported).items() if "jbloggs" in text or "10.20.30.40" in text] == []
    assert re.search(r"peer 192\.0\.2\.1 in /home/(user\d)/work, as \1", files["evidence/nodes/a/serve.log"])
    assert {one["kind"] for one in reported.manifest["redacted"]} >= {"secret", "user", "home", "address"}


@pytest.mark.slow
def test_the_same_run_gives_the_same_bytes(reported):
    reported.run("report", "run", "--out", "again")
    for name in ("repro.tar.gz", "issue.md"):
        assert (reported.folder / "again" / name).read_bytes() == (reported.folder / "run/report" / name).read_bytes()


@pytest.mark.slow
def test_the_bundle_has_the_exact_requests_and_the_lock(reported):
    files = unpack(reported)
    requests = [json.loads(line) for line in files["requests.jsonl"].splitlines()]
    sent = next(reported.folder.glob("run/cells/*/1/repro/sent.jsonl")).read_text()
    assert [one["body"] for one in requests] == [json.loads(line)["body"] for line in sent.splitlines()]
    assert [(one["tokens"], one["body"]["max_tokens"]) for one in requests] == [(40, 4)] * 4
    lock = json.loads(files["lock.json"])
    assert lock["seeds"]["bench"] == 2 and lock["nodes"]["a"]["python"].startswith("3.")


@pytest.mark.slow
def test_own_prompts_are_left_out_unless_asked_for(user):
    secret = "the merger with Initech closes on Friday"
    (user.folder / "prompts.jsonl").write_text(json.dumps({"prompt": f'Summarise:\n"{secret}"'}) + "\n")
    (user.folder / "said").write_text(f"Got {secret!r}\nReceived request: prompt: 'Summ', params\nother line\n")
    bench = {"dataset-name": "custom", "dataset-path": "prompts.jsonl", "custom-output-len": 4}
    user.matrix(user.playbook(command=talking(user.folder / "said"), serve=CRASH, bench=bench), status=1)

    user.run("report", "run")
    files = unpack(user)
    assert [name for name, text in files.items() if "Initech" in text or "Summ" in text] == []
    assert "other line" in files["evidence/nodes/a/serve.log"] and "My own prompts" in files["issue.md"]
    assert user.json("replay", "run/report/repro.tar.gz", "--yes")["result"] == "same"

    user.run("report", "run", "--include-prompts")
    assert secret in unpack(user)["requests.jsonl"]


@pytest.mark.slow
def test_a_flood_and_many_cells_fit_into_an_issue(user):
    (user.folder / "said").write_text(("x" * 399 + "\n") * 50_000)
    env = {f"V{number}": "y" * 900 for number in range(100)}
    user.matrix(user.playbook(command=talking(user.folder / "said"), serve=CRASH, env=env), status=1)
    summary = json.loads((user.folder / "run/summary.json").read_text())
    summary["cells"] += [summary["cells"][0] | {"id": f"c{n}", "axes": {"k": "z" * 200}} for n in range(1000)]
    (user.folder / "run/summary.json").write_text(json.dumps(summary))

    assert "is blank" in user.json("report", "run")["notes"][0]
    issue = (user.folder / "run/report/issue.md").read_text()
    assert len(issue) < MAX_CHARACTERS and issue.count("RuntimeError: fake crash") == 2
    assert "Before submitting a new issue" in issue


@pytest.mark.parametrize(
    "launcher",
    [pytest.param("native", marks=pytest.mark.slow), pytest.param("ray", marks=pytest.mark.ray)],
)
def test_the_scripts_reproduce_it_without_the_tool(user, launcher):
    user.matrix(user.playbook(serve=CRASH, launcher=launcher, env={"ODD": "a b'\"$(touch pwned)"}), status=1)
    user.run("report", "run")
    bundle = extracted(user)
    env = user.env | {"LOGS": "logs", "PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}"}
    ran = subprocess.run(
        ["timeout", "120", "sh", "scripts/run.sh"], cwd=bundle, env=env, capture_output=True, text=True
    )

    assert ran.returncode == 1, ran.stdout + ran.stderr
    original = json.loads((bundle / "bundle.json").read_text())["failure"]["signature"]
    assert user.json("diagnose", "repro/logs/node-1.log")["signature"] == original
    assert not list(user.folder.rglob("pwned"))
    eventually(lambda: user.processes() == {})


@pytest.mark.parametrize("word", ["", "a b", "$(x) `y` $Z \\", "'\"", "a\nb", "*", "<$lower>", "~"])
def test_a_script_passes_any_word_as_it_is(word):
    line = shell_line(["printf", "%s|", word, "<$WORK>/x y"])
    assert subprocess.check_output(["sh", "-c", line], env={"WORK": "a b"}, text=True) == f"{word}|a b/x y|"


@pytest.mark.parametrize(
    "name", ["quickstart", "cpu-dp-ep-crash", "cpu-frozen-rank", "cutlass-mla-assert", "gb10-cudagraph-hang"]
)
def test_a_cell_written_out_reads_back_as_the_same_cell(tmp_path, name):
    for cell in plan_cells(load_playbook(name)):
        if not cell.skip_reason:
            data = {"version": 1, "topology": cell.settings.topology, **flatten(cell)}
            (tmp_path / "flat.yaml").write_text(yamlwrite.document(data))
            assert [one.values for one in plan_cells(load_playbook(str(tmp_path / "flat.yaml")))] == [cell.values]
