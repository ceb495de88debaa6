from itertools import chain
from pathlib import Path

import pytest

from orchestrator.report.bug.render import block
from orchestrator.report.bug.tracebacks import error_at

CASES = Path(__file__).parents[2] / "verdict/logs/cases"
OPENS = "Traceback (most recent call last):"
FRAME = ['  File "/v/a.py", line 1, in f', "    g()"]
FIRST, SECOND = [OPENS, *FRAME * 60, "KeyError: 1"], [OPENS, *FRAME, "ValueError: two", "of two lines"]
CHAIN = [*FIRST, "", "The above exception was the direct cause of the following exception:", "", *SECOND]
SEGFAULT = ["!!!!!!! Segfault encountered !!!!!!!", *[f'  File "k.cpp", line {n}, in kernel{n}()' for n in range(40)]]
NESTED = [OPENS, *FRAME, "RuntimeError: Error raised in subprocess:", *SECOND]


def logged(process, lines, level="ERROR"):
    return [f"({process} pid=7) {level} 01-02 03:04:05 [core.py:1] {line}" for line in lines]


def mixed(one, other):
    return list(chain.from_iterable(zip(one, other, strict=True)))


def error(tmp_path, lines, cause):
    (tmp_path / "nodes/a").mkdir(parents=True)
    (tmp_path / "nodes/a/serve.log").write_text("\n".join(lines) + "\n")
    number = next(number for number, line in enumerate(lines, 1) if cause in line)
    return error_at(tmp_path, f"nodes/a/serve.log:{number}").text.splitlines()


@pytest.mark.parametrize(
    ("lines", "cause", "expected"),
    [
        (logged("Core", CHAIN), "KeyError", CHAIN),
        (logged("Core", CHAIN), "ValueError", CHAIN),
        (logged("Core", [*FIRST, *SECOND]), "KeyError", FIRST),
        (logged("Core", [*FIRST, *SECOND]), "ValueError", SECOND),
        (logged("Core", NESTED), "RuntimeError", NESTED),
        (mixed(logged("Worker_TP0", CHAIN), logged("Worker_TP1", CHAIN)), "KeyError", CHAIN),
        ([*logged("Core", SECOND), *logged("Core", ["bye"], "INFO"), "a warning at exit"], "ValueError", SECOND),
        ([f"[2026-01-02 03:04:05 TP0] {OPENS}", *CHAIN[1:]], "ValueError", CHAIN),
        (mixed(SEGFAULT, logged("APIServer", ["200 OK"] * 41, "INFO")), "Segfault", SEGFAULT),
        ([*FIRST, *logged("Core", ["ready"], "INFO"), *["CUDA error: x"] * 7], "CUDA error", ["CUDA error: x"]),
    ],
)
def test_an_error_is_whole_and_alone(tmp_path, lines, cause, expected):
    assert error(tmp_path, lines, cause) == expected


@pytest.mark.parametrize(
    ("log", "cause", "count", "last"),
    [
        ("real-cpu-ray-missing-program.log", "exc.InductorError", 108, "Set TORCHDYNAMO_VERBOSE=1"),
        ("spark-allgather-watchdog.log", "Watchdog caught", 7, "terminate called"),
    ],
)
def test_errors_of_vllm_and_torch(tmp_path, log, cause, count, last):
    lines = error(tmp_path, (CASES / log).read_text().splitlines(), cause)
    assert len(lines) == count and lines[-1].startswith(last)


def test_a_traceback_that_does_not_fit_keeps_both_ends():
    lines = block("\n".join(FIRST), most=300).splitlines()
    assert (lines[1], lines[-2]) == (OPENS, "KeyError: 1") and "[cut to fit]" in lines
