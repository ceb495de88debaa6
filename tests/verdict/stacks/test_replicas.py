"""Stacks of SGLang's schedulers, and of servers with roles. The frames are shortened from real dumps."""

import pytest

from orchestrator.verdict.stacks import fold
from tests.verdict.stacks.test_folding import COMPUTING, LOOP, POLLING, REDUCING, SAMPLING, add

SCHEDULER = ["Scheduler.event_loop_normal_disagg_prefill (prefill.py:11)", "run_scheduler_process (scheduler.py:82)"]
CHECKING = ["Scheduler.is_fully_idle (scheduler.py:70)", "Scheduler.on_idle (scheduler.py:69)", *SCHEDULER]
PLANNING = ["Scheduler.get_next_batch_to_run (scheduler.py:28)", *SCHEDULER]
RECEIVING = ["broadcast_pyobj (process_group.py:91)", "Receiver.recv_requests (request_receiver.py:13)", *SCHEDULER]
RUNNING = ["GPT2MLP.forward (gpt2.py:5)", "Scheduler.run_batch (scheduler.py:40)", *SCHEDULER]
NO_FORWARD = ["Mixin.kv_connector_no_forward (mixin.py:25)", "Worker.execute_model (gpu_worker.py:9)", *LOOP]
CORE = ["EngineCoreProc.run_busy_loop (core.py:15)"]
IDLE = [[POLLING], [NO_FORWARD], [POLLING, NO_FORWARD], [CHECKING, PLANNING], [RECEIVING]]


def replicas(attempt, **jobs):
    """Fold replicas, each a list of ranks, each a list of samples."""
    for number, (job, ranks) in enumerate(jobs.items()):
        for rank, samples in enumerate(ranks):
            add(attempt, "a", f"Worker_TP{rank}", *samples, pid=10 * number + rank, job=job.replace("_", "-"))
    add(attempt, "a", None, ["Router.start (router.py:3)"], pid=99, job="router", role="router", title="python")
    return fold(attempt)


def odd(folded):
    return [(one.job, one.rank) for one in folded.odd]


def test_idle_schedulers_are_alike_wherever_a_sample_lands(tmp_path):
    for rank, samples in enumerate([[CHECKING, PLANNING], [RECEIVING], [RECEIVING], [CHECKING, CHECKING[1:]]]):
        add(tmp_path, "a", f"scheduler_TP{rank}", *samples, pid=rank)
    folded = fold(tmp_path)
    assert ([group.frames for group in folded.groups], folded.odd) == ([SCHEDULER], [])


@pytest.mark.parametrize("stuck", [RUNNING, PLANNING])
def test_a_scheduler_that_keeps_another_waiting_is_odd(tmp_path, stuck):
    add(tmp_path, "a", "scheduler_TP0", RECEIVING)
    add(tmp_path, "b", "scheduler_TP1", stuck)
    assert odd(fold(tmp_path)) == [(None, "scheduler_TP1")]


@pytest.mark.parametrize("idle", IDLE)
def test_an_idle_decode_is_not_odd_beside_a_busy_prefill(tmp_path, idle):
    folded = replicas(tmp_path, prefill_0=[[COMPUTING, SAMPLING]] * 2, decode_0=[idle])
    assert folded.odd == [] and folded.summary.endswith("\nThe stacks show no work under way in decode-0.")


@pytest.mark.parametrize("idle", IDLE)
@pytest.mark.parametrize("stuck", [COMPUTING, RUNNING, PLANNING, REDUCING])
def test_a_deadlocked_prefill_is_named(tmp_path, idle, stuck):
    folded = replicas(tmp_path, prefill_0=[idle], prefill_1=[[stuck] * 3], decode_0=[idle] * 2)
    assert odd(folded) == [("prefill-1", "Worker_TP0")]
    assert folded.summary.startswith("a prefill-1 Worker_TP0 pid 10 is stuck in ")


def test_ranks_are_compared_within_their_replica(tmp_path):
    folded = replicas(tmp_path, prefill_0=[[REDUCING], [COMPUTING]], decode_0=[[COMPUTING, SAMPLING]] * 4)
    assert odd(folded) == [("prefill-0", "Worker_TP1")]
    assert [len(group.members) for group in folded.groups] == [4, 1, 1, 1]


def test_nobody_is_named_if_all_are_stuck_or_all_idle(tmp_path):
    assert replicas(tmp_path / "1", prefill_0=[[COMPUTING]], decode_0=[[SAMPLING]]).odd == []
    folded = replicas(tmp_path / "2", prefill_0=[[POLLING]], decode_0=[[CHECKING, PLANNING]])
    assert (folded.odd, folded.signature_text) == ([], "decode waits\nprefill waits")


def test_a_stuck_engine_core_is_named_when_every_worker_is_idle(tmp_path):
    add(tmp_path, "a", "EngineCore", ["schedule (scheduler.py:4)", *CORE], pid=50, job="prefill-0", role="engine")
    waiting = ["Queue.get (queue.py:1)", "EngineCoreProc._process_input_queue (core.py:8)", *CORE]
    add(tmp_path, "a", "EngineCore", waiting, pid=51, job="decode-0", role="engine")
    assert odd(replicas(tmp_path, prefill_0=[[POLLING]], decode_0=[[POLLING]])) == [("prefill-0", "EngineCore")]


def test_a_server_that_waits_for_another_is_not_stuck(tmp_path):
    request = ["H.do_POST (server.py:32)"]
    add(tmp_path, "a", None, ["SocketIO.readinto (socket.py:7)", *request], pid=1, job="decode-0", role="api")
    add(tmp_path, "a", None, ["Event.wait (threading.py:6)", *request], pid=2, job="prefill-0", role="api")
    assert odd(fold(tmp_path)) == [("prefill-0", None)]


def test_a_blocked_event_loop_is_stuck(tmp_path):
    loop = ["Runner.run (asyncio/runners.py:118)", "main (server.py:9)"]
    add(tmp_path, "a", None, loop, pid=51, job="decode-0", role="api")
    add(tmp_path, "a", None, ["encode (tokenizer.py:3)", *loop], pid=52, job="prefill-0", role="api")
    assert odd(fold(tmp_path)) == [("prefill-0", None)]
    assert odd(replicas(tmp_path, prefill_0=[[POLLING]], decode_0=[[POLLING]])) == [("prefill-0", None)]


def test_a_signature_has_the_role_but_not_the_replicas_number(tmp_path):
    first = replicas(tmp_path / "1", prefill_0=[[COMPUTING]], decode_0=[[POLLING]]).signature_text
    assert first == replicas(tmp_path / "2", prefill_3=[[COMPUTING]], decode_0=[[NO_FORWARD]]).signature_text
    assert first != replicas(tmp_path / "3", decode_0=[[COMPUTING]], prefill_0=[[POLLING]]).signature_text


@pytest.mark.parametrize(
    ("job", "state", "text"),
    [
        (None, "T", "worker is stopped"),
        ("prefill-1", "T", "prefill worker is stopped"),
        (None, "S", "worker < attention (mla.py) < forward (m.py) < worker_busy_loop (multiproc_executor.py)"),
    ],
)
def test_only_roles_add_to_a_signature(tmp_path, job, state, text):
    add(tmp_path, "a", "Worker_TP0", COMPUTING, job=job, state=state)
    assert fold(tmp_path).signature_text == text
