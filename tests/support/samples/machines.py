"""Healthy pairs of hosts. Written from documentation: sizes, rates and PCI addresses are only plausible."""

from tests.support.samples.host import Gpu, Hca, Interface, SampleHost

RAILS = (0, 3, 4, 5, 6, 9, 10, 11)
"""The numbers of a B200 host's compute HCAs. mlx5_1 is for storage, and is a prefix of two of them."""


def gb10_pair():
    """Two DGX Sparks with one cable, in the second QSFP port. The RoCE v2 GID is at 3 on one and at 5 on the other."""
    return [_spark("spark-a", 1, gid_index=3), _spark("spark-b", 2, gid_index=5)]


def b200_pair(fabric="infiniband"):
    """Two hosts with eight B200s, a rail for each, and two dual-port cards for storage and management."""
    return [_b200("b200-a", 1, fabric), _b200("b200-b", 2, fabric)]


def ethernet_b200_pair():
    """Two HGX B200 hosts with one RoCE port. Their only InfiniBand devices are those that manage the NVSwitches."""
    hosts = b200_pair("roce")
    for host in hosts:
        host.interfaces = {name: host.interfaces[name] for name in ("mgmt0", "rail0")}
        host.hcas = {"mlx5_4": Hca("rail0", "0000:18:00.0")}
        host.hcas |= {f"mlx5_{n}": Hca(f"ibp5s0f{n}", f"0000:05:00.{n}", "InfiniBand", 100) for n in range(4)}
    return hosts


def _spark(name, number, gid_index):
    return SampleHost(
        hostname=name,
        machine="aarch64",
        driver="580.95.05",
        gpus=[Gpu("NVIDIA GB10", "12.1", None, ecc_errors=None)],
        interfaces={
            "enP7s7": Interface(f"192.0.2.{number}/24"),
            "enp1s0f0np0": Interface(None, state="down"),
            "enp1s0f1np1": Interface(f"198.51.100.{number}/24", mtu=9000),
            "enP2p1s0f0np0": Interface(None, state="down"),
            "enP2p1s0f1np1": Interface(f"203.0.113.{number}/24", mtu=9000),
        },
        default_interface="enP7s7",
        hcas={
            "rocep1s0f0": Hca("enp1s0f0np0", "0000:01:00.0", active=False),
            "rocep1s0f1": Hca("enp1s0f1np1", "0000:01:00.1", gid_index=gid_index),
            "roceP2p1s0f0": Hca("enP2p1s0f0np0", "0002:01:00.0", active=False),
            "roceP2p1s0f1": Hca("enP2p1s0f1np1", "0002:01:00.1", gid_index=gid_index),
        },
        meminfo={"MemTotal": 120 << 20, "MemFree": 110 << 20, "MemAvailable": 115 << 20},
    )


def _b200(name, number, fabric):
    layer, prefix, mtu = {"roce": ("Ethernet", "rail", 9000), "infiniband": ("InfiniBand", "ib", 4092)}[fabric]
    interfaces = {
        "mgmt0": Interface(f"192.0.2.{number}/24"),
        "mgmt1": Interface(None, state="down"),
        "storage0": Interface(f"198.51.100.{number}/24", mtu),
        "storage1": Interface(None, state="down"),
    }
    hcas = {
        "mlx5_1": Hca("storage0", "0000:29:00.0", layer, 400),
        "mlx5_2": Hca("storage1", "0000:29:00.1", layer, 400, active=False),
        "mlx5_7": Hca("mgmt0", "0000:aa:00.0", "Ethernet", 100),
        "mlx5_8": Hca("mgmt1", "0000:aa:00.1", "Ethernet", 100, active=False),
    }
    for rail, hca in enumerate(RAILS):
        interfaces[f"{prefix}{rail}"] = Interface(f"203.0.113.{16 * rail + number}/28", mtu)
        hcas[f"mlx5_{hca}"] = Hca(f"{prefix}{rail}", f"0000:{0x18 + 0x18 * rail:02x}:00.0", layer, 400)
    return SampleHost(
        hostname=name,
        machine="x86_64",
        driver="580.95.05",
        gpus=[Gpu("NVIDIA B200", "10.0", 183359, fabric_state="Completed", fabric_status="Success") for _ in RAILS],
        interfaces=interfaces,
        default_interface="mgmt0",
        hcas=hcas,
        meminfo={"MemTotal": 2015 << 20, "MemFree": 1900 << 20, "MemAvailable": 1980 << 20},
        devices=["/dev/gdrdrv"],
        nvidia_params='EnableStreamMemOPs: 1\nRegistryDwords: "PeerMappingOverride=1;"\n',
    )
