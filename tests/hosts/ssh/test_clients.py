"""Commands through paramiko, a master of our own and the user's master, against real sshd."""

import os
import pty
import select
import shutil
import subprocess
import sys
import termios
import time
from contextlib import closing
from pathlib import Path

import pytest

from orchestrator.errors import BedError, LinkError
from orchestrator.hosts.fanout import fan_out
from orchestrator.hosts.pool import Pool
from orchestrator.hosts.ssh import keys, openssh
from tests.hosts.ssh.conftest import ACCOUNT
from tests.support.user import eventually

pytestmark = pytest.mark.slow
NAMED, SHARED = "IdentityFile @/id", "ControlPath @/shared"
# Ends the sshd that serves this very command.
CUT = "p=$$; until grep -q sshd /proc/$p/comm; do p=$(cut -d' ' -f4 /proc/$p/stat); done; kill -9 $p; cat"


@pytest.fixture
def site(site, monkeypatch):
    site.allow_sessions()
    site.key("id")
    site.sh("cp id.pub allowed")
    monkeypatch.setattr(openssh, "_PATIENCE_S", 0.1)
    monkeypatch.delenv("SSH_ASKPASS_REQUIRE", raising=False)
    return site


@pytest.fixture
def pool(site):
    with Pool() as pool:
        yield pool


def only_ssh_can_ask(site, monkeypatch):
    """An unprivileged sshd checks no password, so the question is a passphrase, of which paramiko has a wrong one."""
    site.sh("ssh-keygen -p -a 1 -N sesame -f id")
    (site.folder / "ask").write_text('#!/bin/sh\necho "$1" >>"$0.log"\necho sesame\n')
    (site.folder / "ask").chmod(0o700)
    monkeypatch.setenv(keys.PASSPHRASE, "wrong")
    monkeypatch.setenv("SSH_ASKPASS", str(site.folder / "ask"))


def questions(site):
    return len((site.folder / "ask.log").read_text().splitlines())


def open_master(site, *lines, host="gpu"):
    options = site.configure(*lines, NAMED, SHARED)
    site.start("ssh", "-F", options.config, "-NM", host, stderr=subprocess.DEVNULL)
    eventually((site.folder / "shared").exists)
    return options


