"""Real Slurm on this machine: a login node with sshd, three compute nodes, and the ordinary users alice and bob."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tests.lab import files, namespaces, programs
from tests.lab.commands import LabError, each, run, wait_until
from tests.lab.namespaces import Machines

LOGIN = "lab-login"
"""The login node's alias in the lab's SSH settings."""
PYTHON = "/opt/ray"
"""An environment with Ray and py-spy, on every node."""

_PACKAGES = {
    "mariadbd": "mariadb-server-core",
    "munged": "munge",
    "sbatch": "slurm-client",
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "slurmdbd": "slurmdbd",
    "ssh-keygen": "openssh-client",
    "/usr/sbin/sshd": "openssh-server",
}
_KILL = "while pkill -KILL --runstates D,R,S,T,t -u alice,bob; do sleep 0.02; done"
_TIDY = "find /tmp /var/tmp /dev/shm /run/lock -mindepth 1 -maxdepth 1 ! -user root -exec rm -rf {} +"


@dataclass(frozen=True)
class SlurmLab:
    machines: Machines

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.machines.nodes

    @property
    def topology(self) -> Path:
        return self.machines.folder / "lab.yaml"

    @property
    def ssh_config(self) -> Path:
        """It logs in as alice. `bob@lab-login` works too."""
        return self.machines.folder / "ssh_config"

    def home(self, user: str = "alice") -> Path:
        """Return where this machine sees the folder that is /home/USER on every node."""
        return self.machines.folder / "home" / user

    def prefix(self, user: str = "alice", node: str = "login") -> list[str]:
        """Return the words that run a command in the user's home, outside any job and without an SSH login."""
        home = "/" if user == "root" else f"/home/{user}"
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"]
        return [*self.machines.prefix(node), *become, "env", f"--chdir={home}"]

    def run(self, argv: Sequence[object], user: str = "alice", node: str = "login", **options: Any) -> str:
        """Return the command's output. The options are `check`, `timeout` and those of `subprocess.run`."""
        return run([*self.prefix(user, node), *argv], **options)

    def jobs(self, user: str | None = None) -> list[str]:
        """Return the ids of the jobs that are queued, running or still completing."""
        return self._admin("squeue", "--noheader", "--format=%i", *([f"--user={user}"] if user else [])).split()

    def processes(self, user: str = "alice") -> list[str]:
        """Return the user's live processes on the compute nodes, each as `NODE PID COMMAND`."""

        def on(node: str) -> list[str]:
            listing = self.machines.run(["ps", "-eww", "-o", "user:32=,pid=,stat=,args="], node)
            rows = (line.split(None, 3) for line in listing.splitlines())
            return [
                f"{node} {pid} {command}" for owner, pid, state, command in rows if owner == user and state[0] != "Z"
            ]

        return [process for found in each(on, self.nodes) for process in found]

    def cut(self, node: str) -> None:
        """Take the node's link down. Its processes go on, and it still sees the homes."""
        self.machines.link(node, "down")

    def heal(self, node: str) -> None:
        """Bring the link up, and return once the node takes jobs again."""
        self.machines.link(node, "up")

        def in_service() -> bool:
            state = self._states()[node]
            if state.startswith(("down", "drain", "fail")):
                self._admin("scontrol", "update", f"NodeName={node}", "State=RESUME", check=False)
            return state in ("idle", "mixed", "allocated")

        wait_until(in_service, f"{node} to take jobs")

    def preempt(self, job: str) -> None:
        """Submit a short job of bob's that needs the whole of one of this job's nodes, and has the right to it."""
        nodes = self._admin("squeue", "--noheader", f"--jobs={job}", "--format=%N").strip()
        node = self._admin("scontrol", "show", "hostnames", nodes).split()[0]
        flags = ["--partition=urgent", "--exclusive", f"--nodelist={node}", "--output=/dev/null"]
        self.run(["sbatch", *flags, "--wrap=true"], user="bob")

    def expire(self, job: str) -> None:
        """Move the job's time limit to now. Slurm ends it as TIMEOUT at its next check, within 30 s."""
        self._admin("scontrol", "update", f"JobId={job}", "EndTime=now+1")

    def reset(self) -> None:
        """End the users' jobs and processes, remove their temporary files, and heal every node. Homes stay."""
        for node in self.machines.cut_nodes():
            self.machines.link(node, "up")
        self.machines.run(["sh", "-c", _KILL], "login")
        if jobs := self.jobs():
            self._admin("scancel", *jobs, check=False)
        each(lambda name: self.machines.run(["sh", "-c", f"{_KILL}; {_TIDY}"], name), ["login", *self.nodes])
        each(self.heal, self.nodes)
        wait_until(lambda: not self.jobs(), "the cancelled jobs to end")

    def _states(self) -> dict[str, str]:
        return dict(
            line.split() for line in self._admin("sinfo", "--noheader", "--Node", "--format=%N %T").splitlines()
        )

    def _admin(self, *argv: str, check: bool = True) -> str:
        return self.machines.run(argv, check=check)


def unavailable() -> str:
    """Return why the lab cannot run on this machine, or an empty string."""
    return namespaces.unavailable("Slurm", _PACKAGES)


def is_up() -> bool:
    return _machines().is_up()


def up() -> SlurmLab:
    """Start the lab, unless it is up."""
    if reason := unavailable():
        raise LabError(reason)
    lab = SlurmLab(machines := _machines())
    with machines.locked():
        if machines.is_up():
            machines.copy_fake_engine()
            return lab
        apptainer, ray = each(lambda fetch: fetch(), [_apptainer, programs.ray_environment])
        machines.prepare()
        with namespaces.listener() as ssh:
            _write_files(lab, namespaces.port_of(ssh))
            machines.start({22: ssh}, APPTAINER=apptainer, RAY_ENVIRONMENT=ray)
    return lab


def down() -> None:
    _machines().remove()


def _machines() -> Machines:
    return Machines.of("slurm", nodes=3)


def _apptainer() -> Path:
    return programs.from_conda_forge("apptainer", "apptainer")


def _write_files(lab: SlurmLab, port: int) -> None:
    folder = lab.machines.folder
    files.public_key(folder / "id_ed25519")
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {files.public_key(folder / 'host_key')}")
    lab.ssh_config.write_text(f"""Host {LOGIN}
    HostName 127.0.0.1
    Port {port}
    User alice
    IdentityFile "{folder / "id_ed25519"}"
    IdentitiesOnly yes
    UserKnownHostsFile "{folder / "known_hosts"}"
""")
    topology = {
        "version": 1,
        "nodes": 2,
        "provider": {"slurm": {"login": LOGIN, "partition": "gpu", "time": "1h"}},
        "ssh": {"config": str(lab.ssh_config)},
        "runtime": "process",
        "launcher": "ray",
        "image": {"python": PYTHON},
    }
    lab.topology.write_text(yaml.safe_dump(topology, sort_keys=False, default_flow_style=None))
