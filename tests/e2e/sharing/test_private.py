"""Private prompts and the secrets of a bench reach no file of a run folder, and leave only when asked for."""

import json
import os
import shutil
import sys

import pytest

from orchestrator.store.mask import Masker
from orchestrator.store.originals import new_originals
from orchestrator.store.publish import Publication
from orchestrator.store.run import RunFolder
from orchestrator.store.sensitive.quotes import LEFT_OUT, Quotes
from tests.e2e.sharing.test_report import unpack
from tests.secrets.test_secrets import playbook
from tests.store.sensitive.test_facts import CASES

PROMPT = 'Résumé für Initech:\n"the merger with Globex closes on Friday"?'
DATA_SET = {"dataset-name": "custom", "dataset-path": "prompts.jsonl", "custom-output-len": 4}
TOOL = """
import json, sys, urllib.request
url, out, prompt = sys.argv[1], sys.argv[2], json.load(open(sys.argv[3]))["prompt"]
print("asking", repr(prompt), flush=True)
json.dump({"score": 0.5, "samples": [{"q": prompt, "gold": "Initech"}]}, open(out + "/result.json", "w"))
json.dump({"task": "mine"}, open(out + "/config.json", "w"))
body = json.dumps({"messages": [{"role": "user", "content": prompt}], "max_tokens": 4}, indent=1).encode()
for _ in range(2):
    urllib.request.urlopen(url + "/v1/chat/completions", body).read()
"""


def holding(folder, *words):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [str(path) for path in files if any(word.encode() in path.read_bytes() for word in words)]


@pytest.fixture
def alone(user):
    (user.folder / "prompts.jsonl").write_text(json.dumps({"prompt": PROMPT}) + "\n")
    return user.topology(nodes={"a": {}})


@pytest.mark.slow
def test_a_quoted_prompt_stays_at_home_and_the_failure_replays_either_way(user, alone):
    bench = DATA_SET | {"skip-chat-template": True, "extra-body": {"meta": {"api_key": "plant3d-body"}}}
    book = user.playbook(topology=alone, serve={"fake-quote-crash-after": 1}, bench=bench)
    said = user.run("matrix", "run", book, "--out", "run", status=1)
    assert holding(user.folder / "run", "Initech", "Globex", "plant3d") == []
    assert "Initech" not in said.stdout + said.stderr and f"ValueError: {LEFT_OUT} is too odd" in said.stdout
    assert (user.folder / "home/private").stat().st_mode & 0o077 == 0

    for asked in ([], ["--include-prompts"]):
        user.run("report", "run", *asked)
        files = unpack(user)
        assert ("Globex" in files["requests.jsonl"]) == ("Globex" in "".join(files.values())) == bool(asked)
        assert "plant3d" not in "".join(files.values())
        again = f"again{len(asked)}"
        assert user.json("replay", "run/report/repro.tar.gz", "--yes", "--out", again)["result"] == "same"
        assert holding(user.folder / again, "Globex") == []

    shutil.rmtree(user.folder / "home/private")
    assert "Run `report` there" in user.run("report", "run", "--include-prompts", status=2).stderr


@pytest.mark.slow
def test_a_tools_own_data_stays_at_home(user, alone):
    (user.folder / "tool.py").write_text(TOOL)
    command = f"{sys.executable} {user.folder}/tool.py {{{{ base_url }}}} {{{{ out }}}} {user.folder}/prompts.jsonl"
    book = user.playbook(topology=alone, serve={"fake-quote-error-after": 1}, bench={"command": command})
    (cell,) = user.matrix(book, status=1)
    assert cell["root_cause"] == f"HTTP 400: cannot take {LEFT_OUT} in this mode"
    assert holding(user.folder / "run", "Initech", "Globex") == []
    assert json.loads(user.read(cell, "out/result.json"))["score"] == 0.5
    assert "mine" in user.read(cell, "out/config.json") and "asking" in user.read(cell, "bench.log")


