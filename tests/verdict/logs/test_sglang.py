"""SGLang's logs. The lines are model-written from its source, except those of `cases/real-sglang-*`."""

import pytest

from orchestrator.verdict.logs import Log, diagnose_served, load_rules
from tests.verdict.logs.support import CASES, READY, SERVED, traceback, worker

FILE = "/opt/sglang/srt/managers/scheduler.py"
OOM = "torch.OutOfMemoryError: CUDA out of memory."
CRASHED = "Subprocess scheduler_0 (pid=8) crashed with exit code {}. Triggering SIGQUIT for cleanup..."
SIGQUIT = "SIGQUIT received. signum=None, frame=None. It usually means one child failed."
SIGTERM = "SIGTERM received. signum=None frame=None. Draining requests and shutting down..."
RESET = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [192.0.2.1]:4"


def said(text, second=0, who=""):
    return f"[2026-05-01 10:00:{second:02}{who}] {text}\n"


def raised(error, second=0, who=" TP1 PID123", **where):
    return said("Scheduler hit an exception: " + traceback(error, **{"file": FILE} | where), second, who)


@pytest.mark.parametrize(
    ("who", "ranks"),
    [
        (" TP1", ["TP1"]),
        (" TP1 PID123", ["TP1"]),
        (".250 DP2 PP1 ATTN_CP0 MOE_DP1 TP5 EP5 PID123", ["DP2_PP1_ATTN_CP0_MOE_DP1_TP5_EP5"]),
        (" PID123", []),
        ("", []),
    ],
)
def test_a_schedulers_traceback_is_the_cause(read, who, ranks):
    found = read(READY + raised("KeyError: 'x'", who=who) + said(SIGQUIT) + said(CRASHED.format(1)) + "Killed\n")
    assert (found.root_cause, found.ranks) == ("KeyError: 'x'\nin forward (scheduler.py:7): run()", ranks)
    assert not found.only_consequences


def test_an_exception_has_the_time_of_its_tracebacks_first_line(read):
    first = raised("KeyError: 'first'", 1) + said(SIGQUIT, 9)
    assert read(raised("KeyError: 'later'", 2) + said(SIGQUIT, 2), first).file == "1.log"
    assert read(raised(RESET, 0) + said(SIGQUIT, 0), first).file == "1.log"


@pytest.mark.parametrize(
    "noise",
    [
        said("Ignore import error when loading sglang.srt.models.x: No module named 'vllm'", 0, " TP1 PID123"),
        said("DeepEP is off: No module named 'deep_ep'", 0, " TP1 PID123"),
        said('INFO:     192.0.2.1:4 - "GET /health HTTP/1.1" 503 Service Unavailable'),
        "E0501 10:00:00.493913 12238 transfer_metadata.cpp:1098] Local segment descriptor not found\n",
        "Exception ignored in: <function A.__del__>\n" + traceback("AttributeError: x"),
    ],
)
def test_the_noise_of_a_start_is_no_cause(read, noise):
    assert read(noise).category == "none"
    assert read(noise + raised("KeyError: 'x'", 5) + said(SIGQUIT, 5)).root_cause.startswith("KeyError")


