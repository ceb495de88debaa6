"""An sshd and an agent of the test's own on loopback."""

import getpass
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from orchestrator.hosts.pool import Pool
from orchestrator.hosts.ssh import keys
from orchestrator.spec.topology import SshOptions
from tests.support.user import eventually

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
# Started by root, sshd would need the system's /run/sshd.
ACCOUNT = "daemon" if os.getuid() == 0 else getpass.getuser()


class Site:
    """A host that trusts a certificate authority, and a user with an agent. `serve` is given each connection."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.serve = folder, stack, self.sshd
        self.settings, self.wrapper, self.connections = [], [], 0
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.callback(self.listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self.accept, daemon=True).start()
        self.start("ssh-agent", "-D", "-a", "agent", stdout=subprocess.DEVNULL)
        for name in ("host", "ca"):
            self.key(name)
        for path in (folder, folder / "host"):
            shutil.chown(path, ACCOUNT)
        eventually((folder / "agent").exists)

    def start(self, *argv, **options):
        child = self.stack.enter_context(subprocess.Popen(argv, cwd=self.folder, **options))
        self.stack.callback(child.terminate)

    def sh(self, script):
        env = {"PATH": os.environ["PATH"], "SSH_AUTH_SOCK": "agent"}
        subprocess.run(["sh", "-ec", script], cwd=self.folder, env=env, check=True, capture_output=True)

    def key(self, name, kind="ed25519"):
        self.sh(f"ssh-keygen -t {kind} -N '' -f {name}")

    def certified_key(self, kind="ed25519", valid="always:forever"):
        self.key("id", kind)
        self.sh(f"ssh-keygen -s ca -I test -n {ACCOUNT} -V {valid} id.pub")

    def accept(self):
        with suppress(OSError):
            while True:
                caller = self.stack.enter_context(self.listener.accept()[0])
                self.connections += 1
                self.serve(caller)

    def sshd(self, caller):
        here = self.folder
        settings = [f"HostKey {here}/host", f"TrustedUserCAKeys {here}/ca.pub", f"AuthorizedKeysFile {here}/allowed"]
        options = (f"-o{one}" for one in [*self.settings, *settings, "StrictModes no", "PermitUserRC no"])
        argv = [*self.wrapper, SSHD, "-i", "-E", "sshd.log", "-f", os.devnull, *options]
        self.start(*argv, stdin=caller, stdout=caller, user=None if self.wrapper else ACCOUNT)
        caller.close()

    def allow_sessions(self):
        """Root's stand-in has no shell, so its sshd gets a private view of the password file in which it has one."""
        if os.getuid() == 0:
            if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
                pytest.skip("as root, needs a mount namespace")
            accounts = Path("/etc/passwd").read_text()
            (self.folder / "passwd").write_text(re.sub(rf"(?m)^({ACCOUNT}:.*:).*", r"\1/bin/sh", accounts))
            become = f"setpriv --reuid={ACCOUNT} --regid={ACCOUNT} --clear-groups"
            script = f'mount --bind passwd /etc/passwd && exec {become} "$@"'
            self.wrapper = ["unshare", "--mount", "sh", "-c", script, "sh"]

    def configure(self, *lines):
        config = [
            *lines,
            f"HostName 127.0.0.1\nPort {self.listener.getsockname()[1]}\nIdentityFile @/absent",
            f"User {ACCOUNT}",
            "IdentityAgent @/agent\nUserKnownHostsFile @/known\nStrictHostKeyChecking accept-new",
        ]
        (self.folder / "config").write_text("\n".join(config).replace("@", str(self.folder)))
        return SshOptions(config=str(self.folder / "config"))

    def log_in(self, *lines):
        with Pool() as pool:
            shell = pool.shell("gpu", self.configure(*lines))
            return shell._connection.transport().is_authenticated()


@pytest.fixture
def site(monkeypatch):
    if not SSHD:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs sshd")
    for name in (keys.PASSPHRASE, "SSH_ASKPASS"):
        monkeypatch.delenv(name, raising=False)
    with ExitStack() as stack:
        yield Site(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
