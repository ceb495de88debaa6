import json


def assert_the_frozen_rank_is_named(user, cell):
    assert cell["outcome"] == "hang" and "request 6 is stuck" in cell["reason"]
    assert json.loads(user.read(cell, "evidence.json"))["progress"]["idle_s"] < 30
    assert [(odd["node"], odd["rank"]) for odd in cell["odd_ranks"]] == [("node-b", "Worker_TP1")]
    assert "node-b" in cell["root_cause"]
    for node in ("node-a", "node-b"):
        assert any(
            "vllm/" in path.read_text()
            for path in (user.folder / "run" / cell["folder"]).glob(f"nodes/{node}/stacks/*.txt")
        )
    assert json.loads(user.read(cell, "ray-state.json"))["alive"] == 2
