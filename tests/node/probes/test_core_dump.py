import lzma
import random

import pytest

from orchestrator.node.probes import core_dump
from tests.support.cuda_driver import CORES

GATHER = "_ZN4demo6gatherILi2EEEvPi"


def real(name):
    return lzma.decompress((CORES / f"{name}.xz").read_bytes())


@pytest.mark.parametrize(
    ("name", "running", "faulted"),
    [
        ("spin", ["planted_wait"], []),
        ("stray-read", [GATHER], [GATHER]),
        ("stray-write", [], ["planted_scatter"]),
        ("idle", [], []),
    ],
)
def test_real_dumps(tmp_path, name, running, faulted):
    (tmp_path / "core").write_bytes(real(name))
    assert core_dump.read(tmp_path / "core") == (running, faulted)


def test_a_dump_that_is_still_being_written_is_never_misread(tmp_path):
    whole, draw = real("spin"), random.Random(1)
    for size in [0, 5, 63, *(draw.randrange(len(whole)) for _ in range(50))]:
        (tmp_path / "core").write_bytes(whole[:size])
        try:
            assert core_dump.read(tmp_path / "core") == (["planted_wait"], [])
        except ValueError:
            continue
