import json
from pathlib import Path

from orchestrator.hosts.pool import Host
from orchestrator.imaging.prune import mark_used, prune


def test_an_environment_in_use_is_kept_whatever_letters_its_path_has(here: Host) -> None:
    root = Path(here.facts.root)
    used, idle, node = root / "envs/aa", root / "envs/bb", root / "clusters/host/pair/0123abcd.a"
    for folder in (used, idle, node):
        folder.mkdir(parents=True)
    (node / "node.json").write_text(json.dumps({"python": f"{used}/bin/python"}))
    assert [one.kept_because for one in prune(here, 0, remove=True)] == ["a cluster uses it", None]
    assert used.exists() and not idle.exists()


def test_a_base_image_is_not_ours_for_being_named_like_ours(here: Host) -> None:
    mark_used(here, ["orchestrator/engine:1", "orchestrator/vllm:mine", "orchestrator/packages:0123abcd"], [])
    assert [one.name for one in prune(here, 0, remove=False)] == ["orchestrator/packages:0123abcd"]
