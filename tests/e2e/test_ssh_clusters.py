"""Clusters on real SSH hosts, in both runtimes."""

import json
import signal
import urllib.request

import pytest

import orchestrator
from tests.support.remote import Remote
from tests.support.user import ENDLESS, FAKE_ENGINE, eventually, fake_command

pytestmark = pytest.mark.lab
AWKWARD = ['it\'s "quoted"', "two  spaces", "$(touch /tmp/pwned) `id` $HOME", '{"a": [1, "b c"]}', "é\\n*", "l1\nl2"]


class Stranger:
    """Someone's container and Ray head, on the same host, under the same account and on the usual ports."""

    def __init__(self, host):
        self.host = host
        host.sh(
            "docker run -d --name stranger --network host orchestrator-lab/ray python3 -m http.server 8000 -b 127.0.0.1"
        )
        host.sh(
            f"""mkdir -p /tmp/stranger && cd /tmp/stranger && echo '{{}}' >ray_bootstrap_config.yaml
            export HOME=/tmp/stranger RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
            export RAY_AUTH_MODE=token RAY_AUTH_TOKEN=strangers-own
            /opt/ray/bin/ray start --head --node-ip-address={host.address} --temp-dir=/tmp/stranger/ray --num-cpus=0 \
                --include-dashboard=false --object-store-memory=80000000 --disable-usage-stats >log 2>&1 </dev/null""",
            user="alice",
        )
        self.before = self.signs_of_life()
        assert len(self.before) >= 3

    def signs_of_life(self):
        return self.host.sh(
            "docker ps -q --filter name=stranger; pgrep -f '(gcs_server|raylet/raylet) .*strange[r]'"
        ).split()


def test_ray_a_bastion_and_a_killed_controller_beside_a_stranger(alice, lab, tmp_path):
    stranger = Stranger(lab.hosts[0])
    topology = alice.topology(jump=True, launcher="ray")
    logins = [host.logins() for host in (*lab.hosts, lab.bastion)]

    cells = alice.matrix(alice.playbook(topology=topology, matrix={"bench.max-concurrency": [1, 2]}))
    assert [cell["outcome"] for cell in cells] == ["pass", "pass"]
    assert [host.logins() - 1 for host in (*lab.hosts, lab.bastion)] == logins
    assert lab.hosts[1].address in alice.read(cells[0], "nodes/host2/ray/start.log")

    child = alice.start("matrix", "run", alice.playbook(topology=topology, **ENDLESS), "--out", "killed")
    alice.await_requests("killed")
    counted = alice.json("status", topology)["ray"]
    assert (counted["alive"], counted["addresses"]) == (2, [host.address for host in lab.hosts])
    child.kill()
    elsewhere = Remote(tmp_path / "another-machine", lab)
    elsewhere.env["LOGNAME"] = "someone-else"
    assert len(elsewhere.json("down", str(alice.folder / topology))["removed"]) == 2

    assert stranger.signs_of_life() == stranger.before
    assert "orchestrator" not in alice.leftovers()


def test_the_labs_topology_works_as_it_is(alice, lab):
    alice.run("up", str(lab.topology))
    assert alice.json("status", str(lab.topology))["ray"]["alive"] == 2
    variables = alice.run("exec", str(lab.topology), "--node", "host2", "--", "env").stdout.splitlines()
    assert {f"VLLM_HOST_IP={lab.hosts[1].address}", "GLOO_SOCKET_IFNAME=eth0", "NCCL_SOCKET_IFNAME==eth0"} <= set(
        variables
    )
    alice.run("down", str(lab.topology))
    alice.assert_nothing_left()


def test_ray_in_the_process_runtime_on_hosts_that_lack_it(alice):
    topology = alice.topology(runtime="process", launcher="ray")
    alice.run("up", topology)
    assert alice.json("status", topology)["ray"]["alive"] == 2
    alice.run("down", topology)
    alice.assert_nothing_left()


