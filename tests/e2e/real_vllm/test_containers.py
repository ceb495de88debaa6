"""Real vLLM in containers on the lab's two hosts."""

import pytest

from orchestrator import paths

pytestmark = [pytest.mark.lab, pytest.mark.vllm, pytest.mark.timeout(1500)]


@pytest.fixture(scope="module", autouse=True)
def shared_image(session_lab):
    """Keep the CPU image on the hosts until the last test, since it takes minutes to build and ship."""
    yield
    for host in session_lab.hosts:
        host.sh(
            "docker images 'orchestrator/*' --format '{{.Repository}}:{{.Tag}}' | xargs -r docker rmi -f", check=False
        )


@pytest.fixture
def alice(alice):
    """Share the real cache, so that vLLM's environment and wheels are fetched once."""
    alice.env["ORCHESTRATOR_HOME"] = str(paths.home())
    return alice


def test_real_vllm_from_the_cpu_image_serves_tp2_on_ray_across_two_hosts(alice, lab):
    topology = str(lab.topology)
    built = alice.json("build", "quickstart", "--topology", topology)["clusters"][0]

    quickstart = (paths.shipped("playbooks") / "quickstart.yaml").read_text()
    (alice.folder / "patched.yaml").write_text(
        quickstart.replace("{version: 0.32.0}", "{version: 0.32.0, patches: [p]}")
    )
    (alice.folder / "p").write_text(one_line_patch(lab.hosts[0], built["image"]))
    patched = alice.json("build", "patched.yaml", "--topology", topology)["clusters"][0]
    assert patched["bytes_moved"] < 100_000

    cells = alice.matrix("patched.yaml", "--topology", topology)
    assert [(cell["outcome"], cell["metrics"]["total_output_tokens"]) for cell in cells] == [("pass", 128)] * 2
    for rank, host in enumerate(lab.hosts):
        log = alice.read(cells[0], f"nodes/{host.name}/serve.log")
        assert f"TP rank {rank}" in log and "the patch ran" in log
    assert alice.leftovers() == ""


def one_line_patch(host, image):
    script = "head -n 1 /opt/orchestrator/venv/lib/*/site-packages/vllm/v1/worker/cpu_worker.py"
    first = host.sh(f"docker run --rm --network none {image} sh -c '{script}'")
    name = "vllm/v1/worker/cpu_worker.py"
    return f"--- a/{name}\n+++ b/{name}\n@@ -1 +1,2 @@\n+print('the patch ran')\n {first}"


def test_a_real_crash_on_this_machine_is_traced_reported_and_replayed_on_the_hosts(alice, lab):
    (cell,) = alice.matrix("cpu-dp-ep-crash")
    assert cell["outcome"] == "crash"
    assert "all_gatherv" in cell["root_cause"] and "NotImplementedError" in cell["root_cause"]
    assert alice.processes() == {}

    report = alice.json("report", "run")
    assert "all_gatherv" in report["title"]
    assert "[pip3] torch==" in (alice.folder / "run/report/issue.md").read_text()

    result = alice.json("replay", report["bundle"], "--topology", str(lab.topology), "--yes")
    assert result["replayed"]["signature"] == cell["signature"]
    assert alice.leftovers() == ""
