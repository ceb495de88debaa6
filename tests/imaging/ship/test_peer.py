"""The two ends of a direct transfer, on loopback."""

import socket
import sys

import pytest

from orchestrator.imaging.ship.direct import Peer, new_identity


@pytest.fixture
def sender(pool):
    identity = new_identity()
    job = {"identity": identity, "addresses": ["127.0.0.1"], "script": "printf weights", "layers": [], "patience": 5}
    peer = Peer(pool.local.open, sys.executable, "send", **job)
    return peer, identity, ("127.0.0.1", peer.hear()["ports"]["127.0.0.1"])


def receiver(pool, identity, endpoint):
    return Peer(
        pool.local.open, sys.executable, "receive", identity=identity, endpoints=[endpoint], number=0, argv=["cat"]
    )


def test_only_the_transfer_s_own_certificate_is_let_in(pool, sender):
    peer, identity, endpoint = sender
    assert receiver(pool, new_identity(), endpoint).hear() == {"connected": False}
    ours = receiver(pool, identity, endpoint)
    assert ours.hear() == {"connected": True}
    peer.tell(direct=[(0, [])], relay=None)
    assert list(iter(ours.hear, {}))[-1] == {"moved": 7, "status": 0, "output": "weights"}
    assert peer.command.wait(60) == 0


def test_the_listener_ends_when_the_controller_goes(sender):
    peer, _, endpoint = sender
    peer.command.stream.shutdown(socket.SHUT_WR)
    assert peer.command.wait(60) == 1
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(endpoint)
