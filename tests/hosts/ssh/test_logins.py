"""SSH as people have it set up, against real sshd."""

import json
import os
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.hosts.fanout import fan_out
from orchestrator.hosts.pool import Pool
from orchestrator.spec.topology import SshOptions
from tests.support.user import eventually

pytestmark = pytest.mark.lab


@pytest.fixture
def home(alice, lab):
    """A user whose ~/.ssh knows the host keys, and whose topology names no SSH settings."""
    folder = alice.folder / ".ssh"
    folder.mkdir(mode=0o700)
    shutil.copy(lab.known_hosts, folder / "known_hosts")
    shutil.copy(lab.key, folder / "id_ed25519")
    alice.env["HOME"] = str(alice.folder)
    alice.topology(nodes={"a": f"alice@{lab.hosts[0].address}"}, ssh={}, runtime="process")
    return folder


def problem(alice, *args):
    """What `status` says of the first node: None if it got in."""
    child = alice.start("status", "pair.yaml", "--json", *args)
    out, err = child.communicate()
    assert "Traceback" not in err
    return json.loads(out)["nodes"][0]["problem"]


def test_include_proxyjump_and_proxycommand(alice, lab, home):
    (home / "conf.d").mkdir()
    (home / "config").write_text("Include conf.d/*\nHost *\n  User alice\n")
    (home / "conf.d/gpu").write_text(
        f"Host gate\n  HostName {lab.bastion.address}\n"
        f"Host jumped\n  HostName {lab.hosts[0].address}\n  ProxyJump gate\n"
        f"Host chained\n  HostName {lab.hosts[1].address}\n  ProxyJump gate,{lab.hosts[0].address}\n"
        f"Host piped\n  HostName {lab.hosts[1].address}\n"
        f"  ProxyCommand ssh -F {lab.ssh_config} -W %h:%p {lab.bastion.alias}\n"
    )
    for alias in ("jumped", "chained", "piped"):
        before = lab.bastion.logins()
        assert problem(alice, "--hosts", alias) is None
        assert lab.bastion.logins() == before + 1
    alice.assert_nothing_left()


def test_a_key_with_a_passphrase_from_the_environment_or_the_agent(alice, home, tmp_path_factory):
    key = home / "id_ed25519"
    subprocess.run(["ssh-keygen", "-q", "-p", "-N", "open sesame", "-f", key], check=True)
    assert "needs its passphrase" in problem(alice)
    alice.env["ORCHESTRATOR_SSH_PASSPHRASE"] = "open sesame"
    assert problem(alice) is None

    del alice.env["ORCHESTRATOR_SSH_PASSPHRASE"]
    line = tmp_path_factory.mktemp("agent") / "s"
    with subprocess.Popen(["ssh-agent", "-D", "-a", line], stdout=subprocess.DEVNULL) as agent:
        try:
            eventually(line.exists)
            alice.env["SSH_AUTH_SOCK"] = str(line)
            subprocess.run(["ssh-add", "-q", alice.lab.key], env=alice.env, check=True)
            assert problem(alice) is None
        finally:
            agent.terminate()


def test_a_key_named_in_the_topology(alice, lab, home):
    (home / "id_ed25519").rename(alice.folder / "ci.key")
    assert "cannot log in as alice" in problem(alice)
    alice.topology(nodes={"a": f"alice@{lab.hosts[0].address}:22"}, ssh={"key": "ci.key"}, runtime="process")
    assert problem(alice) is None


def test_an_unknown_host_key_is_accepted_only_on_request_and_a_changed_one_never(alice, lab, home):
    known = home / "known_hosts"
    known.write_text("# no newline at the end")
    assert "unknown" in problem(alice)
    assert problem(alice, "--accept-new-host-keys") is None
    subprocess.run(["ssh-keygen", "-q", "-H", "-f", known], check=True, capture_output=True)
    assert problem(alice) is None

    wrong = subprocess.run(["ssh-keygen", "-y", "-f", lab.key], check=True, capture_output=True, text=True).stdout
    known.write_text(f"@cert-authority *.example {wrong}{lab.hosts[0].address} {wrong}")
    (home / "config").write_text("StrictHostKeyChecking no\n")
    logins = lab.hosts[0].logins()
    assert f"remove the old key at {known}:2" in problem(alice, "--accept-new-host-keys")
    assert lab.hosts[0].logins() == logins


def test_any_words_survive_the_trip_and_commands_share_logins(lab):
    with Pool() as pool:
        before = lab.hosts[0].logins()
        shell = pool.shell(f"bob@{lab.hosts[0].alias}", SshOptions(config=str(lab.ssh_config)))

        @settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
        @given(st.lists(st.text(st.characters(exclude_characters="\0", codec="utf-8")), min_size=1, max_size=4))
        def check(words):
            result = shell.run(["printf", "%s\\0", *words])
            assert (result.text.split("\0")[:-1], result.stderr) == (words, "")

        check()
        assert lab.hosts[0].logins() == before + 1
        data = os.urandom(1 << 20)
        echoed = fan_out(range(25), lambda _: shell.run(["sh", "-c", "sleep 0.1; cat"], data).stdout).unwrap()
        assert set(echoed.values()) == {data}
        assert lab.hosts[0].logins() <= before + 4
