"""Where SGLang's releases and code come from."""

from orchestrator.engines.source import ROUTER_REQUIRES, Companion, Source

SOURCE = Source(
    "sglang",
    "https://github.com/sgl-project/sglang.git",
    "lmsysorg/sglang",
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
