"""Routers and KV transfers. The lines are model-written from the engines' source, except the real split's."""

import shutil

import pytest

import orchestrator
from orchestrator.verdict.logs import Log, diagnose, diagnose_served
from orchestrator.verdict.logs.find import find_logs
from tests.verdict.logs.support import CASES, DEAD, READY, SERVED, traceback, worker

REAL = CASES / "real-sglang-split"
NIXL = worker() + "NIXL transfer failure: transfer_exception | Context: {'request_id': 'cmpl-Qx', 'ids': [1, 2]}\n"
GONE = traceback("nixl_cu12._bindings.nixlRemoteDisconnectError: NIXL_ERR_REMOTE_DISCONNECT", worker())
FAILING = (
    worker()
    + "Failing 1 request(s) due to KV load failure (failure_policy=fail, 9 tokens affected). Request IDs: {'x'}\n"
    + worker()
    + "Request x failed with an internal error during generation\n"
    + SERVED.replace("200 OK", "500 Internal Server Error")
)
RECOVERED = worker(level="WARNING") + "Recovered from KV load failure: 1 request(s) rescheduled (9 tokens affected).\n"
LATE = worker() + "Potentially invalid KV blocks for unrecognized request cmpl-a1 were retrieved by a decode worker.\n"
EXPIRED = worker(level="WARNING") + "Releasing expired KV blocks for request cmpl-a1 which were retrieved by 0\n"
MOONCAKE = (
    "E0501 10:00:00.1 7 worker_pool.cpp:3] Worker: Process failed for slice (opcode: 1): local protection error\n"
)
MIGHT_BE_DEAD = (
    "[2026-05-01 09:59:59 TP0] Decode transfer failed for request rank=0 with exception "
    "KVTransferError(bootstrap_room=1): Failed to get kvcache from prefill instance, it might be dead\n"
)


def routed(text, level="ERROR", span='request_id="cmpl-Ab"'):
    return (
        f"\x1b[2m2026-05-01 09:00:00\x1b[0m \x1b[31m{level}\x1b[0m http_request{{method=POST uri=/v1/completions "
        f"{span}}}: \x1b[2mvllm_router_rs::routers::http\x1b[0m: src/routers/http/pd.rs:9: {text}\n"
    )


ROUTER = routed("Prefill request failed: CUDA error: an illegal memory access was encountered")


@pytest.fixture
def logs(tmp_path):
    def write(**texts):
        names = [name if name == "router" else f"{name}-0" for name in texts]
        for name, text in zip(names, texts.values(), strict=True):
            (tmp_path / name).write_text(text)
        return [Log(tmp_path / name, name, f"{name} on a") for name in names]

    return write


@pytest.mark.parametrize("decode", [NIXL + GONE + FAILING, NIXL + FAILING, MIGHT_BE_DEAD])
@pytest.mark.parametrize(
    ("prefill", "category"),
    [
        (traceback("KeyError: 'x'", worker(1, "11:00:00")) + DEAD, "exception"),
        ("Segmentation fault\n", "native_crash"),
        (worker(1, "11:00:00") + "Worker proc VllmWorker-0 died unexpectedly\n", "exception"),
    ],
)
def test_a_dead_workers_own_words_outrank_the_routers_and_its_peers(logs, decode, prefill, category):
    found = diagnose(logs(router=ROUTER, decode=READY + decode, prefill=READY + prefill))
    assert (found.category, found.role, found.replica) == (category, "prefill", "prefill-0")
    assert found.nodes == ["prefill-0 on a"] and not found.only_requests


def test_ranks_say_their_replica(logs):
    error = traceback("KeyError: 'x'", worker(1))
    assert diagnose(logs(prefill=error, decode=error)).ranks == ["decode-0 TP1", "prefill-0 TP1"]


@pytest.mark.parametrize(
    ("prefill", "decode", "words", "replica"),
    [
        ("", NIXL + FAILING, "NIXL transfer failure", "decode-0"),
        ("", NIXL + RECOVERED + SERVED, "NIXL transfer failure", "decode-0"),
        (EXPIRED + LATE + SERVED, SERVED, "Potentially invalid", "prefill-0"),
        (MOONCAKE, MIGHT_BE_DEAD + SERVED, "local protection error", "prefill-0"),
        ("", NIXL + GONE + FAILING, "NIXL_ERR_REMOTE_DISCONNECT", None),
        ("", MIGHT_BE_DEAD + SERVED, "might be dead", None),
        (EXPIRED + SERVED, "", "Releasing expired", None),
    ],
)
def test_a_failed_transfer_is_named_and_a_lost_peer_points_elsewhere(logs, prefill, decode, words, replica):
    found = diagnose(logs(router=ROUTER, prefill=READY + prefill, decode=READY + decode))
    assert (found.category, found.replica, found.only_consequences) == ("kv_transfer", replica, replica is None)
    assert words in found.root_cause and found.only_requests


