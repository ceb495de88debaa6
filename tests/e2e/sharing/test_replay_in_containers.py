"""Bundles that are made on this machine and replayed in containers on the lab's hosts."""

import pytest

from tests.e2e.sharing.test_report import unpack
from tests.support.user import fake_command

pytestmark = pytest.mark.lab


def test_the_hosts_are_redacted_and_a_replay_cannot_write_to_their_caches(alice, lab):
    command = "sh -c 'touch $HOME/x; touch $HF_HUB_CACHE/x; uname -n; exec \"$@\"' sh " + fake_command(
        "/opt/fake_engine"
    )
    alice.matrix(alice.playbook(command=command, serve={"fake-crash-after": 1, "fake-only-rank": 0}), status=1)
    bundle = alice.json("report", "run")["bundle"]
    private = ["alice", *(name for host in lab.hosts for name in (host.alias, host.address))]
    assert [(name, word) for name, text in unpack(alice).items() for word in private if word in name + text] == []

    caches = "~alice/.cache/orchestrator/home/x ~alice/.cache/huggingface/hub/x"
    for host in lab.hosts:
        host.sh(f"rm {caches}")
    assert alice.json("replay", bundle, "--topology", "pair.yaml", "--yes")["result"] == "same"
    assert lab.hosts[0].sh(f"ls {caches} 2>/dev/null", check=False) == ""
    alice.assert_nothing_left()
