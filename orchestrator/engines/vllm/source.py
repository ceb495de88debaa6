"""Where vLLM's releases and code come from."""

from orchestrator.engines.source import Source

SOURCE = Source("vllm", "https://github.com/vllm-project/vllm.git", "vllm/vllm-openai")