def own_masters(site):
    """Return the command lines of our masters, their tethers and their questions."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            argv = (entry / "cmdline").read_text(errors="replace").split("\0")
        except OSError:
            continue
        if str(site.folder / "config") in argv and "-S" in argv:
            found.append(argv)
    return found


@pytest.fixture(params=["paramiko", "our master", "the user's master"])
def shell(request, site, pool, monkeypatch):
    if request.param == "our master":
        only_ssh_can_ask(site, monkeypatch)
    return pool.shell("gpu", open_master(site) if request.param == "the user's master" else site.configure(NAMED))


def test_words_input_errors_and_status_survive_the_trip(site, shell):
    words = ["a b", "'\"$HOME`", "\n~.", "é", ""]
    assert shell.run(["printf", "%s\\0", *words]).text.split("\0")[:-1] == words
    data = os.urandom(4 << 20)
    for status in (0, 3, 255):
        result = shell.run(["sh", "-c", f"cat; echo oh >&2; exit {status}"], data)
        assert (result.status, result.stdout == data, result.stderr) == (status, True, "oh")
    assert shell.run(["echo", "unread"], data).text == "unread\n"
    with closing(shell.open(["cat"])) as command:
        assert command.is_open() and command.wait(0.05) is None
        command.stream.shutdown(1)
        assert command.wait(10) == 0
        eventually(lambda: not command.is_open())


def test_closed_commands_give_their_sessions_back(site, shell):
    for _ in range(25):
        shell.open(["cat"]).close()
    assert site.connections <= 3


def test_a_lost_link_has_no_status_and_the_next_command_logs_in_again(shell):
    with closing(shell.open(["cat"])) as bystander:
        with pytest.raises(LinkError, match="link was lost"):
            shell.run(["sh", "-c", CUT])
        assert bystander.wait(5) is None
        eventually(lambda: not bystander.is_open())
    assert shell.run(["true"]).status == 0


def test_forty_commands_are_open_at_once_on_four_connections(site, shell):
    assert shell.run(["true"]).status == 0
    before = site.connections
    for _ in range(2):
        commands = fan_out(range(36), lambda _: shell.open(["cat"])).unwrap()
        commands |= {number: shell.open(["cat"]) for number in range(36, 40)}
        for number, command in commands.items():
            command.stream.sendall(bytes([number]))
            command.stream.shutdown(1)
            assert (command.stream.recv(1), command.wait(10)) == (bytes([number]), 0)
            command.close()
        assert site.connections == before + 3


@pytest.mark.parametrize("asks", [False, True])
@pytest.mark.parametrize("forced", ["echo hello; echo hello >&2; exec sh", "echo No entry; exit 1"])
def test_what_the_login_prints_is_skipped_or_explains_a_failure(site, pool, monkeypatch, forced, asks):
    site.settings = [f"ForceCommand {forced}"]
    if asks:
        only_ssh_can_ask(site, monkeypatch)
    shell = pool.shell("gpu", site.configure(NAMED))
    if "hello" in forced:
        result = shell.run(["echo", "hi"])
        assert (result.text, result.stderr) == ("hi\n", "")
    else:
        with pytest.raises(BedError, match=r"does not run `sh`: No entry|link was lost"):
            shell.run(["true"])


def test_a_host_that_allows_no_session_is_not_logged_in_to_without_end(site, pool):
    site.settings = ["MaxSessions 0"]
    with pytest.raises(BedError, match="even on a new connection"):
        pool.shell("gpu", site.configure(NAMED, "ConnectTimeout 2")).run(["true"])
    assert site.connections == 2


def test_the_users_master_is_used_without_a_login_and_stays_open(site):
    options = open_master(site)
    site.sh("rm id known")
    with Pool() as pool:
        assert pool.shell("gpu", options).run(["true"]).status == 0
    assert site.connections == 1
    site.sh("ssh -F config -O check gpu")


def test_a_full_master_with_no_other_way_in_says_so_after_one_try(site, pool):
    site.settings = ["MaxSessions 1"]
    shell = pool.shell("gpu", open_master(site, "ConnectTimeout 2"))
    site.sh("rm id")
    with closing(shell.open(["cat"])):
        errors = fan_out(range(8), lambda _: shell.open(["cat"])).errors
    assert len(errors) == 8 and site.connections == 2
    assert "Raise its MaxSessions" in str(errors[0]) and "no terminal" in str(errors[0])


def test_many_commands_ask_once_and_closing_leaves_nothing(site, monkeypatch):
    only_ssh_can_ask(site, monkeypatch)
    with Pool() as pool:
        shell = pool.shell("gpu", site.configure(NAMED, "ControlPersist 1h", "ControlMaster auto", SHARED))
        fan_out(range(8), lambda _: shell.run(["true"])).unwrap()
        argv = own_masters(site)[0]
        folder = Path(argv[argv.index("-S") + 1]).parent
        assert folder.stat().st_mode & 0o777 == 0o700
    assert (questions(site), own_masters(site), folder.exists()) == (1, [], False)


def test_ssh_follows_the_topologys_options_and_the_destination(site, pool, monkeypatch):
    only_ssh_can_ask(site, monkeypatch)
    odd = site.folder / "100% odd"
    odd.mkdir()
    shutil.move(site.folder / "id", odd)
    options = site.configure("Port 1", "User nobody-here", "StrictHostKeyChecking yes").model_copy(
        update={"key": str(odd / "id"), "known_hosts": str(odd / "known"), "accept_new_host_keys": True}
    )
    assert pool.shell(f"{ACCOUNT}@gpu:{site.listener.getsockname()[1]}", options).run(["true"]).status == 0
    assert (odd / "known").exists() and not (site.folder / "known").exists()


@pytest.mark.parametrize("users_master", [False, True])
def test_hosts_behind_a_bastion_share_one_login_to_it(site, pool, monkeypatch, users_master):
    site.key("plain")
    site.sh("cat plain.pub >> allowed")
    only_ssh_can_ask(site, monkeypatch)
    lines = ["Host a\nHostName localhost\nHost a b\nProxyJump gate\nControlPath none\nIdentityFile @/plain\nHost *"]
    if users_master:
        monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    options = open_master(site, *lines, host="gate") if users_master else site.configure(*lines, NAMED)
    fan_out("ab", lambda host: pool.shell(host, options).run(["true"])).unwrap()
    assert questions(site) == 1


def test_with_no_terminal_and_no_way_in_the_error_says_how_to_open_a_master(site, pool):
    site.settings = ["AuthenticationMethods publickey,password"]
    said = r"gpu: cannot log in as .*second factor \(password\).*no terminal.*ControlPath.*`ssh -fNM -F \S+ -- gpu`"
    with pytest.raises(BedError, match=said):
        pool.shell("gpu", site.configure(NAMED)).run(["true"])
    assert own_masters(site) == []


def test_a_key_exchange_that_paramiko_lacks_goes_through_ssh(site, pool):
    site.settings = ["KexAlgorithms sntrup761x25519-sha512@openssh.com"]
    options = site.configure(NAMED, "StrictHostKeyChecking yes")
    shell = pool.shell("gpu", options)
    with pytest.raises(BedError, match="Host key verification failed"):
        shell.run(["true"])
    site.sh('echo "* $(cat host.pub)" > known')
    assert shell.run(["true"]).status == 0


def test_a_refused_key_keeps_its_plain_error(site, pool):
    site.settings = ["AuthenticationMethods publickey"]
    site.sh("rm allowed")
    with pytest.raises(BedError, match=r"id was refused\. Add a key to ssh-agent.*`ssh.key`\.$"):
        pool.shell("gpu", site.configure(NAMED)).run(["true"])


@pytest.mark.parametrize("said", ["is unknown", "has changed"])
def test_a_host_key_that_is_refused_gets_no_second_try(site, pool, said):
    if said == "has changed":
        site.sh('echo "* $(cat ca.pub)" > known')
    with pytest.raises(BedError, match=said):
        pool.shell("gpu", site.configure(NAMED, "StrictHostKeyChecking yes")).run(["true"])
    assert site.connections == 1


CONTROLLER = """
import fcntl, sys, termios, time
from orchestrator.hosts.pool import Pool
from orchestrator.spec.topology import SshOptions

