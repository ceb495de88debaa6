"""Sample hosts, WRITTEN FROM DOCUMENTATION. None of it was captured from a GB10, a B200 or any RDMA device.

Change a sample's fields to plant a mistake, then read it with `facts`, or run a command in the environment that `write`
returns. The addresses are in the ranges reserved for documentation, and nothing may contact them.
"""

from tests.support.samples.host import Gpu, Hca, Interface, SampleHost
from tests.support.samples.machines import b200_pair, ethernet_b200_pair, gb10_pair

__all__ = ["Gpu", "Hca", "Interface", "SampleHost", "b200_pair", "ethernet_b200_pair", "gb10_pair"]
