"""Only `providers/`, `spec/` and a bundle's templates know one runtime from another by its name."""

import ast
from pathlib import Path
from typing import get_args

import pytest

import orchestrator
from orchestrator.spec.topology import Topology

ROOT = Path(orchestrator.__file__).parent
RUNTIMES = get_args(Topology.model_fields["runtime"].annotation)


def comparisons(source):
    """Return the lines that compare something called a runtime with a name, or choose by it from a mapping."""

    def names_one(node):
        return any(isinstance(one, ast.Constant) and one.value in RUNTIMES for one in ast.walk(node))

    def is_runtime(node):
        return "runtime" in ast.unparse(node).lower()

    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            hit = any(names_one(side) and any(is_runtime(one) for one in sides if one is not side) for side in sides)
        elif isinstance(node, ast.Match):
            hit = is_runtime(node.subject) and any(names_one(case.pattern) for case in node.cases)
        else:
            hit = isinstance(node, ast.Subscript) and names_one(node.value) and is_runtime(node.slice)
        found += [node.lineno] if hit else []
    return found


@pytest.mark.parametrize(
    "line",
    [
        "topology.runtime == 'docker'",
        "'process' != record['runtime']",
        "record.get('runtime') in ('docker', 'process')",
        "{'docker': 1, 'process': 2}[topology.runtime]",
        "match topology.runtime:\n    case 'docker': pass",
    ],
)
def test_the_search_finds_each_way_to_compare(line):
    assert comparisons(line) == [1]


@pytest.mark.slow
def test_no_other_code_compares_a_runtimes_name():
    def outside(pattern, *owners):
        return [path for path in ROOT.rglob(pattern) if not any(path.is_relative_to(ROOT / one) for one in owners)]

    paths = outside("*.py", "providers", "spec")
    assert len(paths) > 300
    assert [f"{path.relative_to(ROOT)}:{line}" for path in paths for line in comparisons(path.read_text())] == []
    templates = {path.name: path.read_text().replace("'", '"') for path in outside("*.j2", "report/bug")}
    assert [name for name, text in templates.items() if any(f'= "{one}"' in text for one in RUNTIMES)] == []
