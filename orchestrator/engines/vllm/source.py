"""Where vLLM's releases and code come from."""

from orchestrator.engines.source import ROUTER_REQUIRES, Companion, Dockerfile, Folders, Source

SOURCE = Source(
    "vllm",
    "https://github.com/vllm-project/vllm.git",
    "vllm/vllm-openai",
    Folders(
        "vllm",
        top=("benchmarks", "cmake", "csrc", "docker", "docs", "examples", "requirements", "rust", "tests", "tools"),
        kernels=("csrc/",),
        inert=("docs/", "tests/", "examples/", "benchmarks/", "tools/pre_commit/"),
        requirements="requirements",
    ),
    Dockerfile(
        targets=("vllm-openai",),
        for_cpu=("docker/Dockerfile.cpu", "Dockerfile.cpu"),
        args={"RUN_WHEEL_CHECK": "false", "VLLM_USE_PRECOMPILED": ""},
        commit_arg="VLLM_BUILD_COMMIT",
        job_args=("max_jobs", "MAX_JOBS"),
        usual="ARG CUDA_VERSION\nFROM base AS vllm-openai\nARG torch_cuda_arch_list\nARG max_jobs\nARG nvcc_threads\n"
        "ARG RUN_WHEEL_CHECK\n",
        uses_uv=True,
        thread_args=("nvcc_threads", "NVCC_THREADS"),
        arch_args=("torch_cuda_arch_list", "TORCH_CUDA_ARCH_LIST"),
        cautions={"VLLM_USE_PRECOMPILED": "takes upstream's binaries, so changes to C++ and CUDA are not built"},
    ),
    release_cudas={
        "0.0": "12.1",
        "0.5.4": "12.4",
        "0.9.0": "12.8",
        "0.11.1": "12.9",
        "0.20.0": "13.0",
        "0.35.0": "13.2",
    },
    kernel_package="vllm",
    core_libraries=r"_C[^/]*\.so",
    system_packages=("gcc", "libc6-dev", "libibverbs1"),
    companions={
        "vllm-router": Companion(("vllm-router==0.1.17",), ROUTER_REQUIRES),
        # The build for CUDA 12 loads without CUDA. With GPUs, `nixl` chooses the build by torch's CUDA.
        "nixl": Companion(
            ("nixl==1.5.1", "nixl-cu12==1.5.1"),
            ("numpy",),
            {12: ("nixl==1.5.1", "nixl-cu12==1.5.1", "nixl-cu13==1.5.1")},
        ),
    },
)