@pytest.mark.parametrize("runtime", ["docker", "process"])
def test_flags_and_variables_arrive_byte_for_byte_through_a_noisy_login(bob, lab, runtime):
    flags = {f"flag{n}": text for n, text in enumerate(AWKWARD)}
    (cell,) = bob.matrix(bob.playbook(topology=bob.topology(runtime=runtime), serve=flags))
    for host in lab.hosts:
        line = next(line for line in bob.read(cell, f"nodes/{host.name}/serve.log").split("\n") if "argv: " in line)
        assert json.loads(line.partition("argv: ")[2])[-2 * len(AWKWARD) + 1 :: 2] == AWKWARD

    bob.run("up", bob.topology(runtime=runtime, env={"ODD": AWKWARD[2]}))
    script = "import json, os, sys; print(json.dumps([os.environ['ODD'], sys.stdin.read(), *sys.argv[1:]]))"
    ran = bob.run("exec", "pair.yaml", "--", "python3", "-c", script, *AWKWARD, stdin="typed")
    assert (json.loads(ran.stdout), ran.stderr) == ([AWKWARD[2], "typed", *AWKWARD], "")
    bob.run("down", "pair.yaml")
    bob.assert_nothing_left()


def test_the_container_is_unprivileged_keeps_secrets_and_leaves_the_users_files(alice, lab):
    alice.env["HF_TOKEN"] = "hf_not_for_inspect"
    started = alice.run("up", "pair.yaml", "--serve", alice.playbook())
    host = lab.hosts[0]
    assert "-L 8000:127.0.0.1:8000" in started.stdout

    inspected = host.sh("docker inspect $(docker ps -q)")
    config = json.loads(inspected)[0]["HostConfig"]
    assert (config["Privileged"], config["NetworkMode"]) == (False, "host")
    assert {"IPC_LOCK", "SYS_PTRACE"} <= set(config["CapAdd"])
    assert config["Ulimits"] or "refuses unlimited memlock" in started.stderr
    assert "hf_not_for_inspect" not in inspected + host.sh(
        "ps -eww -o args; cat ~alice/.cache/orchestrator/clusters/*/*/*/*.json"
    )

    script = "echo $HF_TOKEN; id -u; touch ~/cache $HF_HUB_CACHE/model; py-spy dump --pid 1 | head -n 1"
    said = alice.run("exec", "pair.yaml", "--", "sh", "-c", script).stdout.splitlines()
    assert said[:2] == ["hf_not_for_inspect", "1500"] and said[2].startswith("Process 1")
    assert host.sh("find ~alice ! -user alice") == ""
    alice.run("down", "pair.yaml")
    assert (
        host.sh("ls ~alice/.cache/orchestrator/home/cache ~alice/.cache/huggingface/hub/model | wc -l").strip() == "2"
    )


def test_a_node_may_be_the_local_docker_engine(user, lab):
    topology = user.topology(runtime="docker", image="orchestrator-lab/ray", mounts=[FAKE_ENGINE])
    assert user.matrix(user.playbook(topology=topology))[0]["outcome"] == "pass"
    user.assert_nothing_left()


FAILURES = {
    "a host is unreachable": ({"nodes": {"a": "lab-host1", "b": "lab-host2:23"}}, {}, 3, "cannot be reached"),
    "an address is not the host's": (
        {"nodes": {"a": "lab-host1", "b": {"ssh": "lab-host2", "address": "192.0.2.250"}}},
        {},
        3,
        "no interface holds",
    ),
    "a mount is missing": (
        {"nodes": {"a": "lab-host1", "b": {"ssh": "lab-host2", "mounts": ["/absent"]}}},
        {},
        3,
        "/absent",
    ),
    "there is no GPU": ({"gpus": {"model": "H100"}}, {}, 3, "GPU"),
    "Python does not run": ({"runtime": "process", "image": {"python": "/bin/false"}}, {}, 3, "does not run as Python"),
    "Ray fails on one node": (
        {"launcher": "ray", "nodes": {"a": "lab-host1", "b": {"ssh": "lab-host2", "env": {"PATH": "/absent"}}}},
        {},
        3,
        "ray start",
    ),
    "the server fails on one node": (
        {},
        {"command": "sh -c 'sleep $((60 - 60 * {{ rank }}))'"},
        1,
        "on host2",
    ),
}