@pytest.mark.slow
def test_hidden_values_reach_the_server_unchanged_also_in_a_later_cell(user):
    topology = user.topology(nodes={"a": {"env": {"DB_PASS": "plant3d-node"}}}, env={"DB_PASS": "plant3d-all"})
    book = user.playbook(topology=topology, serve={"fake-quote-error-after": 4})
    data = (
        (user.folder / book)
        .read_text()
        .replace("python3", f"sh -c 'echo $DB_PASS >{user.folder}/got; exec \"$@\"' sh python3")
    )
    extra = "matrix: {include: [{bench.seed: 1}, {bench.extra-body.meta.api_key: plant3d-body}]}\n"
    (user.folder / book).write_text(data + extra)
    assert [cell["outcome"] for cell in user.matrix(book, status=1)] == ["pass", "request_errors"]
    assert holding(user.folder / "run", "plant3d") == []
    assert (user.folder / "got").read_text() == "plant3d-node\n"
    assert holding(user.folder / "home/private", '"api_key": "plant3d-body"')


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def test_what_the_run_folder_gets_of_each_file(tmp_path, home):
    public = tmp_path / "attempt"
    originals = new_originals(public)
    answer = "Sure, Hooli buys Pied Piper next week"
    records = [
        {"phase": "main", "text": answer},
        {"phase": "main", "text": "!!!!"},
        {"phase": "check", "text": "Paris"},
    ]
    files = {
        "dataset.jsonl": json.dumps({"prompt": PROMPT}),
        "requests.jsonl": "\n".join(map(json.dumps, records)) + '\n{"text": "Hooli',
        "checks.json": json.dumps({"answers": ["Paris"]}),
        "evidence.json": json.dumps({"ending": {"kind": "exit", "detail": f"it said {PROMPT}"}}),
        "nodes/a/serve.log": f"start\nreplied {answer}\nend\n",
        "out/samples.csv": f"1,{json.dumps(PROMPT)},Hooli",
        "out/samples.db": "\0Hooli",
    }
    for name, text in files.items():
        (originals / name).parent.mkdir(parents=True, exist_ok=True)
        (originals / name).write_text(text)
    publication = Publication(originals, public, [], Quotes(), own_prompts=True)
    publication.update()
    (originals / "shutdown.log").write_text(f"dropping {PROMPT!r}")
    publication.update()

    assert holding(public, "Initech", "Globex", "Hooli") == []
    texts = [json.loads(line)["text"] for line in (public / "requests.jsonl").read_text().splitlines()]
    assert texts == [LEFT_OUT, "!!!!", "Paris"]
    assert (public / "checks.json").read_text() == files["checks.json"]
    assert (public / "nodes/a/serve.log").read_text() == f"start\nreplied {LEFT_OUT}\nend\n"
    assert (public / "shutdown.log").read_text() == f"dropping {LEFT_OUT}"
    assert json.loads((public / "withheld.json").read_text())["files"] == ["out/samples.csv", "out/samples.db"]


def test_the_logs_of_a_lost_node_stay_at_home(tmp_path, home):
    run = RunFolder.open(tmp_path / "run", playbook(tmp_path), (), False, ())
    run.close()
    with run.recovering("c") as folder:
        (folder / "a/jobs/attempt-1/bench").mkdir(parents=True)
        (folder / "a/jobs/attempt-1/bench/dataset.jsonl").write_text("Initech")
    assert holding(run.path, "Initech") == [] and holding(home, "Initech")


def test_old_originals_are_removed(tmp_path, home):
    old, recent = new_originals(tmp_path / "a"), new_originals(tmp_path / "b")
    os.utime(old, (0, 0))
    new_originals(tmp_path / "c")
    assert (old.exists(), recent.exists()) == (False, True)


def test_secrets_that_the_run_was_never_given_are_masked_in_place(tmp_path):
    said = (CASES / "secrets.txt").read_text() + "é, then bare: secondKeyVal9T\n"
    (tmp_path / "serve.log").write_text(said)
    (tmp_path / "bench.json").write_text(json.dumps({"error": "dockerPassw0rdQ, api_key=Zq8wLm4Tx9", "password": 1234}))
    Masker(tmp_path).update()
    assert holding(tmp_path, "Passw0rd", "abcDEF", "Tok3n", "KeyVal", "Zq8") == []
    masked = (tmp_path / "serve.log").read_text()
    assert len(masked) == len(said) and masked.splitlines()[:5] == said.splitlines()[:5]
    assert json.loads((tmp_path / "bench.json").read_text())
