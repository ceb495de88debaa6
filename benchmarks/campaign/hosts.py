"""What is on the hosts, as their root sees it: a stranger's things, which must stay, and the run's, which must go."""

import time

from tests.lab import Host, Lab
from tests.lab.commands import each
from tests.lab.images import BASE

# Under the run's own account, and with the Python that its nodes have.
_PLANT = f"""
idle='import signal, sys; signal.signal(15, lambda *_: sys.exit()); signal.pause()'
pgrep -u alice -f 'strange[r]-process' >/dev/null ||
    setsid --fork python3 -c "$idle" "$name-process" </dev/null >/dev/null 2>&1
docker start $name >/dev/null 2>&1 ||
    docker run --detach --name $name --network none {BASE} python3 -c "$idle" $name-container >/dev/null
"""
_LOOK = """
docker ps --all --format 'container {{.Names}} {{.ID}} {{.State}}'
ps -eww -o user:32=,stat=,pid=,args= | awk '$2 !~ /^Z/ && ($1 == "alice" || /strange[r]-/) {$2 = ""; print}'
ls -d ~alice/.cache/orchestrator/clusters/*/*/* /tmp/orchestrator-* 2>/dev/null
true
"""
_SETTLE = 5.0


class Hosts:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self._strangers: dict[Host, set[str]] = {}

    def reset(self) -> None:
        self.lab.reset()
        each(self.plant_stranger, self.lab.hosts)

    def plant_stranger(self, host: Host) -> None:
        """Also after a fault that has itself ended the stranger."""
        host.sh(f"name=stranger{_PLANT}", user="alice")
        deadline = time.monotonic() + 30
        # A process, a container and its process.
        while len(found := {line for line in host.sh(_LOOK).splitlines() if "stranger" in line}) != 3:
            assert time.monotonic() < deadline, f"{host.name}: the stranger did not start: {found}"
        self._strangers[host] = found

    def differences(self) -> tuple[list[str], list[str]]:
        """What is left of the run, and what is gone of the stranger. SSH sessions get a moment to close."""
        deadline = time.monotonic() + _SETTLE
        while True:
            left, gone = [], []
            for host, text in zip(self.lab.hosts, each(lambda one: one.sh(_LOOK), self.lab.hosts), strict=True):
                lines = set(text.splitlines())
                left += [f"{host.name}: {line[:200]}" for line in sorted(lines - self._strangers[host])]
                gone += [f"{host.name}: {line}" for line in sorted(self._strangers[host] - lines)]
            closing = all("sshd" in line or "dial-stdio" in line or " attach " in line for line in left)
            if not left or not closing or time.monotonic() > deadline:
                return left, gone
