import json

import pytest

from orchestrator.verdict.stacks import fold
from tests.node.probes.support import MEASURED

LOOP = ["worker_busy_loop (vllm/multiproc_executor.py:90)", "<module> (<string>:1)"]
REDUCING = ["0x7f00 (libgloo.so)", "all_reduce (torch/distributed/distributed_c10d.py:30)", "forward (m.py:5)", *LOOP]
COMPUTING = ["attention (vllm/mla.py:7)", "forward (m.py:4)", *LOOP]
SAMPLING = ["sample (vllm/sampler.py:3)", *LOOP]
POLLING = ["acquire_read (vllm/shm_broadcast.py:50)", "dequeue (vllm/shm_broadcast.py:70)", *LOOP]
IDLE_HELPER = ["wait (threading.py:320)", "run (tqdm/_monitor.py:60)", "_bootstrap (threading.py:995)"]


def thread(frames, name="MainThread", status="idle"):
    return f'Thread 1 ({status}): "{name}"\n' + "".join(f"    {frame}\n" for frame in frames)


def add(attempt, node, rank, *samples, pid=12, address=None, **fields):
    folder = attempt / "nodes" / node / "stacks"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "index.json"
    index = json.loads(path.read_text()) if path.exists() else {"format": 1, "address": address, "processes": []}
    files = [f"{pid}-{number}.txt" for number in range(len(samples))]
    for name, sample in zip(files, samples, strict=True):
        (folder / name).write_text(sample if isinstance(sample, str) else thread(sample))
    entry = {"pid": pid, "title": f"VLLM::{rank}", "role": "worker", "rank": rank, "state": "S", "files": files}
    index["processes"].append({**entry, **fields})
    path.write_text(json.dumps(index))


def ranks(attempt, *stacks):
    for number, stack in enumerate(stacks):
        add(attempt, f"n{number}", f"Worker_TP{number}", stack)
    return fold(attempt)


def test_no_stacks(tmp_path):
    folded = fold(tmp_path)
    assert not folded
    assert (folded.groups, folded.odd, folded.summary, folded.signature_text, folded.text()) == ([], [], "", "", "")


@pytest.mark.parametrize(("state", "why"), [("T", "is stopped"), ("D", "is in an uninterruptible wait")])
@pytest.mark.parametrize("samples", [[REDUCING], []])
def test_a_halted_rank_is_odd_even_of_two_and_without_a_stack(tmp_path, state, why, samples):
    add(tmp_path, "a", "Worker_TP0", REDUCING)
    add(tmp_path, "b", "Worker_TP1", *samples, state=state)
    folded = fold(tmp_path)
    assert [(odd.node, odd.rank, odd.pid, odd.why) for odd in folded.odd] == [("b", "Worker_TP1", 12, why)]
    assert folded.summary.startswith(f"b Worker_TP1 pid 12 {why}.\na Worker_TP0 pid 12 is in all_reduce")


@pytest.mark.parametrize(
    ("stacks", "odd", "said"),
    [
        ([SAMPLING, COMPUTING, SAMPLING], ["n1"], "unlike 2 of the 3 ranks"),
        ([POLLING, POLLING, REDUCING], ["n2"], "unlike 2 of the 3 ranks"),
        ([REDUCING, COMPUTING], ["n1"], "outside the collective"),
        ([SAMPLING, COMPUTING], [], "do not tell which"),
        ([REDUCING, REDUCING], [], "n0 Worker_TP0 pid 12, n1 Worker_TP1 pid 12 are in all_reduce"),
        ([REDUCING, [frame.replace("m.py:5", "m.py:9") for frame in REDUCING]], [], "do not tell which"),
    ],
)
def test_which_rank_differs(tmp_path, stacks, odd, said):
    folded = ranks(tmp_path, *stacks)
    assert [one.node for one in folded.odd] == odd
    assert said in folded.summary
    assert len(folded.summary.splitlines()) <= 2


def test_addresses_spin_loops_and_idle_helpers_make_no_difference(tmp_path):
    add(tmp_path, "a", "Worker_TP0", ["0x1 (libc.so.6)", "sched_yield (vllm/utils.py:4)", *POLLING], state="R")
    elsewhere = [POLLING[0].replace(":50", ":55"), *POLLING[1:]]
    add(tmp_path, "b", "Worker_TP1", thread(IDLE_HELPER, "Thread-1") + thread(elsewhere), state="R")
    (group,) = fold(tmp_path).groups
    assert (group.members, group.moved) == (["a Worker_TP0 pid 12", "b Worker_TP1 pid 12"], False)


def test_a_moving_stack_shows_what_stayed(tmp_path):
    add(tmp_path, "a", "Worker_TP0", COMPUTING, SAMPLING)
    (group,) = fold(tmp_path).groups
    assert (group.frames, group.moved) == (LOOP, True)


def test_the_model_may_run_in_a_second_thread(tmp_path):
    parked = thread(["main_loop (ray/_private/worker.py:900)"]) + thread(IDLE_HELPER, "Thread-1")
    add(tmp_path, "a", "Worker_TP0", parked + thread(COMPUTING, "Dummy-2", "active+gil"))
    assert fold(tmp_path).groups[0].frames == COMPUTING


def test_a_threaded_server_is_shown_in_its_request(tmp_path):
    request = ["H.do_POST (server.py:32)", "Thread._bootstrap (threading.py:1002)"]
    add(tmp_path, "a", None, thread(["select (selectors.py:415)"]) + thread(request, "Thread-2"), role="api")
    assert fold(tmp_path).groups[0].frames == request


def test_a_measured_wait_for_the_gpu(tmp_path):
    add(tmp_path, "a", "Worker_TP0", *json.loads(MEASURED.read_text())["dumps"])
    folded = fold(tmp_path)
    assert "waiting for the GPU in synchronize" in folded.summary
    assert "cudaDeviceSynchronize" in folded.text()
    assert "0x" not in folded.text()


def test_the_signature_tells_bugs_apart_but_not_runs(tmp_path):
    moved = [frame.replace("vllm/", "/opt/vllm/").replace(":7", ":8") for frame in COMPUTING]
    first = ranks(tmp_path / "1", REDUCING, COMPUTING).signature_text
    assert first == ranks(tmp_path / "2", moved, REDUCING, REDUCING).signature_text
    assert first != ranks(tmp_path / "3", REDUCING, SAMPLING).signature_text


def test_ray_workers_with_one_pid_get_their_ranks_from_the_heads_log(tmp_path):
    add(tmp_path, "a", None, REDUCING, title="ray::RayWorkerProc.run", address="192.0.2.1")
    add(tmp_path, "b", None, COMPUTING, title="ray::RayWorkerProc.run", address="192.0.2.2")
    (tmp_path / "nodes/a/serve.log").write_text(
        "(EngineCore pid=7) \x1b[36m(RayWorkerProc pid=12)\x1b[0m (Worker_TP0 pid=12) INFO loading\n"
        "(EngineCore pid=7) \x1b[36m(RayWorkerProc pid=12, ip=192.0.2.2)\x1b[0m (Worker_TP1 pid=12) INFO loading\n"
    )
    assert [group.members for group in fold(tmp_path).groups] == [["a Worker_TP0 pid 12"], ["b Worker_TP1 pid 12"]]


def test_a_torn_index_does_not_hide_the_other_nodes(tmp_path):
    ranks(tmp_path, REDUCING, COMPUTING)
    (tmp_path / "nodes/n0/stacks/index.json").write_text('{"format": 1, "proc')
    assert [group.members for group in fold(tmp_path).groups] == [["n1 Worker_TP1 pid 12"]]