def test_a_transfers_error_that_ends_the_engine_is_its_cause(logs):
    found = diagnose(logs(decode=traceback("nixl._bindings.nixlBackendError: NIXL_ERR_BACKEND", worker()) + DEAD))
    assert (found.category, found.only_consequences, found.only_requests) == ("kv_transfer", False, False)


def test_a_routers_error_is_a_consequence_until_it_serves_again(logs):
    found = diagnose(logs(router=ROUTER, prefill=READY + SERVED))
    assert (found.category, found.only_consequences, found.replica) == ("exception", True, None)
    assert diagnose(logs(router=ROUTER + routed("finished processing request", " INFO", "status=200"))).line is None
    assert diagnose(logs(router=ROUTER.replace("ERROR", " WARN") + ROUTER.replace("ERROR", " INFO"))).line is None
    assert diagnose(logs(router="Error starting router: Address already in use\n")).category == "port_in_use"


def test_a_routers_error_is_found_far_from_the_end(logs):
    assert diagnose(logs(router=ROUTER + routed("started processing request", " INFO") * 2000)).line == 1


def test_a_request_does_not_change_the_signature(logs):
    def signatures(*swap):
        return [diagnose(logs(decode=text.replace(*swap))).signature for text in (NIXL, LATE, ROUTER)]

    assert signatures("cmpl-", "cmpl-prefill_addr_192.0.2.1:80_9fZ") == signatures("", "")
    assert len(set(signatures("", ""))) == 3


@pytest.mark.parametrize(
    ("load", "kinds"),
    [
        (ROUTER, {}),
        (LATE * 2, {"late": 2}),
        (EXPIRED, {"expired": 1}),
        (NIXL, {"failed": 1}),
        (RECOVERED, {"failed": 1}),
        (MIGHT_BE_DEAD.replace("Failed to get kvcache", "Aborted by AbortReq."), {}),
    ],
)
def test_a_server_that_answered_has_not_crashed_but_its_faults_under_load_are_told(logs, load, kinds):
    written = logs(prefill=READY + load + SERVED)
    found = diagnose_served(written, {"prefill-0 on a": len(READY)})
    assert (found.category, {kind: one["count"] for kind, one in found.transfers.items()}) == ("none", kinds)
    assert diagnose_served(written, {"prefill-0 on a": len(READY + load)}).transfers == {}


def test_a_real_killed_prefill_is_named_in_a_folder_and_in_the_output_of_logs(tmp_path):
    shutil.copytree(REAL, tmp_path / "run/nodes/a")
    found = orchestrator.diagnose(tmp_path / "run")
    assert (found.role, found.replica) == ("prefill", "prefill-0")
    assert "crashed with exit code -9" in found.root_cause and str(found).startswith("exception in prefill-0 at ")
    lines = [f"[a {log.stem}] {line}" for log in sorted(REAL.iterdir()) for line in log.read_text().splitlines(True)]
    (tmp_path / "all.txt").write_text("".join(lines))
    merged = orchestrator.diagnose(tmp_path / "all.txt")
    assert (merged.replica, merged.signature) == (found.replica, found.signature)


def test_a_real_decode_that_lost_its_prefill_points_elsewhere():
    found = diagnose(find_logs([REAL / "decode-0.log", REAL / "router.log"]))
    assert (found.category, found.only_consequences) == ("kv_transfer", True)
    assert found.root_cause.startswith("Lost connection") and "--disaggregation-bootstrap-port" in found.advice[-1]


def test_a_real_split_is_healthy_until_the_kill(logs):
    def before(name):
        return "".join(line for line in (REAL / name).read_text().splitlines(True) if not any(map(line.count, later)))

    later = [f"19:43:{second}" for second in range(16, 60)]
    texts = {"prefill": before("prefill-0.log"), "decode": before("decode-0.log"), "router": before("router.log")}
    assert "ERROR" in texts["router"]
    for chosen in (texts, {"router": texts["router"]}):
        assert diagnose(logs(**chosen)).category == "none"
