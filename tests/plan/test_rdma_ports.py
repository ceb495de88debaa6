"""Each node's ports, address, variables and devices, on sample hosts that were written from documentation."""

import json

import pytest

from orchestrator.cluster.start import hardware_env
from orchestrator.engines import load_playbook
from orchestrator.engines.launch import flag_argv
from orchestrator.engines.vllm.launch import per_node_variables
from orchestrator.plan.commands import plan_cells, plan_cluster, plan_server
from orchestrator.plan.network import choose_addresses
from orchestrator.plan.rdma import choose_ports, nvlink_env, with_port_lists
from orchestrator.plan.sites import assumed_sites
from orchestrator.providers.hosts.place import container_devices
from orchestrator.spec.topology import Topology
from tests.support.samples import Gpu, Hca, Interface, b200_pair, ethernet_b200_pair, gb10_pair

RAILS = "=mlx5_0:1,mlx5_3:1,mlx5_4:1,mlx5_5:1,mlx5_6:1,mlx5_9:1,mlx5_10:1,mlx5_11:1"
BOTH_HALVES = ["roceP2p1s0f1:1", "rocep1s0f1:1"]


def topology(fabric="roce", model="GB10", **changes):
    data = {"name": "t", "nodes": {"a": "a", "b": "b"}, "fabric": fabric, "gpus": {"model": model}}
    return Topology.model_validate(data | changes)


def chosen(host, folder, interface="enp1s0f1np1"):
    return [port.name for port in choose_ports("roce", interface, host.facts(folder).hardware)]


def test_sparks_use_both_halves_of_the_port_and_no_gid_index(tmp_path):
    facts = {name: host.facts(tmp_path) for name, host in zip("ab", gb10_pair(), strict=True)}

    assert [host.hardware.rdma[-1].routable_gids[0].index for host in facts.values()] == [3, 5]
    assert choose_addresses(topology(), facts)["b"] == ("198.51.100.2", "enp1s0f1np1")
    assert hardware_env(topology(), "enp1s0f1np1", facts["b"]) == {
        "NCCL_IB_HCA": "=roceP2p1s0f1:1,rocep1s0f1:1",
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,NET",
        "RAY_memory_monitor_refresh_ms": "0",
    }
    assert hardware_env(topology("tcp", "NEW"), "enP7s7", facts["b"]) == {"RAY_memory_monitor_refresh_ms": "0"}
    assert choose_ports("roce", "enP7s7", facts["a"].hardware) == ()
    assert choose_ports("infiniband", "enp1s0f1np1", facts["a"].hardware) == ()


def test_sparks_keep_their_link_local_addresses(tmp_path):
    hosts = dict(zip("ab", gb10_pair(), strict=True))
    for number, host in enumerate(hosts.values(), 1):
        host.interfaces["enp1s0f1np1"].address, host.interfaces["enP2p1s0f1np1"].address = (
            f"169.254.{number}.9/16",
            None,
        )
    facts = {name: host.facts(tmp_path) for name, host in hosts.items()}
    assert choose_addresses(topology(), facts)["b"] == ("169.254.2.9", "enp1s0f1np1")


def test_a_spark_leaves_out_another_cable_and_a_half_that_cannot_route(tmp_path):
    host = gb10_pair()[0]
    host.hcas["rocep1s0f0"].active, host.interfaces["enp1s0f0np0"] = True, Interface("192.0.2.129/25")
    assert chosen(host, tmp_path) == BOTH_HALVES
    host.interfaces["enP2p1s0f1np1"].address = None
    assert chosen(host, tmp_path) == ["rocep1s0f1:1"]
    host.hcas["rocep1s0f1"].gid_index = None
    assert chosen(host, tmp_path) == []


@pytest.mark.parametrize(("fabric", "interface"), [("roce", "rail0"), ("infiniband", "ib0")])
def test_eight_rails_without_storage_or_management(tmp_path, fabric, interface):
    host = b200_pair(fabric)[0]
    host.devices += ["/dev/nvidia-caps-imex-channels/channel0", "/dev/nvidia-nvswitch0"]
    facts, cluster = host.facts(tmp_path), topology(fabric, "B200")
    other = b200_pair(fabric)[1].facts(tmp_path)

    assert choose_addresses(cluster, {"a": facts, "b": other})["a"] == ("203.0.113.1", interface)
    for through in (interface, "mgmt0"):
        env = hardware_env(cluster, through, facts)
        assert env["NCCL_IB_HCA"] == RAILS and "RAY_memory_monitor_refresh_ms" not in env
    for_gpus = ("/dev/gdrdrv", "/dev/nvidia-caps-imex-channels/channel0")
    assert container_devices(topology("tcp"), facts) == for_gpus
    assert container_devices(cluster, facts) == (*facts.rdma_devices, *for_gpus) and len(facts.rdma_devices) == 13
    assert container_devices(topology("tcp", gpus=None), facts) == ()


def card(bus, functions=4, gbps=100, **files):
    return {
        f"ib{bus}_{n}": Hca(f"ib{bus}f{n}", f"0000:{bus}:00.{n}", "InfiniBand", gbps, files=files)
        for n in range(functions)
    }


