"""Mistakes that real vLLM would only report after its start."""

import pytest

from orchestrator.doctor.inside import quick
from orchestrator.engines import load_playbook
from orchestrator.imaging.software import provide
from orchestrator.plan.commands import plan_cells
from orchestrator.progress import Progress
from tests.doctor.inside.cluster import brief, examine, line_of, started

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(600)]


def test_bad_flags_and_a_tp_that_does_not_divide_the_heads(user):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    with started(user, user.topology(image={"version": "0.32.0"}, launcher="ray")) as cluster:
        cells = plan_cells(load_playbook(str(user.folder / user.write("get.yaml", topology="pair.yaml", model=model))))
        provide(cluster.topology, {name: node.host for name, node in cluster.nodes.items()}, cells, Progress())
        assert quick(cluster, ()) == []
        good = {"enforce-eager": True, "compilation-config": {"cudagraph_mode": "NONE"}}
        include = [
            {"launcher": "native", "parallelism.dp": 2},
            {"parallelism.tp": 2},
            {"serve.max-modle-len": 512, "serve.dtype": "float33"},
            {"serve.compilation-config.cudagraph_mode": "SOMETIMES"},
        ]
        found = examine(user, cluster, (), model=model, serve=good, matrix={"include": include})
    assert brief(found) == [
        (check, "error", line_of(user, "play.yaml", text))
        for check, text in (("layout", "tp: 2"), ("flags", "float33"), ("flags", "modle"), ("flags", "SOMETIMES"))
    ]
    assert "9 attention heads" in found[0].fact and "invalid choice" in found[1].fact
    assert "--max-model-len" in found[2].remedy