fcntl.ioctl(0, termios.TIOCSCTTY, 0)
with Pool() as pool:
    shell = pool.shell("gpu", SshOptions(config=sys.argv[1]))
    command = shell.open(["cat"])
    try:
        print("ready")
        time.sleep(60)
    except KeyboardInterrupt:
        print(shell.run(["echo", "cleaned up"]).text)
        time.sleep(60)
"""


@pytest.mark.parametrize("answered", [True, False])
def test_a_terminal_is_asked_once_and_ssh_outlasts_ctrl_c_but_not_its_controller(site, monkeypatch, answered):
    only_ssh_can_ask(site, monkeypatch)
    ours, theirs = pty.openpty()
    for end in (ours, theirs):
        site.stack.callback(os.close, end)
    shown = bytearray()

    def expect(text):
        deadline = time.monotonic() + 30
        while text not in shown:
            assert select.select([ours], [], [], max(0, deadline - time.monotonic()))[0], shown
            shown.extend(os.read(ours, 4096))

    argv = ["env", "--default-signal=INT", sys.executable, "-c", CONTROLLER, site.configure(NAMED).config]
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True) as controller:
        try:
            expect(b"Enter passphrase")
            if answered:
                os.write(ours, b"sesame\n")
                expect(b"ready")
                os.write(ours, b"\x03")
                expect(b"cleaned up")
                assert shown.count(b"Enter passphrase") == 1 and b"sesame" not in shown
                assert termios.tcgetattr(theirs)[3] & termios.ECHO
            argv = own_masters(site)[0]
        finally:
            controller.kill()
    eventually(lambda: not own_masters(site) and not Path(argv[argv.index("-S") + 1]).parent.exists(), 10)
