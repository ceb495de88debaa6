"""Which subnet links the hosts. The addresses are only planned with, and nothing contacts them."""

from ipaddress import IPv4Interface
from types import SimpleNamespace

import pytest

from orchestrator.plan.network import choose_addresses
from orchestrator.spec.topology import Topology

MANAGEMENT = ("192.0.2.2", "mgmt0")


def host(number, links):
    addresses = {**links, "mgmt0": "192.0.2.N/24"}.items()
    return SimpleNamespace(
        addresses=tuple((name, IPv4Interface(text.replace("N", str(number)))) for name, text in addresses),
        default_interface="mgmt0",
        ssh_address=None,
        hardware=None,
    )


def topology(nodes, **more):
    return Topology.model_validate({"name": "t", "nodes": nodes, "gpus": {"model": "B200"}, **more})


@pytest.mark.parametrize("fabric", ["infiniband", "tcp"])
@pytest.mark.parametrize(
    "links",
    [
        {"enxbe3af2b6059f": "169.254.3.1/24"},
        {"enp1s0f4u4": "16.1.15.2/30"},
        {"usb0": "169.254.77.N/16"},
        {"tmfifo_net0": "192.168.100.1/30"},
        {"tmfifo_net0": "192.168.100.N/24"},
        {"kube-ipvs0": "10.96.0.1/32"},
    ],
    ids=str,
)
def test_a_link_inside_the_server_is_not_the_clusters_subnet(fabric, links):
    facts = {"a": host(1, links), "b": host(2, links)}
    assert choose_addresses(topology({"a": "a", "b": "b"}, fabric=fabric), facts)["b"] == MANAGEMENT


def test_a_link_local_fabric_does_not_take_in_the_bmc():
    links = {"usb0": "169.254.3.1/24", "fast0": "169.254.80.N/16"}
    chosen = choose_addresses(
        topology({"a": "a", "b": "b"}, subnet="169.254.0.0/16"), {"a": host(1, links), "b": host(2, links)}
    )
    assert chosen == {"a": ("169.254.80.1", "fast0"), "b": ("169.254.80.2", "fast0")}


def test_nodes_on_one_host_are_not_two_hosts_with_one_address():
    links = {"fast0": "198.51.100.N/24", "fast1": "198.51.100.1N/24"}
    facts = {"a": host(1, links), "b": host(2, links), "c": host(2, links)}
    chosen = choose_addresses(topology({"a": "a", "b": "b", "c": "b"}, fabric="roce"), facts)
    assert [address for address, _ in chosen.values()] == ["198.51.100.1", "198.51.100.2", "198.51.100.12"]
