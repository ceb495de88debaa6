"""What the summaries and the page say of roles and of engines."""

import json
import re
from xml.etree import ElementTree

import pytest
import typer

from orchestrator.cli.matrix import _conclude
from orchestrator.report import write_reports
from orchestrator.report.junit import junit
from orchestrator.report.markdown import markdown
from tests.support.runs import HOSTILE, finished, in_browser, measured, row

PLACES = "prefill-0 on a (GPUs 0,1), decode-0 on a (GPU 2) and b (GPU 0), router on a"


def with_roles(run, cell):
    jobs = {"a": {"prefill-0": "0,1", "decode-0": "2", "router": ""}, "b": {"decode-0": "0"}}
    nodes = []
    for node, gpus in jobs.items():
        (folder := run / cell["folder"] / "nodes" / node).mkdir(parents=True)
        nodes.append({"name": node, "env": {}, "jobs": []})
        for name in gpus:
            (folder / f"{name}.log").write_text(f"{name} says {HOSTILE}\n")
            env = {"CUDA_VISIBLE_DEVICES": gpus[name]}
            nodes[-1]["jobs"].append({"name": name, "role": name.partition("-")[0], "argv": [], "env": env})
    (run / cell["folder"] / "commands.json").write_text(json.dumps({"nodes": nodes}))
    return cell


@pytest.fixture
def summary(tmp_path, monkeypatch):
    """Two engines at two loads, of which one hangs."""
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    cells = [
        measured(tmp_path, f"{engine}-{load}", [tpot], axes={"bench.max-concurrency": load, "engine": engine})
        for engine, load, tpot in [("vllm", 1, 20), ("vllm", 8, 40), ("sglang", 1, 25)]
    ]
    for cell in cells:
        cell["metrics"] = cell["metrics"] | {"kv_transferred_tokens": 4096}
    culprit = {"role": "prefill", "replica": "prefill-0", "reason": "stuck", "folder": "cells/hung/1"}
    cells.append(row("hung", "hang", axes={"bench.max-concurrency": 8, "engine": "sglang"}, **culprit))
    return finished(tmp_path, [with_roles(tmp_path, cell) for cell in cells], folder=str(tmp_path))


def test_the_terminal_names_the_replica_and_sets_the_engines_side_by_side(summary, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    with pytest.raises(typer.Exit):
        _conclude(summary, json=False)
    lines = [re.split(" {2,}", line.strip()) for line in capsys.readouterr().out.splitlines()]
    assert (lines[2][-1], lines[3][-1]) == ("tokens", "4096")
    assert lines[6][:4] == ["hung", "8", "sglang", "hang in prefill-0"]
    assert lines[8][:3] == ["settings", "vllm out tok/s", "sglang out tok/s"]
    assert [line[:3] for line in lines[9:11]] == [
        ["bench.max-concurrency=1", "50.00", "40.00"],
        ["bench.max-concurrency=8", "25.00", "hang"],
    ]
    assert [f"roles: {PLACES}"] in lines


def test_markdown_and_junit_name_the_replica_its_place_and_the_kv_that_moved(summary):
    text = markdown(summary)
    assert "- **hang in prefill-0**, in `hung`\n" in text and f"- `hung` and 3 more: `{PLACES}`\n" in text
    assert "| 20 | 4096 | `vllm-1` |\n" in text and "| `bench.max-concurrency=8` | 25.00 | hang |" in text
    passed, *_, hung = ElementTree.fromstring(junit(summary, [])).iter("testcase")
    assert passed.findtext("system-out") == "kv_transferred_tokens: 4096"
    assert hung.find("failure").get("message") == "expected pass, got hang (hang in prefill-0)"
    assert hung.findtext("system-out") == f"roles: {PLACES}"


@pytest.mark.parametrize(
    ("failures", "sizes"),
    [
        ([("s-1", None), ("s-1-k", None), ("s-2", None)], [2, 1]),
        ([("s-1", None), ("s-1-k", None), ("s-1-other", None)], [2, 1]),
        ([("s-1", "decode"), ("s-1", "prefill"), ("s-1", None), ("s-1", "decode")], [2, 1, 1]),
    ],
)
def test_failures_are_one_cause_unless_their_kernels_or_roles_differ(tmp_path, failures, sizes):
    cells = [row(f"c{n}", "crash", signature=signature, role=role) for n, (signature, role) in enumerate(failures)]
    causes = re.findall(r"(?m)^- \*\*crash.* in `c\d`(?: and (\d) more)?$", markdown(finished(tmp_path, cells)))
    assert [1 + int(more or 0) for more in causes] == sizes


@pytest.mark.slow
def test_the_page_shows_the_roles_and_each_jobs_log_in_chromium(tmp_path, summary):
    write_reports(tmp_path, summary)
    script = """return {across: texts("#grid thead th"), badge: texts("#cell .badge"), culprit: texts(".culprit"),
        logs: all("#cell details").map(one => [one.firstChild.firstChild.textContent, one.open]),
        colours: new Set(all(".dot").map(dot => page.defaultView.getComputedStyle(dot).fill)).size,
        foreign: all("img").length, kv: (all("#grid button")[0].click(), texts("#cell dt").includes("KV tokens"))};"""
    assert in_browser(tmp_path, script) == {
        "across": ["engine →", "vllm", "sglang"],
        "badge": ["hang in prefill-0"],
        "culprit": ["prefill-0, which failed"],
        "logs": [["prefill-0 on a", True], ["decode-0 on a", False], ["router on a", False], ["decode-0 on b", False]],
        "colours": 2,
        "foreign": 0,
        "kv": True,
    }
