"""Where SGLang's releases and code come from."""

from orchestrator.engines.source import ROUTER_REQUIRES, Companion, Dockerfile, Folders, Source

SOURCE = Source(
    "sglang",
    "https://github.com/sgl-project/sglang.git",
    "lmsysorg/sglang",
    Folders(
        "python/sglang",
        top=("python", "sgl-kernel", "docker", "docs", "examples", "rust", "scripts"),
        kernels=("sgl-kernel/", "python/sglang/kernels/aot/"),
        inert=(
            *("docs/", "docs_new/", "test/", "examples/", "benchmark/", "assets/", "3rdparty/", ".devcontainer/"),
            *("scripts/ci/", "scripts/ci_monitor/", "scripts/playground/", "scripts/release/"),
            *("sgl-kernel/tests/", "sgl-kernel/benchmark/"),
            *("python/sglang/kernels/aot/tests/", "python/sglang/kernels/aot/benchmark/"),
            # For other accelerators.
            *("docker/rocm", "docker/npu", "docker/xpu"),
            *("python/pyproject_npu", "python/pyproject_xpu", "python/pyproject_other"),
        ),
        requirements="python/pyproject",
        compiled_late=(".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp", ".s"),
    ),
    Dockerfile(
        targets=("framework_final", "framework", "build-image"),
        for_cpu=("docker/xeon.Dockerfile", "docker/Dockerfile.xeon"),
        args={"BRANCH_TYPE": "local"},
        commit_arg="SGLANG_BUILD_COMMIT",
        job_args=("BUILD_AND_DOWNLOAD_PARALLEL",),
        usual='ARG CUDA_VERSION\nARG BRANCH_TYPE\nRUN case "$CUDA_VERSION" in 13.0.3) ;; esac\n'
        "FROM framework AS framework_final\n",
        copies_source=r"(?m)^COPY (--\S+ )*\./? ",
        kernel_wheels=("sglang-kernel", "sgl-kernel"),
    ),
    release_cudas={"0.5.4": "12.9", "0.5.11": "13.0", "1.0": "13.4"},
    kernel_package="sgl_kernel",
    core_libraries=r"(sm\d+/)?common_ops[^/]*\.so",
    system_packages=("g++", "libcurl4", "libibverbs1", "libnuma1"),
    cpu_image="-xeon",
    default_version="1.0.1",
    companions={
        "sglang-router": Companion(("sglang-router==0.3.2",), ROUTER_REQUIRES),
        "mooncake-transfer-engine": Companion(
            ("mooncake-transfer-engine-non-cuda==0.3.13.post1",),
            ("aiohttp", "msgpack", "requests"),
            {12: ("mooncake-transfer-engine==0.3.13.post1",), 13: ("mooncake-transfer-engine-cuda13==0.3.13.post1",)},
        ),
    },
)
