"""Where SGLang's releases and code come from."""

from orchestrator.engines.source import Source

SOURCE = Source("sglang", "https://github.com/sgl-project/sglang.git", "lmsysorg/sglang", default_version="1.0.1")
