"""A run that has lost evidence proves nothing, and every command that reads it says what is gone."""

import json
import os
import shutil

import pytest

from orchestrator.errors import BedError, InputError
from orchestrator.store.gaps import log_bytes
from orchestrator.verdict.compare import compare_runs
from tests.store.formats.support import command, unpack
from tests.store.test_damaged_runs import cut, edit

PASSED, CRASHED = "cells/num-prompts-2-ac8b44/1", "cells/num-prompts-3-39207a/1"


@pytest.fixture
def run(tmp_path):
    folder = unpack("run", tmp_path)

    def record_sizes(summary):
        for cell in summary["cells"]:
            cell["log_bytes"] = [log_bytes(folder / attempt) for attempt in cell["folders"]]

    edit(record_sizes)(folder / "summary.json")
    return folder


@pytest.fixture
def whole(run):
    return shutil.copytree(run, run.with_name("whole"))


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    ("file", "damage", "outcomes"),
    [
        (f"{PASSED}/nodes/b/serve.log", remove, ["inconclusive", "crash"]),
        (f"{PASSED}/nodes/a/serve.log", cut, ["inconclusive", "crash"]),
        (f"{PASSED}/nodes/b", remove, ["inconclusive", "crash"]),
        (f"{PASSED}/nodes", remove, ["inconclusive", "crash"]),
        (f"{PASSED}/bench.json", remove, ["inconclusive", "crash"]),
        (f"{PASSED}/evidence.json", remove, ["inconclusive", "crash"]),
        (f"{PASSED}/requests.jsonl", remove, ["pass", "crash"]),
        (f"{CRASHED}/nodes/a/serve.log", remove, ["pass", "crash"]),
        (f"{CRASHED}/nodes/a/serve.log", cut, ["pass", "crash"]),
        (f"{CRASHED}/nodes/b/stacks/21918-1.txt", remove, ["pass", "crash"]),
        ("summary.json", remove, ["pass", "crash"]),
    ],
)
def test_diagnose_names_what_is_gone(run, capsys, file, damage, outcomes):
    damage(run / file)
    assert [cell["outcome"] for cell in command("diagnose", run)["cells"]] == outcomes
    place = str(run / file).removesuffix("/a/serve.log") if damage is cut else str(run / file)
    assert f"warning: {place}" in capsys.readouterr().err


def test_one_attempt_is_checked_too(run, capsys):
    remove(run / PASSED / "nodes/b/serve.log")
    assert command("diagnose", run / PASSED)["cells"][0]["outcome"] == "inconclusive"
    assert "nodes/b/serve.log: is missing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        (f"{PASSED}/bench.json", remove),
        (f"{PASSED}/bench.json", cut),
        (f"{PASSED}/bench.json", lambda path: path.write_text("{}")),
        (f"{PASSED}/bench.json", edit(lambda bench: bench.update(median_tpot_ms=float("nan")))),
        (f"{PASSED}/bench.json", edit(lambda bench: bench.update(output_throughput=0))),
        (f"{PASSED}/bench.json", edit(lambda bench: bench.update(finished=False))),
        (f"{PASSED}/nodes/a/serve.log", remove),
        ("cells", remove),
        ("lock.json", remove),
        ("summary.json", edit(lambda summary: summary["cells"][0].update(repeats=3))),
    ],
)
def test_damage_on_either_side_clears_nothing(run, whole, file, damage):
    damage(run / file)
    for pair in ((run, whole), (whole, run)):
        found = compare_runs(*pair)
        assert found.exit_status == 3 and found.problems[0].startswith(str(run))


@pytest.mark.parametrize("damage", [remove, cut])
def test_a_run_without_its_summary_is_damaged(run, whole, damage):
    damage(run / "summary.json")
    with pytest.raises(BedError, match=r"summary\.json"):
        compare_runs(run, whole)


def test_a_newer_run_is_not_damaged(run, whole):
    edit(lambda summary: summary.update(format=2))(run / "summary.json")
    with pytest.raises(InputError, match="Upgrade"):
        compare_runs(run, whole)


def test_a_baseline_needs_only_its_figures(run, whole):
    for path in run.glob("cells/*/*/*"):
        if path.name != "bench.json":
            remove(path)
    assert compare_runs(run, whole).exit_status == 0


@pytest.mark.slow
def test_a_run_against_a_damaged_baseline(user):
    playbook = user.playbook()
    (cell,) = user.matrix(playbook, out="base")
    assert cell["log_bytes"] == [log_bytes(user.folder / "base" / cell["folder"])]
    os.unlink(user.folder / "base" / cell["folder"] / "bench.json")
    user.matrix(playbook, "--baseline", "base", status=3)
    assert (
        "bench.json: is missing"
        in json.loads((user.folder / "run/summary.json").read_text())["comparison"]["problems"][0]
    )
