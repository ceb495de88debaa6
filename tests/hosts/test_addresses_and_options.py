"""Choices that need no host: addresses, and container options for hardware that the lab lacks."""

from ipaddress import IPv4Interface
from types import SimpleNamespace

import pytest

from orchestrator.errors import InputError
from orchestrator.hosts.container import ContainerSpec, container_options
from orchestrator.hosts.docker_api import EngineRefusalError
from orchestrator.hosts.fanout import fan_out
from orchestrator.plan.network import choose_addresses
from orchestrator.spec.topology import Topology


def host(number, **more):
    interfaces = {"lo": "127.0.0.1/8", "docker0": "172.17.0.1/16", "wlan0": f"192.0.2.{number}/24"}
    interfaces |= more or {"enp1s0f1np1": f"198.51.100.{number}/24"}
    addresses = tuple((name, IPv4Interface(address)) for name, address in interfaces.items())
    arrived = f"192.0.2.{number}"
    return SimpleNamespace(addresses=addresses, default_interface="wlan0", ssh_address=arrived, hardware=None)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ("192.0.2.2", "wlan0")),
        ({"fabric": "roce"}, ("198.51.100.2", "enp1s0f1np1")),
        ({"subnet": "198.51.100.0/24"}, ("198.51.100.2", "enp1s0f1np1")),
        ({"nodes": {"a": {"ssh": "a", "address": "198.51.100.1"}, "b": "b"}}, ("198.51.100.2", "enp1s0f1np1")),
    ],
)
def test_the_address_follows_the_fabric(changes, expected):
    topology = Topology.model_validate({"name": "t", "nodes": {"a": "a", "b": "b"}} | changes)
    assert choose_addresses(topology, {"a": host(1), "b": host(2)})["b"] == expected


def test_a_host_outside_the_subnet_is_named_with_what_it_has():
    topology = Topology.model_validate({"name": "t", "nodes": {"a": "a", "b": "b"}, "subnet": "198.51.100.0/24"})
    with pytest.raises(InputError, match=r"^b: no interface holds .* 203.0.113.2/24 on ib0"):
        choose_addresses(topology, {"a": host(1), "b": host(2, ib0="203.0.113.2/24")})


def test_gpu_subsets_and_rdma_devices():
    spec = ContainerSpec("image", [], ["2", "3"], ["/dev/infiniband/uverbs0"], 1000)
    plain, cdi = container_options(spec, set(), cdi=False), container_options(spec, {"memlock"}, cdi=True)

    assert [(one["DeviceIDs"], one["Capabilities"]) for one in plain["device_requests"]] == [(["2", "3"], [["gpu"]])]
    assert [(one["Driver"], one["DeviceIDs"]) for one in cdi["device_requests"]] == [
        ("cdi", ["nvidia.com/gpu=2", "nvidia.com/gpu=3"])
    ]
    assert plain["devices"] == ["/dev/infiniband/uverbs0:/dev/infiniband/uverbs0:rwm"]
    assert (plain["ulimits"], cdi["ulimits"]) == ([{"Name": "memlock", "Soft": -1, "Hard": -1}], [])
    assert "privileged" not in plain


def test_every_hosts_refusal_comes_in_one_error_of_that_kind():
    def refuse(host):
        raise EngineRefusalError(f"{host}: no", "no", 500)

    with pytest.raises(EngineRefusalError) as raised:
        fan_out("ab", refuse).unwrap()
    assert (str(raised.value), raised.value.status) == ("a: no\nb: no", 500)
