"""Log lines in vLLM's format."""

from __future__ import annotations

import os
import sys
import time


def log(text: str, level: str = "INFO", process: str = "APIServer", source: str = "api_server.py:1") -> None:
    prefix = f"({process} pid={os.getpid()}) {level} {time.strftime('%m-%d %H:%M:%S')} [{source}] "
    sys.stdout.write("".join(f"{prefix}{line}\n" for line in text.splitlines()))
    sys.stdout.flush()


def log_traceback(heading: str, function: str, error: str) -> None:
    """Log a failure of the engine core."""
    text = (
        f"{heading}\n"
        "Traceback (most recent call last):\n"
        f'  File "/fake/vllm/v1/engine/core.py", line 100, in {function}\n'
        f"    self.model_executor.{function}()\n"
        f"{error}"
    )
    log(text, "ERROR", "EngineCore", "core.py:100")
