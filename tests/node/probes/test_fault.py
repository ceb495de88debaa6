from orchestrator.node import processes
from tests.node.probes.support import until


def test_a_fault_hits_a_worker_then_the_engine_then_the_deepest_process(node):
    assert "no engine process" in node.ask("fault", action="kill", token="0")["error"]
    pids = node.act("ray", "sleep", "ray::IDLE=sleep", "ray::RayWorkerProc.run=sleep")
    pids |= node.act("serve", "sleep", "VLLM::EngineCore=sleep", "helper=sleep")
    assert "no longer holds" in node.ask("fault", holder="other", action="kill", token="0")["error"]
    assert "use freeze or kill" in node.ask("fault", action="melt", token="0")["error"]

    worker = node.call("fault", action="freeze", token="0")["pid"]
    assert worker == pids["ray::RayWorkerProc.run"]
    until(lambda: processes.state(worker) == "T")
    for title in ("ray::RayWorkerProc.run", "VLLM::EngineCore", "helper"):
        reply = node.call("fault", action="kill", token=title)
        assert (reply["pid"], reply["title"].split()[0]) == (pids[title], title)
        until(lambda title=title: pids[title] not in processes.table())
        assert node.call("fault", action="kill", token=title) == reply
    assert {pids["serve"], pids["ray"], pids["ray::IDLE"]} <= processes.table().keys()
