"""Mistakes planted in the files, and in sample hosts that were written from documentation."""

import pytest
import yaml

from orchestrator.doctor.hosts import CheckInput, check_hosts
from orchestrator.engines import load_playbook
from orchestrator.plan.commands import plan_cells
from tests.support.samples import b200_pair, ethernet_b200_pair, gb10_pair

SPARKS = {"gpus": {"model": "GB10"}, "fabric": "roce", "parallelism": {"tp": 2}}
B200S = {"gpus": {"model": "B200", "per_node": 8}, "fabric": "infiniband", "parallelism": {"dp": 16}}


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    return {"GB10": [host.facts(folder) for host in gb10_pair()], "B200": [host.facts(folder) for host in b200_pair()]}


@pytest.fixture
def examine(tmp_path, healthy):
    """`plant` changes the second host. Other keywords are the playbook's."""

    def run(machines=SPARKS, plant=None, topology=None, **playbook):
        model = machines["gpus"]["model"]
        facts = list(healthy[model])
        if plant:
            second = (gb10_pair if model == "GB10" else b200_pair)()[1]
            plant(second)
            facts[1] = second.facts(tmp_path)
        serve = {"gpu-memory-utilization": 0.8} | playbook.pop("serve", {})
        files = {
            "t.yaml": {"nodes": {"a": "a", "b": "b"}, **machines, **(topology or {})},
            "p.yaml": {"topology": "t.yaml", "image": {"version": "0.33.0"}, "model": "/m", "serve": serve, **playbook},
        }
        for name, data in files.items():
            (tmp_path / name).write_text(yaml.safe_dump({"version": 1, **data}, sort_keys=False))
        loaded = load_playbook(str(tmp_path / "p.yaml"))
        cells = plan_cells(loaded)
        case = CheckInput(
            cells[0].topology, loaded.topologies["t.yaml"].document, dict(zip("ab", facts, strict=True)), loaded, cells
        )
        return check_hosts(case)

    return run


def change(path, **values):
    def plant(host):
        target = eval(path, {"host": host})
        for name, value in values.items():
            setattr(target, name, value)

    return plant


def only_ethernet(host):
    vars(host).update(vars(ethernet_b200_pair()[1]))


def on_b(**node):
    return {"nodes": {"a": "a", "b": {"ssh": "b", **node}}}


@pytest.mark.parametrize("machines", [SPARKS, B200S])
def test_healthy_hosts_get_no_finding(examine, machines):
    assert examine(machines) == []


