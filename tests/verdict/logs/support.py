import json
from pathlib import Path

CASES = Path(__file__).parent / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
READY = "INFO:     Application startup complete.\n"
SERVED = 'INFO:     192.0.2.5:4000 - "POST /v1/completions HTTP/1.1" 200 OK\n'
DEAD = "(APIServer pid=1) vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.\n"


def traceback(error, prefix="", function="forward", source="run()", file="/opt/vllm/model.py"):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line 7, in {function}', f"    {source}"]
    return "".join(f"{prefix}{line}\n" for line in [*lines, *error.split("\n")])


def worker(rank=0, clock="10:00:00", level="ERROR"):
    return f"(Worker_TP{rank} pid={100 + rank}) {level} 05-01 {clock} [executor.py:9] "
