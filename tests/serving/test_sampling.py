from types import SimpleNamespace

import pytest

from orchestrator.engines import ENGINES
from orchestrator.hosts.supervisor import Response
from orchestrator.serving.sampling import busy

IDLE = Response(200, 'vllm:num_requests_running{engine="0"} 0.0\nvllm:num_requests_waiting{engine="0"} 0.0\n')
RUNNING = Response(200, IDLE.text + 'vllm:num_requests_running{engine="1"} 1.0\n')
QUEUED = Response(200, "sglang:num_running_reqs 0.0\nsglang:num_decode_transfer_queue_reqs 2.0\n")
FROZEN = Response(None, "timed out")


@pytest.mark.parametrize(
    ("replies", "answer"),
    [
        ([IDLE, IDLE], False),
        ([IDLE, RUNNING], True),
        ([FROZEN, QUEUED], True),
        ([IDLE, FROZEN], None),
        ([Response(200, "process_open_fds 8\n")], None),
    ],
)
def test_a_server_is_idle_only_if_every_replica_says_so(replies, answer):
    cell = SimpleNamespace(engine=ENGINES["custom"])
    assert busy(SimpleNamespace(cell=cell, replicas={}, get=lambda *_: dict(enumerate(replies)))) is answer
