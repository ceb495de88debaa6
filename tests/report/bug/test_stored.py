"""`report`, on a stored run that was changed to suit."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from orchestrator.engines import DEFAULT
from orchestrator.errors import InputError
from orchestrator.report.bug.issue import MAX_CHARACTERS
from orchestrator.report.bug.render import render
from tests.store.formats.support import command, unpack


@pytest.fixture
def run(tmp_path):
    return unpack("run", tmp_path)


@pytest.fixture
def attempt(run):
    return run / "cells/num-prompts-3-39207a/1"


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def shared(run):
    with tarfile.open(command("report", run)["bundle"]) as archive:
        return {one.name.removeprefix("repro/"): archive.extractfile(one).read().decode() for one in archive}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["."], "is not a run folder"),
        (["run", "--cell", "prompts-2"], "no failure of the engine to report, only pass"),
        (["run", "--cell", "nothing"], "has no cell `nothing`"),
    ],
)
def test_what_cannot_be_reported_says_why(run, monkeypatch, arguments, words):
    monkeypatch.chdir(run.parent)
    with pytest.raises(InputError, match=words):
        command("report", *arguments)


def test_an_error_that_quotes_an_own_prompt_is_left_out(run, attempt):
    prompt = "Summarise:\tthe merger with Initech closes on Friday"
    error = f"HTTP 400: cannot take {prompt!r}"
    edit(attempt / "repro/case.json", own_prompts=True)
    sent = {"phase": "main", "at": 0, "path": "/", "tokens": 9, "body": {"prompt": prompt, "max_tokens": 4}}
    (attempt / "repro/sent.jsonl").write_text(json.dumps(sent) + "\n")
    edit(attempt / "bench.json", first_error={"index": 1, "error": error})
    (attempt / "requests.jsonl").write_text(f'{json.dumps({"error": error})}\n{{"error": "HTTP 500"}}\n')

    files = shared(run)
    assert [name for name, text in files.items() if "Initech" in text] == []
    errors = [json.loads(line)["error"] for line in files["evidence/requests.jsonl"].splitlines()]
    assert errors == ["HTTP 400: cannot take <prompt left out>", "HTTP 500"]


def test_a_link_brings_no_file_of_the_users_into_a_bundle(run, attempt, tmp_path):
    (tmp_path / "private").write_text("Initech")
    (attempt / "repro/patches").mkdir()
    for link in (run / "inputs/x.yaml", attempt / "repro/patches/1.patch", attempt / "x.log"):
        link.symlink_to(tmp_path / "private")
    assert [name for name, text in shared(run).items() if "Initech" in text] == []


def test_a_flood_and_many_cells_fit_into_an_issue(run, attempt, monkeypatch):
    monkeypatch.setattr("orchestrator.report.bug.evidence._HEAD_BYTES", 200_000)
    monkeypatch.setattr("orchestrator.report.bug.evidence._TAIL_BYTES", 2000)
    flood, log = ("x" * 399 + "\n") * 600, attempt / "nodes/a/serve.log"
    log.write_text(flood + log.read_text() + flood)
    nodes = json.loads((attempt / "commands.json").read_text())["nodes"]
    env = {f"V{number}": "y" * 900 for number in range(100)}
    edit(attempt / "commands.json", nodes=[node | {"env": env} for node in nodes])
    failed = json.loads((run / "summary.json").read_text())["cells"][1]
    file, _, line = failed["where"].partition(":")
    failed["where"] = f"{file}:{int(line) + 600}"
    edit(run / "summary.json", cells=[failed | {"id": f"c{n}", "axes": {"k": "z" * 200}} for n in range(300)])

    files = shared(run)
    issue = files["issue.md"]
    assert "The middle of nodes/a/serve.log is blank" in files["bundle.json"]
    assert "\n" * 50 in files["evidence/nodes/a/serve.log"]
    assert len(issue) < MAX_CHARACTERS and issue.count("RuntimeError: fake crash") == 2
    assert "Before submitting a new issue" in issue


def test_the_install_script_applies_a_pull_request_and_leaves_no_clone(tmp_path):
    def sh(script):
        env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTHONPATH": tmp_path / "site"}
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env | {"TMPDIR": tmp_path / "temp"}, check=True)

    sh("""mkdir -p temp site/vllm repo/vllm; echo 1 | tee site/vllm/__init__.py >repo/vllm/__init__.py; cd repo
        commit() { git add .; git -c user.name=a -c user.email=a@example.com commit -qm $1; git tag $1; }
        git init -q; commit base; echo 2 >vllm/__init__.py; commit head""")
    heads = [subprocess.getoutput(f"git -C {tmp_path}/repo rev-parse {tag}") for tag in ("base", "head")]
    pulls = [{"base": heads[0], "head": heads[1]}]
    values = {"pulls": pulls, "repo": str(tmp_path / "repo"), "folders": DEFAULT.source.folders}
    script = render("install.sh", installs=[], build=False, patches=[], **values)
    sh(script)
    assert (tmp_path / "site/vllm/__init__.py").read_text() == "2\n"
    assert "/tmp/repro" not in script and not any((tmp_path / "temp").iterdir())


def test_the_scripts_write_the_files_that_a_run_does(run):
    script = shared(run)["scripts/node-2.sh"]
    assert '>"${WORK}"/home/ray_bootstrap_config.yaml' in script
    (line,) = [line for line in script.splitlines() if line.startswith("printf") and "ray_non_carry_over" in line]
    assert '"NCCL_IB_HCA"' in line


def test_an_old_release_is_installed_with_the_packages_that_the_run_had(run, attempt):
    case = json.loads((attempt / "repro/case.json").read_text())
    case["topology"] |= {"runtime": "process", "gpus": {"model": "H100", "per_node": 1}}
    case["playbook"]["image"] = {"version": "0.11.0"}
    case["lock"]["packages"] = {"vllm": "0.11.0", "transformers": "4.56.2", "torch": "2.8.0+cu128"}
    edit(attempt / "repro/case.json", **case)
    files = shared(run)
    assert files["setup/constraints-1.txt"] == "transformers==4.56.2\n"
    assert "--constraint constraints-1.txt" in files["setup/install.sh"]