MISTAKES = {
    "1 one VLLM_HOST_IP for all": (
        {"env": {"VLLM_HOST_IP": "198.51.100.1"}},
        "host-ip",
        "error",
        "know b as 198.51.100.2",
    ),
    "2 an interface that a node lacks": (
        {"env": {"GLOO_SOCKET_IFNAME": "eth0"}},
        "interface",
        "error",
        "no such interface",
    ),
    "2 the management interface": (
        {"env": {"NCCL_SOCKET_IFNAME": "enP7"}},
        "interface",
        "warning",
        "is on enp1s0f1np1",
    ),
    "3 a variable on one node only": (
        {"topology": on_b(env={"NCCL_P2P_DISABLE": "1"})},
        "env-placement",
        "warning",
        "not on a",
    ),
    "3 a variable in the command": (
        {"engine": "custom", "command": "env NCCL_IB_TC=106 vllm serve /m"},
        "env-placement",
        "warning",
        "never see it",
    ),
    "4 no RDMA device": ({"plant": change("host", hcas={})}, "rdma", "error", "no RDMA device"),
    "4 RDMA turned off": ({"env": {"NCCL_IB_DISABLE": "1"}}, "rdma", "error", "turns RDMA off"),
    "4 a copied device name": ({"env": {"NCCL_IB_HCA": "mlx5_0"}}, "rdma", "error", "matches no active device"),
    "4 a prefix that takes more": (
        {"machines": B200S, "env": {"NCCL_IB_HCA": "mlx5_1"}},
        "rdma",
        "warning",
        "mlx5_10, mlx5_11",
    ),
    "6 a driver older than the image": (
        {"machines": B200S, "plant": change("host", driver="570.86.15")},
        "driver",
        "error",
        "needs driver 580",
    ),
    "6 another GPU": (
        {"plant": change("host.gpus[0]", name="NVIDIA H100", capability="9.0")},
        "hardware",
        "error",
        "not GB10",
    ),
    "8 fewer GPUs": ({"machines": B200S, "plant": lambda host: host.gpus.pop()}, "hardware", "error", "offers 7"),
    "9 a budget over unified memory": ({"serve": {"gpu-memory-utilization": 0.97}}, "memory", "error", "0.89 or less"),
    "9 the page cache": (
        {"plant": lambda host: host.meminfo.update(MemFree=20 << 20)},
        "memory",
        "warning",
        "drop_caches",
    ),
    "9 Ray's memory monitor": ({"env": {"RAY_memory_monitor_refresh_ms": "250"}}, "memory", "warning", "monitor is on"),
    "11 a pinned GID index": ({"env": {"NCCL_IB_GID_INDEX": "3"}}, "gid-index", "error", "on b"),
    "11 an empty GID index": ({"env": {"NCCL_IB_GID_INDEX": ""}}, "gid-index", "error", "reads as 0"),
    "11 unequal MTUs": (
        {"plant": change("host.interfaces['enp1s0f1np1']", mtu=1500)},
        "mtu",
        "error",
        "1500 on enp1s0f1np1 of b",
    ),
    "12 an address that is not the node's": (
        {"topology": on_b(address="198.51.100.9")},
        "host-ip",
        "error",
        "no interface holds",
    ),
    "12 a loopback address": ({"topology": on_b(address="127.0.0.1")}, "host-ip", "error", "no other host can reach"),
    "13 a leftover process": (
        {"plant": change("host.gpus[0]", users=[(4242, "VLLM::EngineCore", 90000)])},
        "gpu-busy",
        "error",
        "pid 4242",
    ),
    "13 a port in use": ({"serve": {"port": 22}}, "ports", "error", "port 22 is in use on a"),
    "14 JSON quoted twice": ({"serve": {"cc": "'{\"level\": 3}'"}}, "json-flags", "error", "not JSON"),
    "15 no Fabric Manager": (
        {"machines": B200S, "plant": change("host.gpus[3]", fabric_state="In Progress")},
        "fabric-setup",
        "error",
        "fabricmanager",
    ),
    "15 no IBGDA": (
        {
            "machines": B200S,
            "plant": change("host", devices=[], nvidia_params=""),
            "serve": {"all2all-backend": "deepep_low_latency"},
        },
        "fabric-setup",
        "error",
        "IBGDA",
    ),
    "MIG": ({"machines": B200S, "plant": change("host.gpus[2]", mig="Enabled")}, "hardware", "error", "-i 2 -mig 0"),
    "NVLink's ports as the fabric": ({"machines": B200S, "plant": only_ethernet}, "rdma", "error", "mlx5_0 (NVLink"),
    "NVLink's ports in a list": (
        {"machines": B200S, "plant": only_ethernet, "env": {"NCCL_IB_HCA": "mlx5"}},
        "rdma",
        "warning",
        "mlx5_0, mlx5_1, mlx5_2, mlx5_3 of b",
    ),
    "ECC errors": ({"machines": B200S, "plant": change("host.gpus[5]", ecc_errors=2)}, "gpu-health", "error", "GPU 5"),
    "a dead driver": ({"plant": change("host", driver=None)}, "hardware", "error", "couldn't communicate"),
    "no Docker": ({"plant": change("host", docker=None)}, "docker", "error", "not installed"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_mistake_gets_its_finding(examine, mistake):
    planted, check, severity, said = MISTAKES[mistake]
    found = examine(**planted)
    right = [one for one in found if (one.check, one.severity) == (check, severity) and said in str(one)]
    assert right, list(map(str, found))
    assert right[0].place and right[0].remedy


DESKTOP = (2817, "/usr/libexec/gnome-remote-desktop-daemon", 176)


@pytest.mark.parametrize(
    ("machines", "gpu", "severities"),
    [
        (SPARKS, {"users": [DESKTOP], "utilization": 4}, ["warning"]),
        (SPARKS, {"users": [DESKTOP, (7, "python", 1000), (8, "python", 1000)]}, ["error"]),
        (SPARKS, {"users": [(7, "python", None)]}, ["error"]),
        (SPARKS, {"users": [(7, "gpu_burn", 600)], "utilization": 96}, ["error"]),
        (B200S, {"users": [(7, "python", 600)], "used_mib": 620, "compute_mode": "Exclusive_Process"}, ["error"]),
        (B200S, {"used_mib": 9000}, ["error"]),
        (B200S, {"used_mib": 4, "mig": "Disabled"}, []),
    ],
)
def test_only_a_job_makes_a_gpu_too_busy_for_a_run(examine, machines, gpu, severities):
    found = examine(machines, change("host.gpus[0]", **gpu))
    assert [(one.check, one.severity) for one in found] == [("gpu-busy", severity) for severity in severities]


def test_mig_on_a_gpu_that_the_node_does_not_use(examine):
    half = B200S | {"gpus": {"model": "B200", "per_node": 4}, "parallelism": {"dp": 8}}
    assert examine(half, change("host.gpus[7]", mig="Enabled")) == []


def test_findings_point_at_the_line_and_come_together(examine, tmp_path):
    found = examine(plant=change("host.gpus[0]", ecc_errors=1), env={"NCCL_IB_DISABLE": "1"})
    line = (tmp_path / "p.yaml").read_text().splitlines().index("  NCCL_IB_DISABLE: '1'") + 1
    assert [(one.check, one.place) for one in found] == [("gpu-health", "b"), ("rdma", f"{tmp_path}/p.yaml:{line}")]


def test_a_variable_that_is_only_exported_in_the_shell(examine, monkeypatch):
    monkeypatch.setenv("NCCL_IB_TC", "106")
    assert [one.check for one in examine()] == ["env-placement"]
    assert examine(env={"NCCL_IB_TC": "106"}) == []