@pytest.mark.parametrize("phase", FAILURES)
def test_a_failure_at_each_phase_of_up_leaves_nothing(alice, phase):
    changes, playbook, status, said = FAILURES[phase]
    topology = alice.topology(**changes)
    failed = alice.run("up", topology, "--serve", alice.playbook(topology=topology, **playbook), status=status)
    assert said in failed.stderr and "Traceback" not in failed.stderr
    alice.assert_nothing_left()


@pytest.mark.parametrize("runtime", ["docker", "process"])
def test_a_killed_controller_frees_its_hosts_when_the_lease_ends(alice, runtime):
    playbook = alice.playbook(topology=alice.topology(runtime=runtime), timeouts={"lease": "6s"}, **ENDLESS)
    child = alice.start("matrix", "run", playbook, "--out", "run")
    alice.await_requests()
    child.kill()
    eventually(lambda: "python" not in alice.leftovers() and not any(host.containers() for host in alice.lab.hosts))

    assert "[host2]" in alice.run("logs", "pair.yaml").stdout
    (saved,) = alice.json("down", "pair.yaml")["logs"]
    assert next((alice.folder / saved).glob("host1/jobs/*/bench/requests.jsonl")).stat().st_size
    alice.assert_nothing_left()


def test_a_short_outage_costs_nothing(alice, lab):
    playbook = alice.playbook(serve={"fake-itl": 0.02}, bench={"num-prompts": 80})
    child = alice.start("matrix", "run", playbook, "--out", "run", "--json")
    alice.await_requests()
    lab.hosts[1].cut_off()
    for host in lab.hosts:
        host.drop_ssh()
    eventually(
        lambda: (
            lab.hosts[0].sh("cat ~alice/.cache/orchestrator/clusters/*/*/*/jobs/*/bench/requests.jsonl").count("\n")
            > 60
        )
    )
    lab.hosts[1].reconnect()

    (cell,) = json.loads(alice.finish(child).stdout)["cells"]
    assert cell["outcome"] == "pass"
    assert [json.loads(line)["index"] for line in alice.read(cell, "requests.jsonl").splitlines()] == list(range(1, 81))
    alice.assert_nothing_left()


def test_a_lost_host_is_inconclusive_and_down_names_it(alice, lab):
    config = alice.folder / "ssh_config"
    config.write_text(f"Include {lab.ssh_config}\nHost {lab.hosts[1].alias}\n  ConnectTimeout 4\n")
    playbook = alice.playbook(topology=alice.topology(ssh={"config": str(config)}), timeouts={"link": "2s"}, **ENDLESS)
    child = alice.start("matrix", "run", playbook, "--out", "run", "--json")
    alice.await_requests()
    lab.hosts[1].kill()
    (cell,) = json.loads(alice.finish(child, status=3).stdout)["cells"]

    assert cell["outcome"] == "inconclusive"
    assert "argv" in alice.read(cell, "nodes/host2/serve.log")
    assert lab.hosts[0].containers() == []
    assert "host2" in alice.run("down", "pair.yaml", status=3).stderr
    lab.hosts[1].start()
    alice.run("down", "pair.yaml")
    alice.assert_nothing_left()


@pytest.mark.parametrize("runtime", ["docker", "process"])
def test_down_kills_what_ignores_sigterm_and_finds_a_node_whose_folder_is_gone(alice, lab, runtime):
    playbook = alice.playbook(topology=alice.topology(runtime=runtime), serve={"fake-ignore-sigterm": True})
    alice.run("up", "pair.yaml", "--serve", playbook)
    lab.hosts[1].sh("rm -r ~alice/.cache/orchestrator/clusters")
    alice.run("down", "pair.yaml", "--grace", "0.5")
    alice.assert_nothing_left()


