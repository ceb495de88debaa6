"""A result or a running server counts only while the files that its playbook names are unchanged, and exist."""

import json
import os
import shutil
import subprocess

import pytest

from orchestrator.cluster.contents import changed, read_contents
from orchestrator.engines import load_playbook
from orchestrator.hosts.pool import Pool
from orchestrator.imaging.software import Software
from orchestrator.plan.commands import plan_cells
from orchestrator.progress import Progress
from orchestrator.providers import provider_for
from orchestrator.serving.unrunnable import complaint_in
from tests.investigate import engine
from tests.support.user import COMMAND, FAKE_ENGINE

slow = pytest.mark.slow
ONE_NODE = {"nodes": {"a": {}}}
SERVER = f"""import os, sys, helper
print("started", file=open("server.log", "a"), flush=True)
os.execv(sys.executable, [sys.executable, {FAKE_ENGINE!r}, *sys.argv[1:]])
"""
FILES = ("server.py", "helper.py", "pkg/deep.py", "model/config.json", "chat.jinja", "bench.py", "lora/a.bin", "e.json")


def write(user, files):
    for name, text in files.items():
        (user.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (user.folder / name).open("a") as file:
            file.write(text)


def digests(user, software):
    (cell,) = plan_cells(load_playbook(str(user.folder / "play.yaml")))
    with Pool() as pool, provider_for(pool, cell.topology).views(cell.topology, software, {}, Progress()) as views:
        found = read_contents(views, [cell])[cell.id]
    return found.server | found.bench


def test_what_a_server_reads_counts_and_what_it_writes_does_not(user, monkeypatch):
    monkeypatch.chdir(user.folder)
    write(user, dict.fromkeys(FILES, "#\n") | {"server.py": "import helper\n", "helper.py": "from pkg.deep import x\n"})
    write(user, {"run.sh": 'exec python3 "$(dirname "$0")/server.py" "$@"', "said.txt": "", "stats.csv": ""})
    with (weights := user.folder / "model/w.safetensors").open("wb") as file:
        file.truncate(700 << 30)
    user.playbook(
        topology=user.topology(**ONE_NODE),
        command="sh -c 'sh run.sh --chat-template=chat.jinja --lora one=lora --root . --log-file stats.csv >said.txt'",
        model="./model",
        env={"EXTRA": "e.json"},
        bench={"command": "python3 bench.py {{ base_url }}"},
    )
    software = Software({"a": os.path.join(os.path.dirname(COMMAND), "python")})
    before = digests(user, software)
    write(user, dict.fromkeys(["said.txt", "stats.csv", "model/a.log", "pkg/__pycache__/a.pyc", "other.py"], "x"))
    os.utime("server.py", (0, 0))
    assert changed(before, digests(user, software)) == []

    write(user, dict.fromkeys(FILES, "#\n"))
    after = digests(user, software)
    names = {name.removesuffix(" on a") for name in changed(before, after)}
    model = str(user.folder / "model")
    assert names == {"server.py", "helper.py", "module pkg", model, "chat.jinja", "bench.py", "lora", "e.json"}
    os.utime(weights, (0, 0))
    assert changed(after, digests(user, software)) == [f"{model} on a"]
    weights.unlink()


def test_a_containers_files_are_found_through_its_mounts(user):
    write(user, {"code/server.py": "import helper\n", "code/helper.py": ""})
    topology = user.topology(**ONE_NODE, runtime="docker", image="any", mounts=[f"{user.folder}/code:/app"])
    user.playbook(topology=topology, command="python3 /app/server.py")
    before = digests(user, software := Software({"a": "python3"}, image="any"))
    write(user, {"code/helper.py": "#"})
    assert changed(before, digests(user, software)) == ["helper.py on a"]


def scripted(user):
    write(user, {"server.py": SERVER, "helper.py": ""})
    return user.playbook(topology=user.topology(**ONE_NODE), command="python3 server.py --port {{ port }}")


@slow
def test_resume_keeps_a_cell_until_its_script_changes(user):
    playbook = scripted(user)
    assert user.matrix(playbook)[0]["folder"] == user.matrix(playbook, "--resume")[0]["folder"]
    write(user, {"helper.py": "raise RuntimeError"})
    assert user.matrix(playbook, "--resume", status=1)[0]["outcome"] == "start_failure"


@slow
def test_an_attempt_that_recorded_no_files_is_kept_and_watched_from_then_on(user):
    (cell,) = user.matrix(playbook := scripted(user))
    (entry,) = json.loads((user.folder / "run/contents.json").read_text())["keys"].values()
    (user.folder / "run/contents.json").unlink()
    evidence = user.folder / "run" / cell["folder"] / "evidence.json"
    evidence.write_text(json.dumps(json.loads(evidence.read_text()) | {"software_key": entry["installed"]}))
    assert user.matrix(playbook, "--resume")[0]["folder"] == cell["folder"]
    write(user, {"server.py": "#"})
    assert user.matrix(playbook, "--resume")[0]["folder"] != cell["folder"]


@slow
def test_a_server_whose_script_was_edited_is_neither_up_to_date_nor_borrowed(user):
    user.run("up", "pair.yaml", "--serve", playbook := scripted(user))
    assert user.json("up", "pair.yaml", "--serve", playbook)["changed"] is False
    write(user, {"helper.py": "raise RuntimeError"})
    assert "helper.py on a: changed" in user.run("up", "pair.yaml", "--serve", playbook, status=2).stderr
    assert user.matrix(playbook, status=1)[0]["outcome"] == "start_failure"


@slow
def test_an_edited_patch_is_not_already_up(user):
    def patch(flag):
        (repo.path / "vllm/model.py").write_text(engine.model("--tag", flag)["vllm/model.py"])
        (user.folder / "fix.patch").write_bytes(subprocess.check_output(["git", "diff"], cwd=repo.path))

    repo = engine.install(user.folder)
    patch("old")
    playbook = engine.playbook(user, image={"python": "./venv", "patches": ["./fix.patch"]})
    assert [user.json("up", "pair.yaml", "--serve", playbook)["changed"] for _ in range(2)] == [True, False]
    patch("new")
    assert "its patches" in user.run("up", "pair.yaml", "--serve", playbook, status=2).stderr


@slow
def test_a_command_that_cannot_run_is_no_start_failure(user):
    write(user, {"plain.py": "", "run.sh": "echo loading\npyhton3 server.py\n", "broken.py": "import absent"})
    commands = {
        "python3 srever.py": "srever.py",
        "./plain.py": "./plain.py",
        "python3 -m absent.server": "absent.server",
        "sh run.sh": "pyhton3",
        "sh -c 'python3 quiet.py >/dev/null 2>&1'": "quiet.py",
    }
    matrix = {"command": [*commands, "python3 broken.py"]}
    playbook = user.playbook(topology=user.topology(**ONE_NODE), matrix=matrix, expect={"outcome": "start_failure"})
    *cells, broken = user.matrix(playbook, status=3)
    for cell, name in zip(cells, commands.values(), strict=True):
        assert (cell["outcome"], name in cell["reason"]) == ("inconclusive", True), cell["reason"]
    assert broken["outcome"] == "start_failure"
    failed = user.run("up", "pair.yaml", "--serve", user.playbook(command="python3 srever.py"), status=3)
    assert "srever.py" in failed.stderr
    user.assert_nothing_left()


@pytest.mark.parametrize(
    ("log", "never_ran"),
    [
        ("bash: line 1: ./serve: Permission denied", True),
        ("env: 'serv': No such file or directory", True),
        ("/usr/bin/python3: No module named vllm.entrypoint", True),
        ("/bin/sh: 1: nvcc: not found\nRuntimeError: the kernel did not compile", False),
        ("Traceback (most recent call last):\nModuleNotFoundError: No module named 'flashinfer'", False),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'openssl'", False),
    ],
)
def test_an_engines_own_missing_file_is_still_its_failure(tmp_path, log, never_ran):
    (tmp_path / "serve.log").write_text(log + "\n")
    assert bool(complaint_in(tmp_path / "serve.log")) is never_ran


def test_a_checkout_that_the_environment_points_to_counts(user):
    repo = engine.install(user.folder)
    (site,) = user.folder.glob("venv/lib/*/site-packages")
    shutil.rmtree(site / "vllm")
    (site / "editable.pth").write_text(str(repo.path))
    (repo.path / "vllm/__init__.py").touch()
    engine.playbook(user)
    before = digests(user, software := Software({"a": str(user.folder / "venv/bin/python")}))
    (repo.path / "vllm/model.py").write_text("# edited")
    assert changed(before, digests(user, software)) == ["module vllm on a"]