@pytest.mark.parametrize(
    ("log", "category", "flag"),
    [
        (raised(OOM), "gpu_oom", "--mem-fraction-static"),
        (raised("RuntimeError: The memory capacity is unbalanced."), "gpu_oom", "nvidia-smi"),
        (
            raised("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."),
            "kv_cache_too_small",
            "--mem-fraction-static",
        ),
        (raised("AssertionError: Memory pool size is too small"), "kv_cache_too_small", "--max-total-tokens"),
        (
            raised("RuntimeError: Decode out of memory. Try to lower your batch size."),
            "kv_cache_too_small",
            "--max-running-requests",
        ),
        (
            said("Pyspy failed (py-spy dump --pid 8). Error: Permission Denied", 0, " TP0")
            + said("Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=False)", 0, " TP0"),
            "engine_stall",
            "--watchdog-timeout",
        ),
        (raised("RuntimeError: Gloo connectFullMesh failed"), "network_config", "--dist-init-addr"),
        (
            raised("RuntimeError: Mooncake Transfer Engine initialization failed."),
            "kv_transfer",
            "--disaggregation-ib-device",
        ),
        (
            raised("RuntimeError: Page size mismatch: prefill server has page_size=1, but decode server has 64."),
            "kv_transfer",
            "page size",
        ),
        (traceback("ValueError: x excludes y", file="/opt/sglang/srt/server_args.py"), "invalid_config", "--help"),
        (traceback("AssertionError: x needs y", file="/opt/sglang/srt/arg_groups/a.py"), "invalid_config", "--help"),
        (said(CRASHED.format(-11)), "native_crash", "core dumps"),
    ],
)
def test_a_failure_gets_its_category_and_sglangs_flags(read, log, category, flag):
    found = read(log + said(SIGQUIT, 5))
    advice = " ".join(found.advice)
    assert (found.category, found.only_consequences) == (category, False)
    assert flag in advice and "VLLM" not in advice and "gpu-memory-utilization" not in advice


def test_vllm_keeps_its_own_advice_and_a_users_holds_for_both(read, tmp_path):
    (file := tmp_path / "rules.yaml").write_text("version: 1\ncategories: {gpu_oom: {advice: Call the desk.}}\n")
    rules = load_rules([file])
    vllm, sglang = (read(log, rules=rules).advice for log in (traceback(OOM, worker()), raised(OOM)))
    assert vllm[0] == sglang[0] == "Call the desk."
    assert "--gpu-memory-utilization" in vllm[1] and "--mem-fraction-static" in sglang[1]


def test_no_advice_for_sglang_has_a_name_that_only_vllm_knows():
    rules = load_rules()
    advice = " ".join(" ".join(texts) for name, texts in rules.advice_for["sglang"].items() if "ray_" not in name)
    for name in ("VLLM", "gpu-memory-utilization", "max-model-len", "max-num-", "enforce-eager", "kv-transfer-config"):
        assert name not in advice


def test_a_failed_health_check_or_a_soft_watchdog_is_a_stall_only_until_replies_follow(read):
    for text in (
        "Health check failed. Server couldn't get a response from detokenizer for last 20 seconds.",
        "Scheduler watchdog timeout (self.watchdog_timeout=30, self.soft=True)",
    ):
        assert read(READY + said(text)).category == "engine_stall"
        assert read(READY + said(text) + SERVED).category == "none"


@pytest.mark.parametrize(
    ("end", "crash"),
    [
        (said(SIGTERM, 1) + said(CRASHED.format(-15), 1) + said(SIGQUIT, 1) + "Killed\n", False),
        (said(CRASHED.format(-15), 1) + said(SIGQUIT, 1) + said(SIGTERM, 2) + "Killed\n", False),
        (said("SIGTERM received on node_rank 1; waiting for the rank-0 ShutdownReq", 1) + raised(RESET, 2), False),
        (said(CRASHED.format(-15), 1) + said(SIGQUIT, 1) + "Killed\n", True),
        (said(CRASHED.format(-15), 1) + said(SIGQUIT, 1) + said(SIGTERM, 6), True),
        (said(CRASHED.format(-9), 1) + said(SIGQUIT, 1) + said(SIGTERM, 1), True),
    ],
)
def test_its_shutdown_is_no_crash_but_a_killed_scheduler_is(read, tmp_path, end, crash):
    found = read(READY + SERVED + end)
    assert (found.category != "none", "scheduler_0" in found.root_cause) == (crash, crash)
    served = diagnose_served([Log(tmp_path / "0.log", "0.log", "a")], {"a": len(READY)})
    assert (served.category != "none") == crash


def test_a_real_shutdown_is_no_crash(read):
    lines = (CASES / "real-sglang-split/decode-0.log").read_text().splitlines(True)
    log = "".join(line for line in lines if not "19:43:20" < line[12:20] < "19:43:38" or line[0] != "[")
    assert "crashed with exit code -15" in log and read(log).category == "none"
