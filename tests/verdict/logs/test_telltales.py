"""One model-written line for each known failure, consequence and harmless notice."""

import pytest

from tests.verdict.logs.support import DEAD, traceback, worker

TELLTALES = {
    "cuda_launch_config": [
        "triton.OutOfResources: out of resource: shared memory, Required: 131072, Hardware limit: 101376",
        "RuntimeError: CUDA error: too many resources requested for launch",
    ],
    "cuda_illegal_access": [
        "RuntimeError: launch failed: cudaErrorIllegalAddress",
        "RuntimeError: CUDA driver error (runtime.hpp:108): 700 (CUDA_ERROR_ILLEGAL_ADDRESS, bad address)",
        "[ 812.44] NVRM: Xid (PCI:0000:1b:00): 31, pid=77, name=python3, MMU Fault",
    ],
    "cuda_arch_mismatch": [
        "ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'",
        "RuntimeError: No supported CUDA architectures found for major versions [10].",
        "ERROR : This kernel only supports sm120.",
        "fatal error: deep_gemm/impls/sm121_fp8_mqa_logits.cuh: No such file or directory",
    ],
    "cuda_driver_mismatch": [
        "RuntimeError: Did you run some cuda functions? Error 803: system has unsupported display driver / cuda driver",
        "/t/cuda.py:1: UserWarning: CUDA initialization: Error 804: forward compatibility was attempted",
        "RuntimeError: cudaErrorInsufficientDriver",
    ],
    "gpu_oom": [
        "ValueError: Free memory on device (9/80 GiB) on startup is less than desired GPU memory utilization (0.9).",
        "a:1:2 [0] include/alloc.h:103 NCCL WARN Cuda failure 'out of memory'",
    ],
    "host_oom": [
        "(raylet) 2 Workers (tasks / actors) killed due to memory pressure (OOM), 0 Workers crashed",
        "[99.1] Out of memory: Killed process 77 (python3) total-vm:99kB",
        '"OOMKilled": true,',
    ],
    "kv_cache_too_small": [
        "ValueError: max seq len (32768) is larger than the maximum number of tokens that can be stored in KV cache",
        "ValueError: No available memory for the cache blocks.",
        "INFO 05-01 10:00:00 [gpu_worker.py:298] Available KV cache memory: -3.20 GiB",
    ],
    "assertion": ["AssertionError: bad shape", "RuntimeError: Worker failed with error 'AssertionError: ', see above"],
    "nccl_error": [
        "a:1:2 [0] misc/ibvwrap.cc:1 NCCL WARN Call to ibv_modify_qp failed with error Invalid argument",
        "a:1:2 [0] net_ib.cc:1 NCCL WARN NET/IB : Got completion with error 12, opcode 0",
        "a:1:2 [0] mnnvl.cc:1 NCCL WARN MNNVL (cliqueSize 8) is available but not working on this system.",
        "a:1:2 [0] net_ib.cc:1 NCCL WARN NET/IB : mlx5_0:1 Got async error event: port error",
        "RuntimeError: NCCL error: unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
    ],
    "nccl_timeout": ["RuntimeError: DeepEP error: CPU recv timeout", "RuntimeError: DeepEP: timeout (dispatch CPU)"],
    "network_config": [
        "zmq.error.ZMQError: Cannot assign requested address (addr='tcp://192.0.2.1:5')",
        "RuntimeError: [enforce fail at device.cc:84] ifa != nullptr. Unable to find address for: eth0",
        "a:1:2 [0] bootstrap.cc:45 NCCL WARN Bootstrap : no socket interface found",
        "[E501 10:00:00.1 socket.cpp:1] [c10d] The client socket has timed out after 600s while trying to connect to",
        "[W ProcessGroupGloo.cpp:7] Warning: Unable to resolve hostname. Using the loopback address as fallback.",
    ],
    "ray_placement": [
        "AssertionError: Not enough resources to allocate 2 DP ranks on DP master node",
        "ValueError: Current node has no GPU available.",
        "ValueError: Ray does not allocate any GPUs on the driver node.",
        "Waiting for creating a placement group for 10 seconds\nWaiting for creating a placement group for 30 seconds",
    ],
    "ray_node_lost": [
        "[2026-05-01 10:00:00,1 C 7 7] (raylet) node_manager.cc:1: it has mistakenly been marked as dead by the GCS",
        "(raylet) Raylet is terminated. Possible reasons include: (1) SIGKILL by the user or system OOM killer",
    ],
    "version_mismatch": ["RuntimeError: flashinfer-cubin version (0.5.2) does not match flashinfer version (0.5.3)."],
    "shared_memory": [
        "a:1:2 [0] shmutils.cc:1 NCCL WARN Error while attaching to shared memory segment /dev/shm/nccl-a (size 9)",
        "a:1:2 [0] include/shm.h:28 NCCL WARN Call to posix_fallocate failed : No space left on device",
        "RuntimeError: Insufficient space in /dev/shm",
        "OSError: [Errno 28] No space left on device: '/dev/shm/psm_1'",
        "Bus error (core dumped)",
    ],
    "port_in_use": [
        "torch.distributed.DistNetworkError: The server socket has failed to listen. code: -98, name: EADDRINUSE",
        "OSError: [Errno 98] Address already in use",
    ],
    "model_access": [
        "huggingface_hub.errors.GatedRepoError: 401 Client Error.",
        "OSError: You are trying to access a gated repo.",
        "huggingface_hub.errors.LocalEntryNotFoundError: offline",
        "RuntimeError: Cannot find any model weights with `/models/x`",
    ],
    "invalid_config": [
        "vllm serve: error: argument --compilation-config/-O: invalid value",
        "pydantic_core.ValidationError: 1 validation error for CacheConfig\nblock_size\n  Input should be 8 or 16",
        "ValueError: The output_size = 192 is not divisible by weight quantization block_n = 128.",
        "ValueError: World size (16) is larger than the number of available GPUs (8) in this node.",
        "AssertionError: n_routed_experts=256 must be divisible by ep_size=3",
    ],
    "import_error": [
        "ImportError: libcudart.so.12: cannot open shared object file: No such file or directory",
        "ModuleNotFoundError: No module named 'ray'",
        'docker: Error response from daemon: exec: "ray": executable file not found in $PATH',
    ],
    "disk_full": ["RuntimeError: Data processing error: IO Error (os error 28)"],
    "engine_stall": [
        "ray.exceptions.RayChannelTimeoutError: System error: Timed out waiting for object available to read.",
        "[2026-05-01 10:00:00 TP0] Watchdog timeout (self.watchdog_timeout=300)",
    ],
    "gpu_hardware": [
        "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution",
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized",
        "|ERR!   41C    P0   ERR! / 700W |  0MiB / 81559MiB |",
        "NVRM: Xid (PCI:0000:1b:00): 48, pid=1, a double bit error",
    ],
    "native_crash": ["Segmentation fault (core dumped)", "Illegal instruction", "Fatal Python error: Aborted"],
    "exception": [
        "KeyError: 'layers.0.weight'",
        "CUDA error (/src/kernel.cu:20): invalid argument",
        "thread 'main' panicked at src/main.rs:4:5:\nno tokenizer",
        "error: the licence server refused",
    ],
}
CONSEQUENCES = [
    DEAD,
    "RuntimeError: Engine core initialization failed. See root cause above.",
    "EngineCore failed to start.",
    "Exception: WorkerProc initialization failed due to an exception in a background process.",
    "Worker proc VllmWorker-1 died unexpectedly, shutting down executor.",
    "AsyncLLM output_handler failed.",
    "Error executing method 'x'. This might cause deadlock in distributed execution.",
    "RuntimeError: [gloo/transport/tcp/pair.cc:544] Connection closed by peer [192.0.2.1]:4",
    "a:1:2 [0] misc/socket.cc:50 NCCL WARN socketProgress: Connection closed by remote peer b<4>",
    "Worker VllmWorkerProcess pid 221 died, exit code: -15",
    "Received sigquit from a child process.\nKilled",
    "RuntimeError: cancelled",
    "The actor is dead. (1) The process is killed by SIGKILL by OOM killer. (3) It crashed due to SIGSEGV.",
]
HARMLESS = """\
INFO 05-01 10:00:00 [w.py:1] Free memory on device (78/79 GiB) on startup. Desired GPU memory utilization is 0.9.
WARNING 05-01 10:00:00 [r.py:1] The number of required GPUs exceeds the total number of available GPUs in the cluster.
INFO 05-01 10:00:00 [r.py:1] Waiting for creating a placement group of specs for 10 seconds.
INFO 05-01 10:00:00 [s.py:1] No available shared memory broadcast block found in 60 seconds.
INFO 05-01 10:00:00 [r.py:1] RAY_CGRAPH_get_timeout is set to 300
(raylet) [2026-05-01 10:00:00,002 E 2 2] (raylet) file_system_monitor.cc:111: /tmp/ray is over 95% full
a:1:1 [1] NCCL INFO NET/Plugin : libnccl-net.so: cannot open shared object file: No such file or directory
UserWarning: resource_tracker: There appear to be 1 leaked shared_memory objects to clean up at shutdown
WARNING 05-01 10:00:00 [o.py:1] Failed to import from vllm._C with ModuleNotFoundError("No module named 'vllm._C'")
INFO 05-01 10:00:00 [l.py:1] Received request c-1: prompt: 'Why CUDA out of memory?'
"OOMKilled": false,
Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.
"""


@pytest.mark.parametrize("category", TELLTALES)
def test_telltales(read, category):
    for line in TELLTALES[category]:
        for log in (f"{line}\n", f"{HARMLESS}{line}\n{DEAD}"):
            found = read(log)
            assert (found.category, found.only_consequences) == (category, False), log
            assert line.split("\n")[0][-18:] in found.root_cause


def test_a_consequence_alone_points_elsewhere_and_loses_to_any_cause(read):
    for line in CONSEQUENCES:
        alone = read(line)
        assert (alone.category, alone.only_consequences) == ("exception", True), line
        assert "another process's log" in alone.advice[0]
        found = read(line, traceback("KeyError: 'x'", worker()))
        assert (found.file, found.line, found.only_consequences) == ("1.log", 4, False), line


def test_harmless_lines(read):
    for text in (HARMLESS, *HARMLESS.splitlines(), ""):
        assert read(text).category == "none", text
