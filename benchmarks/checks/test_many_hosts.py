"""sshd's default limits hold with many hosts behind one bastion."""

import pytest

from tests import lab as labs
from tests.support.remote import Remote

pytestmark = pytest.mark.lab
COUNT = 16
"""Above sshd's ten sessions and ten unfinished logins."""


@pytest.fixture(scope="module")
def many(session_lab):
    yield labs.up(hosts=COUNT, engines=False)
    labs.up(hosts=2)


def test_a_matrix_on_many_hosts_logs_in_once_to_each(many, tmp_path):
    alice, everyone = Remote(tmp_path / "alice", many), (*many.hosts, many.bastion)
    before = [host.logins() for host in everyone]
    assert alice.matrix(alice.playbook(topology=alice.topology(jump=True, runtime="process")))[0]["outcome"] == "pass"
    assert [host.logins() - 1 for host in everyone] == before
    alice.assert_nothing_left()


def test_many_proxy_commands_get_through(many, tmp_path):
    alice = Remote(tmp_path / "alice", many)
    proxy = f"ssh -F {many.ssh_config} -W %h:%p {many.bastion.alias}"
    (alice.folder / "config").write_text(f"ProxyCommand {proxy}\nInclude {many.ssh_config}\n")
    states = alice.json("status", alice.topology(ssh={"config": "config"}))["nodes"]
    assert [node["state"] for node in states] == ["down"] * COUNT
