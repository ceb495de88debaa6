"""Real containers from an image that is made as NVIDIA's and vLLM's are, on a host that is set up as a cluster's is."""

import pytest

pytestmark = pytest.mark.lab

IMAGE = r"""set -e; rm -rf /tmp/image; mkdir /tmp/image; cd /tmp/image
printf '#!/bin/bash\necho banner\nexec "$@"\n' >nvidia_entrypoint.sh; chmod +x nvidia_entrypoint.sh
echo 'export _CUDA_COMPAT_STATUS="CUDA Driver OK"' >shinit
cat >Dockerfile <<'END'
FROM orchestrator-lab/ray
COPY nvidia_entrypoint.sh shinit /opt/nvidia/
RUN cd /opt/ray/lib/python3*/site-packages && mkdir -p flashinfer_cubin/cubins && ln -s $PWD/flashinfer_cubin /package
WORKDIR /vllm-workspace
ENV BASH_ENV=/opt/nvidia/shinit
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh"]
END
docker build --quiet --network=none --tag=made-for-root ."""

# The snapshot's weights are two links away, and only a group of alice's may read them.
MODEL = """set -e; rm -rf /srv/hub; mkdir -p /srv/hub/{blobs/ab,models--o--m/{blobs,snapshots/c}}; cd /srv/hub
echo weights >blobs/ab/ab12; echo private >blobs/ab/other; chgrp docker blobs/ab/ab12; chmod 640 blobs/ab/ab12
ln -s ../../blobs/ab/ab12 models--o--m/blobs/etag; ln -s ../../blobs/etag models--o--m/snapshots/c/model.safetensors"""

ON_NFS = """printf '#!/bin/sh\n[ "$1" != -f ] || exec echo nfs\nexec /usr/bin/stat "$@"\n' >/usr/local/bin/stat
chmod +x /usr/local/bin/stat"""


@pytest.fixture
def host(lab):
    host = lab.hosts[0]
    for script in (IMAGE, MODEL, ON_NFS):
        host.sh(script)
    yield host
    host.sh("rm -rf /usr/local/bin/stat /srv/hub /tmp/image; docker rmi --force made-for-root")


def test_the_engine_finds_what_it_would_as_root(alice, host):
    nodes, model = {"a": f"alice@{host.alias}"}, "/srv/hub/models--o--m/snapshots/c"
    topology = alice.topology(nodes=nodes, image="made-for-root")
    alice.run("up", topology, "--serve", alice.playbook(topology=topology, model=model))

    script = f"""
        id -u; echo $_CUDA_COMPAT_STATUS; cat {model}/model.safetensors; ls /srv/hub/blobs/ab
        mkdir /package/cubins/flashinfer && touch out && echo written
        touch /usr/file 2>/dev/null || echo refused
        grep CapEff /proc/1/status /proc/self/status | cut -f 2
    """
    said = alice.run("exec", topology, "--", "sh", "-c", script).stdout.splitlines()
    assert said[:6] == ["1500", "CUDA Driver OK", "weights", "ab12", "written", "refused"]
    assert [int(mask, 16) >> 34 & 1 for mask in said[6:]] == [1, 0]  # SYSLOG is the supervisor's alone.
    sources = host.sh("docker inspect --format '{{range .Mounts}}{{println .Source}}{{end}}' $(docker ps -q)")
    assert "/.cache/orchestrator" not in sources and "/var/tmp/orchestrator-1500/home" in sources

    alice.run("down", topology)
    assert list(alice.folder.glob("home/logs/**/jobs/serve-*.log"))
    assert host.sh("ls /var/tmp/orchestrator-1500").split() == ["home"]
    alice.assert_nothing_left()


def test_root_access_and_the_kernels_lines_after_a_failure(alice, lab):
    topology = alice.topology(nodes={"a": f"alice@{lab.hosts[0].alias}"}, root_access=True)
    command = "sh -c 'touch /usr/file && stat -c owner=%u /usr/file; exit 1'"
    (cell,) = alice.matrix(alice.playbook(topology=topology, command=command), status=1)
    assert "owner=1500" in alice.read(cell, "nodes/a/serve.log")
    assert '"kernel": null' in alice.read(cell, "nodes/a/capture.json")
    alice.assert_nothing_left()


def test_a_split_runs_in_containers_on_two_hosts(alice):
    worker = "python3 /opt/fake_engine --host {{ host }} --port {{ port }} --kv-transfer-config {{ role }}"
    behind = "--vllm-pd-disaggregation --prefill {{ urls.prefill }} --decode {{ urls.decode }}"
    router = {"command": "python3 /opt/fake_engine --fake-router --port {{ port }} " + behind}
    frozen = {"faults": {"action": "freeze", "after": 2, "role": "decode"}, "timeouts.stall": "5s"}
    roles = {"prefill": {}, "decode": {}, "router": router}
    passed, hung = alice.matrix(alice.playbook(command=worker, roles=roles, matrix={"include": [{}, frozen]}), status=1)

    assert passed["outcome"] == "pass" and passed["metrics"]["kv_transferred_tokens"] > 0
    assert (hung["outcome"], hung["replica"]) == ("hang", "decode-0")
    assert [odd["node"] for odd in hung["odd_ranks"]] == [alice.lab.hosts[1].name]
    alice.assert_nothing_left()
