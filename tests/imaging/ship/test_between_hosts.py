"""Real engines and real SSH."""

import os
import secrets
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator import interrupt
from orchestrator.errors import BedError
from orchestrator.hosts.facts import gather
from orchestrator.hosts.pool import Host
from orchestrator.imaging.ship import inspect_image, provide_models, ship_image
from orchestrator.imaging.ship.survey import STAGING
from orchestrator.plan.models import HubModel
from orchestrator.spec.topology import SshOptions
from tests.imaging.ship.support import Watched, noise, receiving_through, without_python, write

pytestmark = pytest.mark.lab
MB = 1_000_000
REPOSITORY = "orchestrator/ship-test"
CLEAN = """
docker images -qa --filter label=ship-test | xargs -r docker rmi --force
umount /home/alice/ship/small; rm -rf /home/alice/ship
"""


@pytest.fixture
def pair(lab, pool, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", "")
    shells = [Watched(pool.shell(f"alice@{host.alias}", SshOptions(config=str(lab.ssh_config)))) for host in lab.hosts]
    yield [Host(shell, replace(gather(shell, "ship"), hub="/home/alice/ship/hub"), pool) for shell in shells]
    for host in lab.hosts:
        host.sh(CLEAN, check=False)


def build(host, name, base="scratch", size=MB):
    host.sh(f"""
        set -e; folder=$(mktemp -d); cd $folder; head -c {size} /dev/urandom >data
        printf 'FROM {base}\\nLABEL ship-test="<é&>"\\nCOPY data /{secrets.token_hex(4)}\\n' >Dockerfile
        docker build -q --network none -t {name} . ; rm -r $folder
    """)
    return name


def loading_with(script):
    return lambda argv: ["sh", "-c", script] if argv == ["docker", "load"] else argv


def assert_quiet(lab):
    wait = "for _ in $(seq 50); do pgrep -u alice -f 'python3|docker (save|load)' >/dev/null || break; sleep 0.1; done"
    for host in lab.hosts:
        host.sh(wait)
        assert [one for one in host.processes().values() if "sshd" not in one and "dial-stdio" not in one] == []


@pytest.mark.parametrize("way", ["direct", "firewalled", "no python"])
def test_only_missing_layers_move(lab, pair, lines, way):
    source, target = map(without_python, pair) if way == "no python" else pair
    if way == "firewalled":
        lab.hosts[0].sh(f"iptables -A INPUT -s {lab.hosts[1].address} -j REJECT")
    route = "direct" if way == "direct" else "relay"
    base = build(lab.hosts[0], f"{REPOSITORY}:base", size=5 * MB)
    top = build(lab.hosts[0], f"{REPOSITORY}:top", base)
    for name, megabytes, how in [(base, 5, route), (top, 1, route), (top, 0, "present")]:
        shipment = ship_image(name, source, [source, target], lines)
        assert (shipment.name, shipment.deliveries[target].route, shipment.moved // MB) == (name, how, megabytes)
        assert inspect_image(target, name).content == inspect_image(source, name).content
    assert_quiet(lab)


def test_from_this_machine_s_engine_to_all_at_once(lab, pair, pool, lines, tmp_path):
    here, name = Host(pool.local, gather(pool.local, "ship", str(tmp_path)), pool), f"{REPOSITORY}:here"
    try:
        ship_image(build(lab.hosts[0], name, "orchestrator-lab/base"), pair[0], [here], lines)
        lab.hosts[0].sh(f"docker rmi {name}")
        shipment = ship_image(name, here, pair, lines)
    finally:
        subprocess.run(["docker", "rmi", name], capture_output=True, check=False)
    assert [(one.route, one.moved // MB) for one in shipment.deliveries.values()] == [("relay", 1)] * 2
    assert lab.hosts[1].sh(f"docker run --rm --network none {name} echo runs").strip() == "runs"


def test_a_load_that_fails_with_status_0_is_followed_by_the_whole_image(lab, pair, lines):
    source, target = pair[0], without_python(pair[1])
    ship_image(base := build(lab.hosts[0], f"{REPOSITORY}:base", size=5 * MB), source, [target], lines)
    once = "docker load; mkdir ~/ship 2>/dev/null && echo 'Error unpacking image x: content not found'; exit 0"
    target.shell.rewrite = loading_with(once)
    top = build(lab.hosts[0], f"{REPOSITORY}:top", base)
    assert ship_image(top, source, [target], lines).moved // MB == 1 + 6
    assert inspect_image(target, top).content == inspect_image(source, top).content


def test_a_cut_or_an_interrupt_leaves_no_tag_and_the_retry_works(lab, pair, lines, monkeypatch):
    (source, target), name = pair, build(lab.hosts[0], f"{REPOSITORY}:cut", size=5 * MB)
    target.shell.rewrite = loading_with("head -c 2000000 | docker load")
    with pytest.raises(BedError, match="could not load"):
        ship_image(name, source, [without_python(target)], lines)
    between = f"-p tcp -s {lab.hosts[0].address} -m length --length 2000:65535"
    lab.hosts[1].sh(f"iptables -A INPUT {between} -j DROP; iptables -A INPUT {between.replace('2000', '1400')} -j DROP")
    with monkeypatch.context() as patch:
        patch.setattr(
            interrupt, "requested", lambda: any("python3" in one for one in lab.hosts[1].processes().values())
        )
        with pytest.raises(BedError, match="interrupted"):
            ship_image(name, source, [target], lines)
    assert_quiet(lab)
    assert inspect_image(target, name) is None
    lab.hosts[1].reconnect()
    assert ship_image(name, source, [target], lines).deliveries[target].route == "direct"


def test_a_tag_that_is_not_ours_is_not_moved(lab, pair, lines):
    for host in lab.hosts:
        build(host, "ship-test/theirs:1")
    before = [inspect_image(host, "ship-test/theirs:1").content for host in pair]
    name = ship_image("ship-test/theirs:1", pair[0], pair, lines).name
    assert name == f"orchestrator/copy:{before[0]}"
    assert [inspect_image(host, name).content for host in pair] == [before[0]] * 2
    assert [inspect_image(host, "ship-test/theirs:1").content for host in pair] == before
    assert ship_image("ship-test/theirs:1", pair[0], pair, lines).moved == 0


def test_a_full_disk_stops_it_before_any_transfer(lab, pair, lines):
    source, target = pair
    small = "/home/alice/ship/small"
    lab.hosts[1].sh(f"mkdir -p {small} && mount -t tmpfs -o size=1m none {small}")
    lab.hosts[0].sh(f"mkdir -p {small} && head -c 2000000 /dev/zero >{small}/weights", user="alice")
    target.shell.rewrite = lambda argv: ["df", "-Pk", small] if argv == ["df", "-Pk", "/var/lib/docker"] else argv
    with pytest.raises(BedError, match=r"/var/lib/docker has 1.0 MB free, and loading .* needs 2.0 MB"):
        ship_image(build(lab.hosts[0], f"{REPOSITORY}:big"), source, [target], lines)
    with pytest.raises(BedError, match=r"small has 1.0 MB free, and .* needs 2.0 MB"):
        provide_models([], [small], pair, None, None, lines)
    assert lines.said == []


def test_a_model_is_resumed_repaired_and_owned_by_the_ssh_account(lab, pair, lines):
    source, target = pair
    top, commit = "ship/hub/models--lab--tiny", "c" * 40
    lab.hosts[0].sh(
        f"""
        mkdir -p {top}/{{blobs,refs,snapshots/{commit}}}; cd {top}; printf {commit} >refs/main
        echo {{}} | tee snapshots/{commit}/{{config,tokenizer}}.json
        head -c 6000000 /dev/urandom >new; blob=blobs/$(sha256sum new | cut -c-64); mv new $blob
        ln -s ../../$blob snapshots/{commit}/model.safetensors
        """,
        user="alice",
    )

    def provide(hosts):
        lines.said.clear()
        return provide_models([HubModel("lab/tiny")], [], hosts, None, None, lines)

    def cut():
        target.shell.rewrite = receiving_through("head -c 2000000")
        with pytest.raises(BedError, match="cut short"):
            provide([source, without_python(target)])
        assert "refs" not in lab.hosts[1].sh(f"ls {top}", user="alice")

    def sums(host):
        return host.sh(f"cd {top}; cat refs/main; sha256sum snapshots/*/*; ls -A", user="alice")

    cut()
    assert provide(pair) == {"lab/tiny": commit}
    assert lines.said[-1].endswith("2.0 MB node to node")
    assert sums(lab.hosts[1]) == sums(lab.hosts[0])
    assert lab.hosts[1].sh("find /home/alice/ship ! -user alice") == ""

    lab.hosts[1].sh("rm -r /home/alice/ship")
    cut()
    lab.hosts[1].sh(f"cd /home/alice/{top}/{STAGING}; printf rot | dd conv=notrunc of=$(ls -S | head -1)")
    target.shell.rewrite = list
    provide(pair)
    assert any("wrong sha256" in line for line in lines.said)
    assert sums(lab.hosts[1]) == sums(lab.hosts[0])
    assert_quiet(lab)


def test_paths_come_from_a_host_or_else_the_controller(lab, pair, pool, lines, tmp_path):
    here = Host(pool.local, gather(pool.local, "ship", str(tmp_path)), pool)
    lab.hosts[1].sh("mkdir -p ship/m; cd ship; echo a >one.gguf; echo b >far; ln -s ../far m/link", user="alice")
    folder = write(Path("/tmp", f"ship-test-{secrets.token_hex(4)}"), {"weights": noise(1000)})
    try:
        paths = ["/home/alice/ship/one.gguf", "/home/alice/ship/m", str(folder), "/in/the/image"]
        provide_models([], paths, pair, lambda: here, None, lines)
    finally:
        shutil.rmtree(folder)
    assert lab.hosts[0].sh("cd ship; ls -A; cat one.gguf m/link", user="alice").split() == ["m", "one.gguf", "a", "b"]
    assert [host.sh(f"wc -c <{folder}/weights").strip() for host in lab.hosts] == ["1000"] * 2


@pytest.mark.skipif(
    not (shutil.which("docker-registry") or os.environ.get("CI")), reason="needs Debian's docker-registry"
)
def test_through_a_registry(lab, pair, lines):
    """Docker allows plain HTTP on loopback only, so the target reaches the registry through a forwarded port."""
    source, target = pair
    name, registry = build(lab.hosts[0], f"{REPOSITORY}:pushed"), "127.0.0.1:5000/team"
    with pytest.raises(BedError, match="could not push"):
        ship_image(name, source, [target], lines, registry)
    with open(shutil.which("docker-registry"), "rb") as program:
        source.shell.script("copy", "mkdir -p ship; cat >ship/registry; chmod +x ship/registry", stdin=program.read())
    config = "{version: 0.1, storage: {filesystem: {rootdirectory: data}}, http: {addr: ':5000'}}"
    ready = "for _ in $(seq 100); do ss -ltn | grep -q :5000 && break; sleep 0.1; done"
    lab.hosts[0].sh(f'cd ship; echo "{config}" >c.yml; setsid -f ./registry serve c.yml &>log; {ready}', user="alice")
    lab.hosts[1].sh(f"setsid -f python3 -c '{FORWARD}' {lab.hosts[0].address} &>/dev/null; {ready}", user="alice")
    assert ship_image(name, source, [target], lines, registry).deliveries[target].route == "registry"
    assert inspect_image(target, name).content == inspect_image(source, name).content
    assert [inspect_image(host, name).tags for host in pair] == [(name,)] * 2


FORWARD = """
import socket, sys, threading
def pipe(a, b):
    while data := a.recv(65536):
        b.sendall(data)
    b.shutdown(1)
server = socket.create_server(("127.0.0.1", 5000))
while True:
    ends = server.accept()[0], socket.create_connection((sys.argv[1], 5000))
    for pair in (ends, ends[::-1]):
        threading.Thread(target=pipe, args=pair).start()
"""
