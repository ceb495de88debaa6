import socket

from orchestrator.node.claims import Claims


def test_ports_in_a_row_pass_over_one_that_is_taken_and_are_kept():
    ours, theirs = Claims({}), Claims({})
    busy = theirs.reserve_ports({"free": (21_402, 1)})["free"]  # Below the ports that connections are given.
    with socket.create_server(("127.0.0.1", busy)):
        first = ours.reserve_ports({"kv": (busy - 2, 4)})["kv"]
        assert first > busy
        assert ours.reserve_ports({"kv": (busy - 2, 2)}) == {"kv": first}
        assert theirs.reserve_ports({"api": (first + 1, 1)})["api"] >= first + 4
