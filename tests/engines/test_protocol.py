"""Only `engines/` knows one engine from another."""

import ast
from pathlib import Path
from typing import get_args

import pytest

import orchestrator
from orchestrator.engines import ENGINES
from orchestrator.spec.settings import Settings

ROOT = Path(orchestrator.__file__).parent


def comparisons(source):
    """Return the lines that compare something called an engine with a name, or look a name up in ENGINES."""

    def names_one(node):
        return any(isinstance(one, ast.Constant) and one.value in ENGINES for one in ast.walk(node))

    def is_engine(node):
        text = ast.unparse(node).lower()
        return any(word in text for word in ("engine", "package", "dialect", "title"))

    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            hit = any(
                names_one(side) and any(is_engine(other) for other in sides if other is not side) for side in sides
            )
        elif isinstance(node, ast.Match):
            hit = is_engine(node.subject) and any(names_one(case.pattern) for case in node.cases)
        elif isinstance(node, ast.Subscript):
            hit = ast.unparse(node.value) == "ENGINES" and names_one(node.slice)
        else:
            hit = (
                isinstance(node, ast.Call)
                and ast.unparse(node).startswith("isinstance(")
                and "engine," in ast.unparse(node)
            )
        found += [node.lineno] if hit else []
    return found


@pytest.mark.parametrize(
    "line",
    [
        "cell.settings.engine == 'vllm'",
        "'custom' != engine",
        "image.engine in ('vllm', 'sglang')",
        "cell.engine.source.package == 'sglang'",
        "ENGINES['sglang'].traits",
        "isinstance(cell.engine, Vllm)",
        "match settings.engine:\n    case 'vllm': pass",
    ],
)
def test_the_search_finds_each_way_to_compare(line):
    assert comparisons(line) == [1]


@pytest.mark.slow
def test_no_code_outside_the_engines_and_importers_compares_an_engines_name():
    paths = [path for path in ROOT.rglob("*.py") if path.relative_to(ROOT).parts[0] not in ("engines", "importers")]
    assert len(paths) > 300
    assert [f"{path.relative_to(ROOT)}:{line}" for path in paths for line in comparisons(path.read_text())] == []
    assert [
        path.name for path in ROOT.rglob("*.j2") if any(f'engine == "{name}"' in path.read_text() for name in ENGINES)
    ] == []


def test_a_playbook_can_name_every_engine_and_no_other():
    assert set(get_args(Settings.model_fields["engine"].annotation)) == set(ENGINES)
