"""A user of the lab's hosts."""

import yaml

from tests.support.user import User, fake_command


class Remote(User):
    def __init__(self, folder, lab, account="alice"):
        super().__init__(folder, LOGNAME=account, SSH_AUTH_SOCK="")
        self.lab = lab
        self.account = account

    def topology(self, name="pair", jump=False, **changes):
        """The lab's own topology, launched natively unless the test needs Ray."""
        data = yaml.safe_load(self.lab.topology.read_text())
        nodes = {
            host.name: {"ssh": f"{self.account}@{host.jump_alias if jump else host.alias}"} for host in self.lab.hosts
        }
        return super().topology(name, **data | {"nodes": nodes, "launcher": "native"} | changes)

    def playbook(self, name="play.yaml", **changes):
        return super().playbook(name, **{"command": fake_command("/opt/fake_engine")} | changes)

    def leftovers(self):
        """Containers, processes, folders and links of this account's on the hosts."""
        script = f"""
            docker ps -aq --filter label=orchestrator.uid=$(id -u {self.account})
            ps -u {self.account} -o stat=,args= | grep -vE '^Z|sshd|dial-stdio|stranger'
            ls -d ~{self.account}/.cache/orchestrator/clusters/*/*/*
            find /tmp -maxdepth 1 -name 'orchestrator-*' -user {self.account}
        """
        return "".join(host.sh(f"({script}) 2>/dev/null", check=False).strip() for host in self.lab.hosts)

    def assert_nothing_left(self):
        assert self.processes() == {}
        assert self.leftovers() == ""
