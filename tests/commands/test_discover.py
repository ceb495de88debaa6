"""`discover`, on sample hosts that were written from documentation."""

from dataclasses import replace

import pytest

from orchestrator.commands.discover import draft
from orchestrator.plan.images import check_topology
from orchestrator.plan.layout import fit
from orchestrator.spec.topology import load_topology
from tests.support.samples import Gpu, Interface, b200_pair, ethernet_b200_pair, gb10_pair


def written(folder, facts):
    """The text, and the topology once it has passed the checks that need no host."""
    text = draft({f"me@host{number}": one for number, one in enumerate(facts)}).text()
    (folder / "found.yaml").write_text(text)
    file = load_topology(str(folder / "found.yaml"))
    check_topology(file)
    assert fit(file.topology, file.topology.parallelism).nodes == len(facts)
    return text, file.topology


def discovered(folder, hosts):
    return written(folder, [host.facts(folder) for host in hosts])


def test_two_sparks(tmp_path):
    text, found = discovered(tmp_path, gb10_pair())

    assert (found.gpus.model, found.fabric, found.subnet) == ("GB10", "roce", "198.51.100.0/24")
    assert (found.nodes["spark-b"].address, found.runtime, found.parallelism.tp) == ("198.51.100.2", "docker", 2)
    assert "unified memory" in text and "198.51.100.2 at GID 5" in text and "WARNING" not in text


@pytest.mark.parametrize("fabric", ["roce", "infiniband"])
def test_two_hosts_with_eight_rails(tmp_path, fabric):
    text, found = discovered(tmp_path, b200_pair(fabric))

    assert (found.gpus.per_node, found.fabric, found.parallelism.tp, found.parallelism.pp) == (8, fabric, 8, 2)
    assert text.count("(not used)") == 4 and "WARNING" not in text


def test_links_that_stay_inside_a_server_are_not_its_fabric(tmp_path):
    hosts = ethernet_b200_pair()
    for host in hosts:
        host.interfaces["enxbe3af2b6059f"] = Interface("169.254.3.1/24")
    text, found = discovered(tmp_path, hosts)

    assert (found.fabric, found.subnet) == ("roce", "203.0.113.0/28")
    assert text.count("NVLink management, 100 Gb/s (not used)") == 8 and "WARNING" not in text


def test_a_gpu_in_mig_mode_is_named(tmp_path):
    host = b200_pair()[0]
    host.gpus[3].mig = "Enabled"
    assert "WARNING: b200-a has GPU 3 in MIG mode" in discovered(tmp_path, [host])[0]


def test_hosts_that_differ(tmp_path):
    first, second = gb10_pair()
    second.driver, second.docker_usable, second.verbs_devices = "575.57.08", False, False
    second.gpus *= 2
    text, found = discovered(tmp_path, [first, second])

    assert (found.fabric, found.runtime, found.gpus.per_node, found.image.version) == ("tcp", "process", 1, "0.11.1")
    assert "575.57.08 on spark-b" in text and "differ in GPUs" in text and "No RDMA port is usable on spark-b" in text


def test_a_host_without_a_driver_makes_it_cpu_only(tmp_path):
    first, second = gb10_pair()
    second.driver = None
    text, found = discovered(tmp_path, [first, second])

    assert (found.gpus, found.fabric) == (None, "tcp") and "couldn't communicate" in text


def test_an_unknown_gpu_is_declared_and_odd_names_stay_text(tmp_path):
    host = gb10_pair()[0]
    host.gpus = [Gpu("Odd: {x} #1 é", "8.6", 24576)]
    facts = replace(host.facts(tmp_path), hostname="no.example\u2028fabric: roce\nx: [")
    _, found = written(tmp_path, [facts])

    assert (found.gpus.model, found.gpus.capability, found.gpus.platform) == ("ODD: {X} #1 É", "8.6", "linux/arm64")
    assert (list(found.nodes), found.fabric) == (["no"], "tcp")


@pytest.mark.slow
def test_this_machine_into_a_new_file(user, tmp_path):
    user.env |= gb10_pair()[0].write(tmp_path)
    said = user.json("discover", "local", "-o", "mine.yaml")

    assert said["topology"]["nodes"] == {"spark-a": {}}
    assert "mine.yaml exists" in user.run("discover", "local", "-o", "mine.yaml", status=2).stderr
    (tmp_path / "file").touch()
    assert "is no folder" in user.run("discover", "local", "-o", str(tmp_path / "file/x.yaml"), status=2).stderr
    assert (user.folder / "mine.yaml").read_text() == said["yaml"]
    assert [path.name for path in user.folder.iterdir()] == ["mine.yaml"]


@pytest.mark.slow
def test_every_bad_or_unreachable_host_is_named(user):
    problems = user.json("discover", "local", "localhost", "a b", status=2)["problems"]
    assert "given twice" in problems[0] and "`a b` is not an ssh destination" in problems[1]

    (user.folder / "config").write_text("Host *\n  ProxyCommand false\n")
    problems = user.json("discover", "one", "local", "two", "--ssh-config", "config", status=3)["problems"]
    assert [problem.partition(":")[0] for problem in problems] == ["one", "two"]