def test_another_machine_sees_an_edited_script_and_an_edited_file_ends_the_host_that_it_dropped(alice, lab, tmp_path):
    for host in lab.hosts:
        host.sh("mkdir -p ~/code; echo 'exec \"$@\"' >~/code/run.sh", user="alice")
    elsewhere = Remote(tmp_path / "another-machine", lab)
    for one in (alice, elsewhere):
        command = f"sh /app/run.sh {fake_command('/opt/fake_engine')}"
        one.playbook(topology=one.topology(mounts=["~/code:/app", "/opt/fake_engine"]), command=command)
    alice.run("up", "pair.yaml", "--serve", "play.yaml")
    assert elsewhere.json("up", "pair.yaml", "--serve", "play.yaml")["changed"] is False
    lab.hosts[1].sh("echo '# edited' >>~/code/run.sh", user="alice")
    assert "/app/run.sh on host2" in elsewhere.run("up", "pair.yaml", "--serve", "play.yaml", status=2).stderr
    assert len(alice.json("down", alice.topology(nodes={"host1": f"alice@{lab.hosts[0].alias}"}))["removed"]) == 2
    alice.assert_nothing_left()


def test_accounts_share_hosts_but_not_gpus_or_clusters(alice, bob):
    gpus = {"runtime": "process", "gpus": {"model": "H100"}}
    bob.run("up", bob.topology(**gpus))
    assert "host2: GPU 0 held by bob@" in alice.run("up", alice.topology(**gpus), status=3).stderr
    bob.run("down", "pair.yaml")

    bob.run("up", bob.topology())
    alice.run("up", alice.topology())
    alice.run("down", "pair.yaml")
    alice.assert_nothing_left()
    assert [node["state"] for node in bob.json("status", "pair.yaml")["nodes"]] == ["up", "up"]


def test_down_spares_a_run_that_someone_else_is_driving_on_the_same_account(alice, lab, tmp_path):
    child = alice.start("matrix", "run", alice.playbook(**ENDLESS), "--out", "run")
    alice.await_requests()
    other = Remote(tmp_path / "other", lab)
    other.env["LOGNAME"] = "carol"
    assert "alice@" in other.run("down", other.topology(), status=3).stderr
    child.send_signal(signal.SIGTERM)
    alice.finish(child, status=130)
    alice.assert_nothing_left()


def test_a_container_that_runs_out_of_memory_has_crashed_and_one_that_is_killed_is_inconclusive(alice, lab):
    playbook = alice.playbook(matrix={"serve.tag": ["starved", "removed"]}, **ENDLESS)
    child = alice.start("matrix", "run", playbook, "--out", "run", "--json")
    alice.await_requests()
    hog = "open('/proc/1/oom_score_adj', 'w').write('1000'); bytearray(b'x') * (1 << 30)"
    lab.hosts[1].sh(
        f'id=$(docker ps -q); docker update -m 200m --memory-swap 200m $id; docker exec $id python3 -c "{hog}"',
        check=False,
    )
    eventually(lambda: any((alice.folder / "run").glob("cells/*removed*/1/requests.jsonl")), 60)
    lab.hosts[1].sh("docker kill $(docker ps -q)")

    starved, removed = json.loads(alice.finish(child, status=3).stdout)["cells"]
    assert (starved["outcome"], starved["category"], removed["outcome"]) == ("crash", "host_oom", "inconclusive")
    assert len(list((alice.folder / "run").glob("recovered/*/host2/jobs/serve-*.log"))) == 2
    alice.assert_nothing_left()


def test_the_python_api_reaches_a_server_in_a_remote_container(alice):
    playbook = alice.playbook()
    with orchestrator.Cluster(alice.folder / "pair.yaml") as cluster, cluster.serve(alice.folder / playbook) as server:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert json.load(opener.open(f"{server.url}/fake/state"))["env"]["GLOO_SOCKET_IFNAME"] == "eth0"
        assert "argv" in server.logs()["host2"]
    assert alice.leftovers() == ""
