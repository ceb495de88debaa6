"""A run folder that was cut short or edited is bad input, with its place."""

import json
import os

import pytest

from orchestrator.errors import BedError, InputError
from tests.store.formats.support import command, unpack

ATTEMPT = "cells/num-prompts-3-39207a/1"
COMMANDS = {
    "diagnose": ["diagnose", "run"],
    "report": ["report", "run"],
    "compare": ["matrix", "compare", "run", "run"],
    "merge": ["matrix", "merge", "run", "--out", "merged"],
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return unpack("run", tmp_path)


def cut(path):
    os.truncate(path, path.stat().st_size - 20)


def edit(change):
    def apply(path):
        data = json.loads(path.read_text())
        change(data)
        path.write_text(json.dumps(data))

    return apply


def pipe(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize(
    ("name", "file", "damage", "said"),
    [
        *((name, "summary.json", cut, r"run/summary.json:\d+: is cut short") for name in COMMANDS),
        ("compare", "summary.json", lambda path: os.truncate(path, 1 << 30), "over the limit of 128 MiB"),
        ("compare", "summary.json", edit(lambda one: one["cells"][0].update(outcome="ok")), "`cells.0.outcome` should"),
        ("report", "summary.json", edit(lambda one: one["cells"][1].update(folder="../x")), "leads elsewhere"),
        ("merge", "lock.json", lambda path: path.write_text("[]"), "lock.json: the document should be a mapping"),
        ("merge", "events.jsonl", lambda path: path.unlink(), "events.jsonl: is missing"),
        ("diagnose", f"{ATTEMPT}/evidence.json", edit(lambda one: one.pop("ending")), "`ending` is missing"),
        ("diagnose", f"{ATTEMPT}/evidence.json", edit(lambda one: one.update(format=2)), "has format 2.* Upgrade"),
        ("diagnose", f"{ATTEMPT}/bench.json", pipe, "bench.json: is not a file"),
        ("report", f"{ATTEMPT}/repro/sent.jsonl", cut, "sent.jsonl:3: is cut short"),
        ("report", f"{ATTEMPT}/repro/case.json", edit(lambda one: one["playbook"].pop("serve")), "`playbook.serve` is"),
        ("report", f"{ATTEMPT}/repro/case.json", edit(lambda one: one["lock"]["nodes"]["a"].pop("gpus")), "a.gpus` is"),
    ],
)
def test_damage_is_named(run, name, file, damage, said):
    damage(run / file)
    with pytest.raises(BedError if name == "compare" else InputError, match=said):
        command(*COMMANDS[name])


def test_a_file_that_a_lost_node_left_cut_does_not_hide_the_rest(run, capsys):
    cut(run / ATTEMPT / "nodes/b/stacks/index.json")
    assert "fake crash" in command("diagnose", "run")["root_cause"]
    assert "index.json" in capsys.readouterr().err


@pytest.mark.parametrize("name", COMMANDS)
def test_keys_of_a_later_release_are_ignored(run, name):
    for path in run.rglob("*.json"):
        edit(lambda one: one.update(new_key={"a": 1}))(path)
    edit(lambda one: one["ending"].update(new_key=1))(run / ATTEMPT / "evidence.json")
    assert "crash" in json.dumps(command(*COMMANDS[name]))
