"""Certificates and second factors, as paramiko meets them."""

import threading

import paramiko
import pytest

from orchestrator.errors import BedError
from orchestrator.hosts.ssh import auth, keys

LOCK = "ssh-keygen -p -a 1 -N sesame -f id"
NAMED, ONLY, ELSEWHERE = "IdentityFile @/id", "IdentitiesOnly yes", "CertificateFile @/signed"
SET_UPS = {
    "a key file and its -cert.pub": ("", [NAMED]),
    "a key file and CertificateFile": ("mv id-cert.pub signed", [NAMED, ELSEWHERE]),
    "the agent's key and its -cert.pub": (f"ssh-add -k id; {LOCK}", [NAMED]),
    "the agent's key and CertificateFile": (f"ssh-add -k id; {LOCK}; mv id-cert.pub signed", [NAMED, ELSEWHERE]),
    "no key file, only CertificateFile": ("ssh-add -k id; rm id id.pub; mv id-cert.pub signed", [ELSEWHERE, ONLY]),
    "no .pub file": (f"ssh-add -k id; {LOCK}; rm id.pub", [NAMED, ONLY]),
    "both in the agent": ("ssh-add id; rm id*", []),
    "both in the agent, with IdentitiesOnly": (f"ssh-add id; {LOCK}; rm id-cert.pub", [NAMED, ONLY]),
    "only the certificate in the agent": ("ssh-add id; ssh-add -k -d id; rm id*", []),
}


@pytest.mark.parametrize(
    ("set_up", "kind"),
    [
        *((name, "ed25519") for name in SET_UPS),
        ("a key file and its -cert.pub", "rsa -b 2048"),
        ("the agent's key and its -cert.pub", "rsa -b 2048"),
        ("only the certificate in the agent", "rsa -b 2048"),
        ("the agent's key and CertificateFile", "ecdsa"),
    ],
)
def test_a_certificate_logs_in(site, set_up, kind):
    script, config = SET_UPS[set_up]
    site.certified_key(kind)
    site.sh(script)
    assert site.log_in(*config)


def test_an_expired_certificate_is_named_and_leaves_the_plain_key_its_turn(site):
    site.certified_key(valid="20200101:20200102")
    with pytest.raises(BedError, match=r"id-cert\.pub was refused"):
        site.log_in(NAMED)
    site.sh("cp id.pub allowed")
    assert site.log_in(NAMED)


def test_a_locked_key_brings_its_certificate_once_unlocked(site, monkeypatch):
    site.certified_key()
    site.sh(LOCK)
    monkeypatch.setenv(keys.PASSPHRASE, "sesame")
    assert site.log_in(NAMED)


def test_identities_only_offers_no_other_key_of_the_agent(site):
    site.certified_key()
    site.sh("ssh-add id")
    with pytest.raises(BedError, match="no key was found"):
        site.log_in(ONLY)


@pytest.mark.parametrize(
    ("methods", "said"),
    [
        ("publickey,password", r"id-cert\.pub was accepted, but the host wants a second factor \(password\)"),
        ("password", "the host takes no key, only password"),
        ("publickey,publickey", "was accepted, but the host wants a second key"),
    ],
)
def test_what_else_a_host_wants_is_named(site, methods, said):
    site.certified_key()
    site.settings = [f"AuthenticationMethods {methods}"]
    with pytest.raises(BedError, match=said):
        site.log_in(NAMED)


def test_two_keys_as_two_factors(site):
    site.certified_key()
    site.key("second")
    site.sh("cp second.pub allowed; ssh-add second")
    site.settings = ["AuthenticationMethods publickey,publickey"]
    assert site.log_in(NAMED)


@pytest.mark.parametrize("approved", [True, False])
def test_a_login_that_waits_for_approval_in_a_browser(site, monkeypatch, capsys, approved):
    """As in Tailscale's check mode, the banner comes first and the answer only after the user has acted on it."""
    for name, seconds in {"_PAUSE_S": 0.1, "_ANSWER_S": 0.5, "_APPROVAL_S": 20 if approved else 0.2}.items():
        monkeypatch.setattr(auth, name, seconds)

    class Checking(paramiko.ServerInterface):
        def get_banner(self):
            return "# To authenticate, visit:\x1b\n https://login.example/a/1\n", "en"

        def check_auth_none(self, username):
            threading.Event().wait(1)
            return paramiko.AUTH_SUCCESSFUL

    def serve(caller):
        transport = site.stack.enter_context(paramiko.Transport(caller))
        transport.add_server_key(paramiko.PKey.from_path(site.folder / "host"))
        transport.start_server(threading.Event(), Checking())

    site.serve = serve
    if approved:
        assert site.log_in()
    else:
        with pytest.raises(BedError, match=r"not approved.*https://login\.example/a/1"):
            site.log_in()
    assert "gpu says: # To authenticate, visit: https://login.example/a/1\n" in capsys.readouterr().err
