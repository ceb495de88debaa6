"""sshd's default limits hold with sixteen hosts behind one bastion."""

import pytest

from tests import lab as labs
from tests.hosts.remote import Remote

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def sixteen(session_lab):
    yield labs.up(hosts=16, engines=False)
    labs.up(hosts=2)


def test_a_matrix_on_sixteen_hosts_logs_in_once_to_each(sixteen, tmp_path):
    alice, everyone = Remote(tmp_path / "alice", sixteen), (*sixteen.hosts, sixteen.bastion)
    before = [host.logins() for host in everyone]
    assert alice.matrix(alice.playbook(topology=alice.topology(jump=True, runtime="process")))[0]["outcome"] == "pass"
    assert [host.logins() - 1 for host in everyone] == before
    alice.assert_nothing_left()


def test_sixteen_proxy_commands_get_through(sixteen, tmp_path):
    alice = Remote(tmp_path / "alice", sixteen)
    proxy = f"ssh -F {sixteen.ssh_config} -W %h:%p {sixteen.bastion.alias}"
    (alice.folder / "config").write_text(f"ProxyCommand {proxy}\nInclude {sixteen.ssh_config}\n")
    states = alice.json("status", alice.topology(ssh={"config": "config"}))["nodes"]
    assert [node["state"] for node in states] == ["down"] * 16
