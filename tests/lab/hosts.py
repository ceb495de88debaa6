"""What a test holds: the lab, its hosts, and the faults that a host can suffer."""

import time
from dataclasses import dataclass
from pathlib import Path

from tests.lab.commands import LabError, docker, each

_RESET = """
iptables --flush
if [ "$engine" ]; then
    [ -S /run/docker.sock ] && [ -d "/proc/$(cat /run/docker.pid)" ] || lab-engine start
    docker ps --all --quiet | xargs -r docker rm --force --volumes || true
fi
while pkill -KILL -u alice,bob; do sleep 0.02; done
# A process may have started a container before it died, or been removing one.
while [ "$engine" ] && left=$(docker ps --all --quiet) && [ "$left" ]; do
    docker rm --force --volumes $left || sleep 0.1
done
rm -rf /root/.cache/orchestrator /home/*/.cache/orchestrator
find /tmp /var/tmp /dev/shm /run/lock -mindepth 1 -maxdepth 1 \\( -user alice -o -user bob \\) -exec rm -rf {} +
"""


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    gateway: str
    """This machine's address, as the host sees it."""
    container: str
    engine: bool

    @property
    def alias(self) -> str:
        return f"lab-{self.name}"

    @property
    def jump_alias(self) -> str:
        return f"{self.alias}-jump"

    def sh(self, script: str, user: str = "root", check: bool = True) -> str:
        """The output of a bash script run in the user's home. It makes no SSH login."""
        home = "/root" if user == "root" else f"/home/{user}"
        return docker("exec", "-u", user, "-w", home, self.container, "bash", "--norc", "-c", script, check=check)

    def logins(self) -> int:
        """Accepted SSH logins since the host was made. Compare two counts."""
        return sum(line.startswith("Accepted ") for line in self.sh("cat /var/log/sshd.log").splitlines())

    def containers(self) -> list[str]:
        """The names of the containers in the host's engine, stopped ones too."""
        return sorted(self.sh("docker ps --all --format '{{.Names}}'").split()) if self.engine else []

    def processes(self, user: str = "alice") -> dict[int, str]:
        """The user's command lines by pid, including SSH sessions and processes in containers."""
        rows = (line.split(None, 3) for line in self.sh("ps -eww -o user:32=,pid=,stat=,args=").splitlines())
        return {int(pid): command for owner, pid, state, command in rows if owner == user and state[0] != "Z"}

    def pause(self) -> None:
        """Freezes every process. The kernel still accepts connections and acknowledges data."""
        docker("pause", self.container)

    def resume(self) -> None:
        if self._state() == "paused":
            docker("unpause", self.container)

    def kill(self) -> None:
        """Ends every process at once. Files and the address are kept for `start`."""
        self.resume()
        docker("kill", self.container)
        docker("wait", self.container)

    def start(self) -> None:
        """Starts or resumes the host if need be, and returns when sshd and Docker answer."""
        state = self._state()
        if state != "running":
            docker("unpause" if state == "paused" else "start", self.container)
        deadline = time.monotonic() + 120
        while not self.sh("cat /run/sshd.pid", check=False).strip().isdigit():
            if self._state() != "running" or time.monotonic() > deadline:
                raise LabError(f"{self.name} did not start. `docker logs {self.container}` says why.")
            time.sleep(0.2)

    def cut_off(self) -> None:
        """Silently drops packets to and from this machine. The other hosts and the bastion still get through."""
        self.sh(f"iptables -A INPUT -s {self.gateway} -j DROP && iptables -A OUTPUT -d {self.gateway} -j DROP")

    def reconnect(self) -> None:
        self.sh("iptables --flush")

    def drop_ssh(self) -> None:
        """Ends every SSH session. sshd goes on listening, and nothing that a session started is signalled."""
        self.sh("""
            pids=$(pgrep -x 'sshd|sshd-session' | grep -vxF "$(cat /run/sshd.pid)")
            kill -KILL $pids 2>/dev/null
            for pid in $pids; do while [ -d /proc/$pid ]; do sleep 0.01; done; done
        """)

    def restart_docker(self) -> None:
        """Restarts the engine, which stops its containers."""
        self.sh("lab-engine stop && lab-engine start")

    def reset(self) -> None:
        script = f"set -e; [ -s /run/sshd.pid ]; engine={'yes' if self.engine else ''}{_RESET}"
        try:
            self.sh(script)
        except LabError:  # The host is paused, killed or still starting.
            self.start()
            self.sh(script)

    def _state(self) -> str:
        return docker("inspect", "--format", "{{.State.Status}}", self.container).strip()


@dataclass(frozen=True)
class Lab:
    folder: Path
    hosts: list[Host]
    bastion: Host

    @property
    def topology(self) -> Path:
        return self.folder / "lab.yaml"

    @property
    def jump_topology(self) -> Path:
        """The same hosts, reached through the bastion."""
        return self.folder / "jump" / "lab.yaml"

    @property
    def ssh_config(self) -> Path:
        return self.folder / "ssh_config"

    @property
    def key(self) -> Path:
        """The private key of alice, bob and root."""
        return self.folder / "id_ed25519"

    @property
    def known_hosts(self) -> Path:
        return self.folder / "known_hosts"

    def reset(self) -> None:
        """Undoes every fault. Removes containers, orchestrator's cache, and alice's and bob's processes and temp files.

        Images stay.
        """
        each(Host.reset, [self.bastion, *self.hosts])
