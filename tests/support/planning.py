"""Write a playbook and plan it in this process."""

from pathlib import Path

import pytest

from orchestrator.engines import load_playbook
from orchestrator.errors import InputError
from orchestrator.plan.commands import plan_cells
from orchestrator.plan.describe import describe

BASE = "version: 1\ntopology: h100x8-tp\nmodel: a/b\n"
"""Three lines, so a test's own text starts on line 4."""


def write(folder, content, name="p.yaml"):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def cells(folder, text, base=BASE):
    return plan_cells(load_playbook(write(folder, base + text)))


def plan(folder, text, base=BASE):
    return describe(cells(folder, text, base))


def problems(folder, text, base=BASE):
    with pytest.raises(InputError) as caught:
        cells(folder, text, base)
    return [problem.replace(f"{folder}/", "") for problem in caught.value.problems]


def head_argv(folder, text, base=BASE):
    return plan(folder, text, base)["cells"][0]["nodes"][0]["commands"][-1]
