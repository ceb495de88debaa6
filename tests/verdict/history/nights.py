"""Nightly run folders, with all that a history reads."""

import json

import yaml

from orchestrator.engines import load_playbook
from orchestrator.plan.cells import expand
from tests.support.runs import finished, row

START = 1_790_000_000
PLAYBOOK = {"version": 1, "topology": "here.yaml", "model": "some/model", "image": {"ref": "main"}}
TOPOLOGY = {"version": 1, "nodes": {"a": {}}}
CRASH = {"signature": "cuda-0123", "root_cause": "CUDA error"}


def commit(number):
    return f"{number + 0xA0:02x}" * 20


def night(folder, number, cells, software=None, sets=(), playbook=None, name=None, **summary):
    """Unless `software` says otherwise, each night has a commit of its own."""
    run = folder / (name or f"night-{number}")
    (run / "inputs/topologies").mkdir(parents=True)
    (run / "inputs/playbook.yaml").write_text(yaml.safe_dump(PLAYBOOK | (playbook or {})))
    (run / "inputs/topologies/pair.yaml").write_text(yaml.safe_dump(TOPOLOGY))
    (run / "events.jsonl").write_text(json.dumps({"time": START + 86400 * number, "event": "run_started"}) + "\n")
    software = {"source": {"ref": "main", "commit": commit(number)}} if software is None else software
    lock = {"run": f"id{number}", "kind": "matrix", "clusters": {"k": software}, "set": list(sets)}
    finished(run, cells, lock, **summary)
    return run


def cell_ids(run):
    inputs = run / "inputs"
    return [one.id for one in expand(load_playbook(str(inputs / "playbook.yaml"), str(inputs / "topologies/pair")))]


def passing(throughput=100.0, name="base", **metrics):
    return row(name, metrics={"output_throughput": throughput, **metrics})


def lettered(letter, name="base"):
    """`.` passes, `x` crashes, `m` crashes in one repeat of two, `?` is inconclusive and `-` is skipped."""
    if letter in "xm":
        return row(name, "crash", **CRASH, attempts=["crash", "pass" if letter == "m" else "crash"])
    return passing(name=name) if letter == "." else row(name, "inconclusive" if letter == "?" else "skipped")
