"""`doctor`, and the quick checks before a start, on the lab's hosts."""

import pytest

from tests.lab import images

pytestmark = pytest.mark.lab


def checks(report, severity="error"):
    return {finding["check"] for finding in report["findings"] if finding["severity"] == severity}


def test_a_healthy_lab_gets_no_finding(alice, lab):
    assert alice.json("doctor", str(lab.topology), alice.playbook())["findings"] == []
    alice.assert_nothing_left()


def test_mistakes_are_shown_together_stop_a_run_and_can_be_waived(alice, lab):
    first, second = lab.hosts
    topology = alice.topology(env={"VLLM_HOST_IP": first.address, "GLOO_SOCKET_IFNAME": "ib0"})
    playbook = alice.playbook(topology=topology, serve={"port": 22})
    second.sh("ip link set eth0 mtu 1400")
    try:
        report = alice.json("doctor", topology, playbook, status=3)
    finally:
        second.sh("ip link set eth0 mtu 1500")
    assert (checks(report), checks(report, "warning")) == ({"host-ip", "interface", "ports"}, {"mtu"})

    assert "--waive host-ip,interface" in alice.run("up", topology, status=3).stderr
    playbook = alice.playbook(topology=topology)
    assert alice.matrix(playbook, status=3)[0]["outcome"] == "inconclusive"
    alice.assert_nothing_left()
    assert alice.matrix(playbook, "--waive", "host-ip,interface", out="waived")[0]["outcome"] == "pass"
    assert "Did you mean `host-ip`" in alice.run("up", topology, "--waive", "hostip", status=2).stderr


def test_declared_hardware_that_is_not_there_and_a_host_that_does_not_answer(alice):
    report = alice.json("doctor", alice.topology(gpus={"model": "GB10"}, fabric="roce"), "--quick", status=3)
    assert checks(report) == {"hardware", "rdma"}
    report = alice.json("doctor", alice.topology(nodes={"a": "lab-host1", "b": "lab-host2:23"}), status=3)
    assert (checks(report), checks(report, "not_checked")) == ({"ssh"}, {"host-ip", "reach"})


def test_an_image_that_differs_between_nodes_is_reported_and_not_touched(alice, lab):
    for host, image in zip(lab.hosts, (images.RAY, images.BASE), strict=True):
        host.sh(f"docker tag {image} mine:1")
    report = alice.json("doctor", alice.topology(image="mine:1"))
    assert checks(report, "warning") == {"versions"} and "lab-host2" in report["findings"][0]["fact"]
    assert lab.hosts[1].sh("docker images -q mine:1") == lab.hosts[1].sh(f"docker images -q {images.BASE}")
    for host in lab.hosts:
        host.sh("docker rmi mine:1")
