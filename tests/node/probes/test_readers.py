import pytest

from orchestrator.node.probes import engine, gpu, kernel, rdma
from orchestrator.node.probes.activity import Gpu


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("VLLM::Worker_DP1_TP0_EP2", ("worker", "Worker_DP1_TP0_EP2")),
        ("VLLM::EngineCore_DP6", ("engine", "EngineCore_DP6")),
        ("VLLM::EngineCore", ("engine", None)),
        ("VLLM::APIServer_1", ("api", None)),
        ("VLLM::DPCoordinator", ("other", None)),
        ("ray::RayWorkerProc.run", ("worker", None)),
        ("ray::RayWorkerWrapper.__ray_call__", ("worker", None)),
        ("ray::DPMoEEngineCoreActor.run", ("engine", None)),
        ("sglang::scheduler_TP1", ("worker", "scheduler_TP1")),
        ("sglang::scheduler", ("worker", None)),
        ("sglang::scheduler_DP1_PP0_ATTN_CP1_TP3_EP3", ("worker", "scheduler_DP1_PP0_ATTN_CP1_TP3_EP3")),
        ("sglang::detokenizer", ("engine", None)),
        ("sglang::detokenizer_router", ("engine", None)),
        ("sglang::data_parallel_controller", ("engine", None)),
        ("sglang::tokenizer_worker:4711", ("api", None)),
        ("sglang::router", ("router", None)),
        ("sh -c sglang::scheduler", ("other", None)),
        ("grep VLLM::Worker_TP0", ("other", None)),
    ],
)
def test_titles(title, expected):
    assert engine.identify(title) == expected


def test_gpu_rows():
    row = "1, GPU-ab12, 96, 0, [N/A], 18.52, 2411, 51"
    reading = Gpu(96, 0, None, 18.52, 2411, 51)
    assert gpu.parse(row, ["0", "1"]) == ("1", reading)
    assert gpu.parse(row, ["GPU-ab"]) == ("GPU-ab", reading)
    assert gpu.parse(row, ["0"]) is None
    assert gpu.parse("Unable to determine the device handle for GPU0: Unknown Error", ["0"]) is None


def test_rdma_counters(tmp_path):
    port = tmp_path / "rocep1s0f1/ports/1"
    for name, value in {"state": "4: ACTIVE", "counters/port_xmit_data": 10, "hw_counters/out_of_sequence": 3}.items():
        (port / name).parent.mkdir(parents=True, exist_ok=True)
        (port / name).write_text(f"{value}\n")
    assert rdma.traffic(rdma.ports(str(tmp_path))["rocep1s0f1:1"]) == [40, None]
    assert "rocep1s0f1:1 hw_counters/out_of_sequence 3\n" in rdma.describe(str(tmp_path))


@pytest.mark.parametrize(
    ("cgroups", "mount", "file"),
    [
        ("0::/", "/ /cg rw - cgroup2 cgroup rw", "/cg/memory.events"),
        ("0::/docker-1.scope", "/ /cg rw shared:9 - cgroup2 cgroup2 rw", "/cg/docker-1.scope/memory.events"),
        ("4:memory:/docker/1", "/docker/1 /cg/memory ro - cgroup cgroup rw,memory", "/cg/memory/memory.oom_control"),
    ],
)
def test_the_oom_counter_is_that_of_our_own_cgroup(cgroups, mount, file):
    mounts = f"1 0 0:1 / /cg/cpu rw - cgroup cgroup rw,cpu\n2 0 0:2 {mount}\n"
    assert kernel.counter_files(f"1:cpu:/\n{cgroups}\n", mounts) == [file]
