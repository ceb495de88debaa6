"""The quick checks, for each engine and for each role on its own nodes."""

from dataclasses import replace

import pytest

from orchestrator.doctor.hosts import CheckInput, check_hosts
from orchestrator.engines import load_playbook
from orchestrator.plan.commands import plan_cells
from tests.support.planning import write
from tests.support.samples import b200_pair, gb10_pair

TOPOLOGY = "version: 1\nnodes: {a: a, b: b}\n"
B200S = "gpus: {model: B200, per_node: 8}\nfabric: infiniband\n"
SPARKS = "gpus: {model: GB10}\nfabric: roce\n"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    pairs = {B200S: b200_pair(), SPARKS: gb10_pair()}
    return {kind: dict(zip("ab", (host.facts(folder) for host in pair), strict=True)) for kind, pair in pairs.items()}


@pytest.fixture
def examine(tmp_path, hosts):
    def run(engine, prefill="", decode="", base="", machines=B200S, **on_b):
        """Line 5 is the base's, 7 is prefill's, and 8 is decode's."""
        write(tmp_path, TOPOLOGY + machines, "t.yaml")
        text = f"version: 1\ntopology: t\nmodel: /m\nengine: {engine}\n{base}\n"
        book = load_playbook(write(tmp_path, text + f"roles:\n  prefill: {{{prefill}}}\n  decode: {{{decode}}}\n"))
        cells, facts = plan_cells(book), dict(hosts[machines])
        facts["b"] = replace(facts["b"], hardware=replace(facts["b"].hardware, **on_b))
        found = check_hosts(CheckInput(cells[0].topology, book.topologies["t"].document, facts, book, cells))
        return [(one.check, one.severity, one.place.rpartition(":")[2]) for one in found]

    return run


def sizes(**values):
    return f"parallelism: {values}"


ANY_ENGINE = [
    (sizes(tp=8), sizes(tp=2, dp=4), "", []),
    (sizes(tp=2), sizes(tp=3), "", [("split", "error", "8")]),
    (sizes(tp=3), "", sizes(tp=2), [("split", "error", "7")]),
    ("", sizes(pp=2), "", [("split", "error", "8")]),
    ("serve: {kv-cache-dtype: fp8_e5m2}", "", "serve: {kv-cache-dtype: fp8_e4m3}", [("split", "error", "7")]),
    ("", "serve: {kv-cache-dtype: fp8_e4m3}", "", [("split", "warning", "8")]),
    ("", "serve: {kv-cache-dtype: auto}", "", []),
    ("", """serve: {my-json: "'{a: 1}'"}""", "", [("json-flags", "error", "8")]),
    ("", "env: {NCCL_SOCKET_IFNAME: nope0}", "", [("interface", "error", "8")]),
]
OWN = [
    ("vllm", "serve: {dtype: half}", "serve: {dtype: float16}", "", []),
    ("vllm", "serve: {block-size: 64}", "serve: {block-size: 16}", "", [("split", "error", "8")]),
    ("vllm", "serve: {block-size: 16}", "serve: {block-size: 64}", "", []),
    ("vllm", "model: /other", "", "", [("split", "error", "7")]),
    ("vllm", sizes(tp=2), sizes(tp=3), "serve: {kv-transfer-config: {kv_connector: LMCacheConnectorV1}}", []),
    ("vllm", "", "", "serve: {master-port: 4000}", [("ports", "error", "5")]),
    ("vllm", "", "", "env: {SGLANG_HOST_IP: 192.0.2.99}", []),
    ("sglang", "", "env: {SGLANG_HOST_IP: 192.0.2.99}", "", [("host-ip", "error", "8")]),
    ("sglang", "", "", "engines: {sglang: {serve: {nccl-port: 4000}}}", [("ports", "error", "5")]),
    ("sglang", "", "", "serve: {nccl-port: 4000}\n" + sizes(tp=8), []),
    ("sglang", sizes(pp=2), sizes(pp=2), "", []),
    ("sglang", sizes(tp=2, dcp=2), "", "", [("split", "error", "7")]),
    ("sglang", "serve: {page-size: 1}", "serve: {page-size: 64}", "", [("split", "error", "8")]),
    ("sglang", "", "serve: {disaggregation-transfer-backend: nixl}", "", [("split", "error", "8")]),
    ("sglang", "", "serve: {disaggregation-ib-device: mlx5_99}", "", [("rdma", "error", "8")]),
]


@pytest.mark.parametrize(
    ("engine", "prefill", "decode", "base", "expected"),
    [*((engine, *case) for engine in ("vllm", "sglang") for case in ANY_ENGINE), *OWN],
)
def test_a_mistake_is_found_at_its_line(examine, engine, prefill, decode, base, expected):
    assert examine(engine, prefill, decode, base) == expected


def test_a_role_is_judged_on_its_own_nodes_and_gpus(examine, hosts):
    fixed, listening = "serve: {master-port: 4000}", frozenset({4000})
    assert examine("vllm", fixed, "", sizes(tp=8), listening=listening) == []
    assert examine("vllm", "", fixed, sizes(tp=8), listening=listening) == [("ports", "error", "8")]
    *others, last = hosts[B200S]["b"].hardware.gpus
    gpus, greedy = (*others, replace(last, used_mib=2000)), "serve: {gpu-memory-utilization: 0.999}"
    assert examine("vllm", sizes(tp=8), f"{greedy}, {sizes(tp=4)}", gpus=gpus) == []
    assert examine("vllm", sizes(tp=8), f"{greedy}, {sizes(tp=8)}", gpus=gpus) == [("memory", "error", "8")]
    assert examine("sglang", sizes(tp=8), f"{greedy}, {sizes(tp=8)}", gpus=gpus) == []  # It takes a share of the rest.


def test_sglang_must_leave_some_of_a_unified_memory(examine):
    assert examine("sglang", "serve: {mem-fraction-static: 0.8}", machines=SPARKS) == []
    assert examine("sglang", "serve: {mem-fraction-static: 0.99}", machines=SPARKS) == [("memory", "warning", "7")]


@pytest.mark.parametrize(("engine", "backend"), [("vllm", "all2all-backend"), ("sglang", "moe-a2a-backend")])
def test_deepep_within_one_node_needs_no_ibgda(examine, engine, backend):
    assert (
        examine(engine, sizes(dp=8), sizes(dp=8), f"serve: {{{backend}: deepep}}", devices=(), nvidia_params="") == []
    )
