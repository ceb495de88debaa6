"""Mistakes planted on the lab's hosts."""

import shlex
import time

import pytest

from orchestrator.doctor.inside import fabric, quick
from orchestrator.progress import Progress
from tests.doctor.inside.cluster import brief, examine, started
from tests.doctor.inside.model import SHARDS, write_model
from tests.support.remote import Remote
from tests.support.user import eventually

pytestmark = pytest.mark.lab
FOLDER = "/tmp/planted"


@pytest.fixture
def alice(tmp_path, lab, monkeypatch):
    one = Remote(tmp_path / "alice", lab)
    for name in ("ORCHESTRATOR_HOME", "SSH_AUTH_SOCK"):
        monkeypatch.setenv(name, one.env[name])
    return one


def quick_within(cluster, seconds):
    """The findings of a try that is fast enough. A busy machine can slow any one try."""

    def attempt():
        began, found = time.monotonic(), quick(cluster, ())
        return time.monotonic() - began < seconds and [found]

    return eventually(attempt, 120)[0]


def test_healthy_hosts_and_then_one_mistake_after_another(alice, lab):
    head, worker = lab.hosts
    files = write_model(alice.folder / "model").iterdir()
    script = "".join(f"; echo {path.read_bytes().hex()} | $unhex >{path.name}" for path in files)
    unhex = shlex.quote("import sys; sys.stdout.buffer.write(bytes.fromhex(input()))")
    for host in lab.hosts:
        host.sh(f"mkdir {FOLDER}; cd {FOLDER}" + script.replace("$unhex", f"python3 -c {unhex}"), user="alice")
    topology = alice.topology(launcher="ray", parallelism={"tp": 2}, mounts=[FOLDER], env={"PYTHONPATH": FOLDER})

    with started(alice, topology) as cluster:
        assert quick_within(cluster, 2) == []
        assert examine(alice, cluster, model=FOLDER) == []
        assert brief(fabric(cluster, Progress()).findings) == [("all-reduce", "not_checked", "host1, host2")]
        (no_vllm,) = examine(alice, cluster, (), model=FOLDER)
        assert brief([no_vllm]) == [("flags", "error", "host1")] and "No module named 'vllm'" in no_vllm.fact

        worker.sh(f"iptables -A INPUT -s {head.address} -p tcp --syn -j DROP")
        (one_way,) = quick_within(cluster, 3)
        assert brief([one_way]) == [("reach", "error", "host1")]
        assert f"to host2 at {worker.address}" in one_way.fact and "the other direction works" in one_way.fact
        worker.reconnect()

        worker.sh(f"cd {FOLDER}; rm {SHARDS[1]}; mkdir ray-2.9.0.dist-info", user="alice")
        (shard,), (version,) = examine(alice, cluster, model=FOLDER), quick(cluster, ())
        assert brief([shard, version]) == [("weights", "error", "host2"), ("versions", "error", "host2")]
        assert f"{SHARDS[1]} of {FOLDER} is missing" in shard.fact and "2.9.0 on host2" in version.fact
    alice.assert_nothing_left()


def test_a_small_dev_shm_and_an_image_without_verbs(alice, lab):
    worker, small = lab.hosts[1], "/mnt/small-shm"
    nodes = {host.name: {"ssh": f"alice@{host.alias}"} for host in lab.hosts}
    nodes["host2"]["mounts"] = [f"{small}:/dev/shm"]
    topology = alice.topology(nodes=nodes)
    worker.sh(f"mkdir -p {small} && mount -t tmpfs -o size=64m tmpfs {small}")
    try:
        with started(alice, topology) as cluster:
            (shm,) = quick(cluster, ())
            cluster.topology = cluster.topology.model_copy(update={"fabric": "roce"})
            rdma = [one.fact for one in quick(cluster, {"shm"}) if one.place == "host1"]
    finally:
        worker.sh(f"umount --lazy {small} && rmdir {small}")
    assert brief([shm]) == [("shm", "error", "host2")] and "64 MiB" in shm.fact
    assert "no /dev/infiniband/uverbs" in rdma[0] and "libibverbs does not load" in rdma[1]


def test_an_environment_without_ray(alice):
    """One that the user names, since Ray is added to any other."""
    with started(
        alice, alice.topology(runtime="process", launcher="ray", image={"python": "/usr/bin/python3"})
    ) as cluster:
        (found,) = quick(cluster, ())
        report = fabric(cluster, Progress())
    assert brief([found]) == [("versions", "error", "host1, host2")] and "has no Ray" in found.fact
    assert report.findings[0].severity == "not_checked" and "no Ray" in report.findings[0].fact
