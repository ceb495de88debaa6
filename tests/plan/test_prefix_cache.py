"""What keeps each kind of bench from an earlier one's prefix cache."""

import json

import pytest

from orchestrator.engines import load_playbook
from orchestrator.plan.commands import plan_cells
from orchestrator.plan.prefix_cache import isolation
from orchestrator.plan.tools import tool_argv

OWN = {"dataset-name": "custom", "dataset-path": "own.jsonl"}
VLLM = {"engine": "vllm", "command": None, "model": "m"}


def cell_of(user, **changes):
    (user.folder / "own.jsonl").write_text('{"prompt": "hello"}\n')
    (cell,) = plan_cells(load_playbook(str(user.folder / user.playbook(**changes))))
    return cell


@pytest.mark.parametrize(
    ("changes", "means"),
    [
        ({}, "none"),
        ({"bench": OWN}, "words"),
        (VLLM | {"bench": OWN}, "salt"),
        (VLLM | {"bench": {"tool": "vllm", "flags": {"dataset-name": "sonnet"}}}, "salt"),
        ({"bench": OWN | {"tool": "vllm"}, "model": "m"}, "restart"),
        (VLLM | {"bench": {"command": "evaluate {{ base_url }}"}}, "restart"),
        (VLLM | {"bench": {"command": "load {{ base_url }} --seed {{ seed }}"}}, "none"),
        (VLLM | {"bench": {"command": "evaluate {{ base_url }}"}, "serve": "--no-enable-prefix-caching"}, "none"),
        (VLLM | {"bench": OWN | {"extra-body": {"cache_salt": "warm"}}}, "none"),
    ],
)
def test_the_means_suits_the_engine_and_the_tool(user, changes, means):
    assert isolation(cell_of(user, **changes)) == means


def test_vllms_own_tool_sends_the_salt(user):
    argv = tool_argv(cell_of(user, **VLLM, bench=OWN | {"tool": "vllm", "extra-body": {"n": 1}}), "s-2", salted=True)
    assert json.loads(argv[argv.index("--extra-body") + 1]) == {"n": 1, "cache_salt": "s-2"}
