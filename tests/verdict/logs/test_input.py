import gzip
import random
import time

import pytest

from orchestrator.verdict.logs import load_rules, source
from tests.verdict.logs.support import CASES, DEAD, EXPECTED, SERVED, traceback, worker

CAUSE = "CUDA error (/a/k.cu:1): invalid configuration argument\n"


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "BLOCK", 1 << 14)
    monkeypatch.setattr("orchestrator.verdict.logs.scan._TAIL", 20)


def test_any_bytes_give_a_diagnosis(read):
    rng = random.Random(0)
    lines = [line for name in EXPECTED for line in (CASES / name).read_bytes().splitlines(True)[:40]]
    for _ in range(80):
        pieces = [
            rng.choice([line, line, line[: rng.randrange(200)], rng.randbytes(9)]) for line in rng.sample(lines, 20)
        ]
        found = read(rng.choice([b"", b"", b"\xff\xfe", b"\x1f\x8b", b'{"log":']) + b"".join(pieces))
        assert found.category in load_rules().categories
        assert bool(found.root_cause) == (found.category != "none")


def test_a_cause_in_the_middle_of_a_long_log_keeps_its_line_and_frame(read, small_blocks):
    for before in range(736, 746):  # The traceback crosses from one block to the next.
        found = read(SERVED * before + traceback("AssertionError", worker()) + DEAD + "tick\n" * 4000)
        assert (found.line, found.root_cause) == (before + 4, "AssertionError\nin forward (model.py:7): run()")


def test_a_flood_is_counted_and_hides_nothing(read, small_blocks):
    assert read(CAUSE * 20_000).count == 20_000
    found = read(DEAD * 5000 + CAUSE + DEAD * 5000)
    assert (found.category, found.line) == ("cuda_launch_config", 5001)


@pytest.mark.parametrize("filler", ["x", "a.", "\r1"])
def test_a_huge_line_does_not_stall(read, filler):
    began = time.process_time()
    found = read(f"first\nValueError: {filler * 2000}\n{SERVED}{filler * 600_000} {CAUSE}")
    assert (found.category, found.line) == ("cuda_launch_config", 4)
    assert time.process_time() - began < 2


def test_an_error_on_a_progress_bars_line(read):
    found = read(f"start\n 1%|\r 2%|\r{CAUSE}")
    assert (found.root_cause, found.line) == (CAUSE.strip(), 2)


def test_an_archive_that_was_cut_short(read):
    assert read(gzip.compress((CAUSE + SERVED * 99).encode())[:-12]).category == "cuda_launch_config"


def test_an_unknown_prefix(read):
    assert "in forward" in read(traceback("NotImplementedError", "<<job 7>> ")).root_cause
