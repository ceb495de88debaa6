"""The three incidents of the shipped playbooks, under the conditions that their reports give.

FAKE_INCIDENTS=1 turns them on, so that the playbooks' own flags can be run unchanged.
"""

from __future__ import annotations

import json
import os

from .log import log
from .options import Options

FLASHMLA_OPEN_REQUESTS = 200
GB10_LAST_GOOD_REQUEST = 6


def _enabled() -> bool:
    return os.environ.get("FAKE_INCIDENTS") == "1"


def at_start(options: Options) -> None:
    cutlass = os.environ.get("VLLM_ATTENTION_BACKEND") == "CUTLASS_MLA"
    if _enabled() and cutlass and int(options.text("max-num-seqs", "1024")) * 128 > 65536:
        trace = (
            "EngineCore failed to start.\nTraceback (most recent call last):\n"
            '  File "/fake/vllm/v1/attention/backends/mla/common.py", line 487, in __init__\n'
            "    assert self.chunked_prefill_workspace_size >= \\\nAssertionError"
        )
        log(trace, "ERROR", "EngineCore_DP0", "core.py:708")
        log("RuntimeError: Engine core initialization failed. See root cause above.", "ERROR")
        os._exit(1)


def gathers(options: Options) -> bool:
    """Whether replies wait for a burst to end, so that how many are open does not depend on this machine's speed."""
    return _enabled() and "V3.2" in options.model


def under_load(options: Options, running: int) -> None:
    if gathers(options) and running + 1 >= FLASHMLA_OPEN_REQUESTS:
        os.write(2, b"CUDA error (/fake/flashmla/csrc/mla_combine.cu:201): invalid configuration argument\n" * 7)
        log("Engine core proc EngineCore_DP6 died unexpectedly, shutting down client.", "ERROR")
        log("vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.", "ERROR")
        os._exit(0)


def hangs(options: Options, number: int) -> bool:
    mode = json.loads(options.text("compilation-config", "{}")).get("cudagraph_mode") if _enabled() else None
    return mode == "FULL_AND_PIECEWISE" and not options.is_set("enforce-eager") and number > GB10_LAST_GOOD_REQUEST