@pytest.mark.parametrize(
    ("capability", "hcas", "usable"),
    [
        ("10.0", card(15), 0),
        ("10.3", card(15) | card(16, functions=1), 1),
        ("10.0", card(15, functions=2, vpd="\0VA8MLX:MN=MLNX:SMDL=SW_MNG:MODL=C7010Z"), 0),
        ("9.0", card(15), 4),
        ("10.0", card(15, physfn=""), 4),
        ("10.0", card(15, gbps=400), 4),
        ("10.3", card(15, gbps=200) | card(16, gbps=200), 8),
    ],
    ids=["bridge", "beside a slow rail", "by its VPD", "Hopper", "SR-IOV", "rails in a guest", "rails of four planes"],
)
def test_ports_that_manage_nvlink_are_no_fabric(tmp_path, capability, hcas, usable):
    host = ethernet_b200_pair()[0]
    host.gpus, host.hcas = [Gpu("NVIDIA", capability, 183359)] * 8, hcas
    assert len(choose_ports("infiniband", "mgmt0", host.facts(tmp_path).hardware)) == usable


def test_nccl_is_kept_off_them_on_any_fabric(tmp_path):
    assert hardware_env(topology("tcp", "B200"), "mgmt0", ethernet_b200_pair()[0].facts(tmp_path)) == {
        "NCCL_IB_HCA": "^=mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1"
    }
    assert nvlink_env(gb10_pair()[0].facts(tmp_path).hardware) == {}


DEEPEP, NIXL = {"all2all-backend": "deepep_low_latency"}, {"kv-transfer-config": {"kv_connector": "NixlConnector"}}


@pytest.mark.parametrize(
    ("env", "flags", "command", "added"),
    [
        ({}, {"all2all-backend": "allgather_reducescatter"}, None, {}),
        ({}, DEEPEP | NIXL, None, {"NVSHMEM_HCA_LIST": RAILS[1:], "UCX_NET_DEVICES": RAILS[1:]}),
        ({"VLLM_ALL2ALL_BACKEND": "pplx"}, {}, None, {"NVSHMEM_HCA_LIST": RAILS[1:]}),
        ({}, {}, "serve --moe-a2a-backend deepep", {"NVSHMEM_HCA_LIST": RAILS[1:]}),
        ({"NCCL_IB_HCA": "=mlx5_1,mlx5_2:2"}, NIXL, None, {"UCX_NET_DEVICES": "mlx5_1:1,mlx5_2:2"}),
        ({"NCCL_IB_HCA": "=<a.rdma_ports>"}, NIXL, None, {"UCX_NET_DEVICES": "<a.rdma_ports>"}),
        ({"NCCL_IB_HCA": "mlx5"}, DEEPEP | NIXL, None, {}),
        ({"UCX_NET_DEVICES": "all", "NVSHMEM_HCA_PE_MAPPING": "mlx5_0:1:8"}, DEEPEP | NIXL, None, {}),
    ],
)
def test_nvshmem_and_ucx_get_the_ports_of_nccl(env, flags, command, added):
    env = {"NCCL_IB_HCA": RAILS} | env
    assert with_port_lists(env, [*flag_argv(flags), command or ""]) == env | added


def test_a_plan_shows_each_node_its_own_list_for_deepep(tmp_path):
    text = "{version: 1, topology: b200x16-dp-ep, model: /m, serve: {all2all-backend: deepep_low_latency}}"
    (tmp_path / "p.yaml").write_text(text)
    [cell] = plan_cells(load_playbook(str(tmp_path / "p.yaml")))
    for node in plan_server(cell, assumed_sites(cell.topology)).nodes:
        assert node.env["NVSHMEM_HCA_LIST"] == f"<{node.name}.rdma_ports>"


def test_gpu_states_are_read(tmp_path):
    host = b200_pair()[0]
    host.gpus[1].users, host.gpus[1].ecc_errors, host.gpus[1].fabric_state = [(7, "a, b", 512)], 2, "In Progress"
    first, second, *_ = host.facts(tmp_path).hardware.gpus

    assert (first.users, first.memory_mib, first.fabric_state) == ((), 183359, "Completed")
    assert (second.users[0].name, second.ecc_errors, second.fabric_state) == ("a, b", 2, "In Progress")
    host.driver = None
    assert "couldn't communicate" in host.facts(tmp_path).hardware.gpu_problem


def test_the_users_values_win_and_stay_on_their_node():
    nodes = {"a": {"ssh": "a", "env": {"NCCL_IB_HCA": "mine", "NCCL_IB_TC": "106"}}, "b": "b"}
    cluster = topology(nodes=nodes, env={"NCCL_DEBUG": "WARN"})
    head, worker = envs = [plan.env for plan in plan_cluster(cluster, assumed_sites(cluster)).nodes]

    assert (head["NCCL_IB_HCA"], worker["NCCL_IB_HCA"]) == ("mine", "=<b.rdma_ports>")
    assert (worker["NCCL_DEBUG"], worker["RAY_memory_monitor_refresh_ms"]) == ("WARN", "0")
    kept = per_node_variables(envs)
    assert {"NCCL_IB_HCA", "NCCL_IB_TC", "HF_HUB_CACHE"} <= set(kept) and "NCCL_DEBUG" not in kept


@pytest.mark.slow
def test_a_run_gives_each_node_its_ports(user, tmp_path):
    """The nodes are on loopback. The sample has no verbs library, so the check for one is waived."""
    user.env |= b200_pair()[0].write(tmp_path)
    cluster = user.topology(fabric="infiniband", gpus={"model": "B200"}, parallelism={"tp": 2}, waive=["rdma-runtime"])
    [cell] = user.matrix(user.playbook(topology=cluster))

    assert [node["env"]["NCCL_IB_HCA"] for node in json.loads(user.read(cell, "commands.json"))["nodes"]] == [RAILS] * 2
