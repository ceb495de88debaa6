import pytest

from orchestrator import paths
from orchestrator.engines import load_playbook
from orchestrator.errors import InputError
from orchestrator.spec.starter import copy_shipped


@pytest.mark.parametrize("name", paths.shipped_names("playbooks"))
def test_a_copy_keeps_its_comments_and_uses_the_copied_topology(tmp_path, name):
    copies = copy_shipped(name, None, tmp_path / "new folder")
    shipped = (paths.shipped("playbooks") / f"{name}.yaml").read_text().splitlines()
    changed = set(copies.playbook.read_text().splitlines()) - set(shipped)
    assert changed == {f"topology: ./{copies.topology.name}"}
    assert copies.topology.read_bytes() == (paths.shipped("topologies") / copies.topology.name).read_bytes()
    assert [file.document.path for file in load_playbook(str(copies.playbook)).topologies.values()] == [copies.topology]


def test_a_lost_copy_is_not_replaced_by_the_shipped_topology(tmp_path):
    copies = copy_shipped("quickstart", "gb10x2-tp-roce", tmp_path)
    assert copies.placeholders == ["spark-a", "spark-b"]
    copies.topology.unlink()
    with pytest.raises(InputError, match=r"quickstart.yaml:3: `./gb10x2-tp-roce.yaml` is no file"):
        load_playbook(str(copies.playbook))


def test_nothing_is_overwritten(tmp_path):
    first = copy_shipped("quickstart", None, tmp_path)
    for path in (first.playbook, first.topology):
        path.write_text("edited")
    with pytest.raises(InputError, match=r"quickstart.yaml: exists"):
        copy_shipped("quickstart", "h100x8-tp", tmp_path)
    assert copy_shipped("cpu-frozen-rank", None, tmp_path).kept_topology
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["cpu-frozen-rank", "local", "quickstart"]
    assert first.playbook.read_text() == first.topology.read_text() == "edited"


@pytest.mark.parametrize(("playbook", "topology", "listed"), [("x", None, "quickstart"), ("quickstart", "x", "local")])
def test_a_wrong_name_lists_the_shipped_ones(tmp_path, playbook, topology, listed):
    with pytest.raises(InputError, match=f"Use one of: .*{listed}"):
        copy_shipped(playbook, topology, tmp_path / "out")
    assert not list(tmp_path.iterdir())
