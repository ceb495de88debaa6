"""Where vLLM's releases and code come from."""

from orchestrator.engines.source import ROUTER_REQUIRES, Companion, Source

SOURCE = Source(
    "vllm",
    "https://github.com/vllm-project/vllm.git",
    "vllm/vllm-openai",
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
