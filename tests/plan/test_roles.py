"""Replicas get GPUs, ports and a router."""

import json
import shlex

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.engines import load_playbook
from orchestrator.plan.commands import plan_cells, plan_server
from orchestrator.plan.flat import flatten
from orchestrator.plan.layout import NoFitError, Wish, place
from orchestrator.plan.ports import wanted_ports
from orchestrator.plan.secrets import secret_env
from orchestrator.plan.sites import assumed_sites
from orchestrator.spec.topology import Parallelism, load_topology
from tests.support.planning import cells, plan, problems, write

BASE = "version: 1\ntopology: b200x16-dp-ep\nmodel: a/b\nparallelism: {dp: 1, expert_parallel: false}\n"
SPLIT = """roles:
  prefill: {replicas: 2, parallelism: {tp: 4}}
  decode: {parallelism: {dp: 8, expert_parallel: true}, serve: {max-num-seqs: 512}}
  router: {serve: {policy: round_robin}}
"""
TOPOLOGY = load_topology("b200x16-dp-ep").topology


def jobs(folder, text, base=BASE):
    (cell,) = cells(folder, text, base)
    return {(job.name, job.node): job for job in plan_server(cell, assumed_sites(cell.topology)).jobs}


def value(job, flag):
    return job.argv[job.argv.index(flag) + 1]


def test_a_vllm_split_has_its_own_gpus_side_channels_connector_and_router(tmp_path):
    found = jobs(tmp_path, SPLIT + "serve: {port: 9000, max-num-seqs: 8}")
    first, second, decode, router = found.values()

    assert [(*key, job.env["CUDA_VISIBLE_DEVICES"]) for key, job in found.items()] == [
        ("prefill-0", "b200-a", "0,1,2,3"),
        ("prefill-1", "b200-a", "4,5,6,7"),
        ("decode-0", "b200-b", "0,1,2,3,4,5,6,7"),
        ("router", "b200-a", ""),
    ]
    assert [json.loads(value(job, "--kv-transfer-config"))["kv_role"] for job in (first, decode)] == [
        "kv_producer",
        "kv_consumer",
    ]
    assert [value(job, "--max-num-seqs") for job in (first, decode)] == ["8", "512"]
    for name in ("VLLM_NIXL_SIDE_CHANNEL_PORT", "NCCL_RAS_ADDR"):
        assert first.env[name] != second.env[name]
    assert decode.env["UCX_NET_DEVICES"] == "<b200-b.rdma_ports>"
    assert not [name for name in first.env if name.startswith("TORCH_")]  # Both prefills have a rank 0.
    assert router.after == ("prefill-0", "prefill-1", "decode-0") and router.ready.port == 9000
    assert (
        shlex.join(router.argv)
        .replace("'", "")
        .startswith(
            "python3 -m vllm_router.launch_router --vllm-pd-disaggregation --prefill http://<b200-a.address>:8100 "
            "--prefill http://<b200-a.address>:8101 --decode http://<b200-b.address>:8102 --host 127.0.0.1 --port 9000 "
        )
    )
    assert value(router, "--policy") == "round_robin" and "--max-num-seqs" not in router.argv


def test_an_sglang_split_tells_the_router_each_bootstrap_port(tmp_path):
    first, second, decode, router = jobs(tmp_path, SPLIT + "engine: sglang").values()
    for job in (first, second):
        url = f"http://{value(job, '--host')}:{value(job, '--port')}"
        assert value(router, url) == value(job, "--disaggregation-bootstrap-port")
    assert value(decode, "--disaggregation-mode") == "decode"
    assert value(decode, "--disaggregation-ib-device") == "<b200-b.rdma_ports>"
    assert decode.env["SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION"] == "0"


def test_a_replica_that_spans_nodes_meets_at_its_own_first_node(tmp_path):
    write(tmp_path, "version: 1\nnodes: {a: x, b: y, c: z}\ngpus: {model: H100, per_node: 2}", "three.yaml")
    found = jobs(
        tmp_path,
        "roles: {prefill: {parallelism: {tp: 2}}, decode: {serve: -tp 4}}",
        BASE.replace("b200x16-dp-ep", "three.yaml"),
    )
    head, other = found["decode-0", "b"], found["decode-0", "c"]
    assert value(head, "--master-addr") == value(other, "--master-addr") == "<b.address>"
    assert value(head, "--master-port") == value(other, "--master-port")
    assert "--headless" in other.argv and other.ready is None and not any(name == "ray" for name, _ in found)


def test_a_roles_json_flag_lies_over_the_bases_and_the_connectors(tmp_path):
    text = """serve: {cc: {a: 1, b: 1}}
roles:
  prefill:
  decode: {serve: {cc.b: 2, kv-transfer-config: {kv_load_failure_policy: recompute}}}"""
    prefill, decode, _ = jobs(tmp_path, text).values()
    assert [value(job, "--compilation-config") for job in (prefill, decode)] == ['{"a":1,"b":1}', '{"a":1,"b":2}']
    assert json.loads(value(decode, "--kv-transfer-config")) == {
        "kv_connector": "NixlConnector",
        "kv_role": "kv_consumer",
        "kv_load_failure_policy": "recompute",
    }


def test_plain_replicas_get_a_router_and_no_connector(tmp_path):
    first, second, router = jobs(tmp_path, "roles.serve.replicas: 2").values()
    assert "--kv-transfer-config" not in first.argv and first.gpus != second.gpus
    assert router.argv[3:6] == ["--worker-urls", "http://<b200-a.address>:8100", "http://<b200-a.address>:8101"]


def test_a_custom_routers_word_with_a_list_is_repeated(tmp_path):
    text = """engine: custom
command: srv {{ role }} {{ replica }} {{ kv_port }}
roles:
  context: {replicas: 2}
  generation: {command: 'gen {{ port }}'}
  router: {command: 'route --ctx={{ urls.context }} {{ urls.generation[0] }} {{ kv_ports.context }}'}"""
    assert [" ".join(job.argv).replace("<b200-a.address>", "A") for job in jobs(tmp_path, text).values()] == [
        "srv context 0 5600",
        "srv context 1 5601",
        "gen 8102",
        "route --ctx=http://A:8100 --ctx=http://A:8101 http://A:8102 5600 5601",
    ]


def test_every_key_of_a_role_is_an_axis_and_can_be_set(tmp_path):
    matrix = "matrix:\n  roles.prefill.replicas: [1, 2, 3]\n  roles.decode.serve.max-num-seqs: [null]"
    found = plan_cells(load_playbook(write(tmp_path, BASE + SPLIT + matrix), sets=["roles.decode.env.A=0.10"]))

    assert [cell.id.rpartition("-")[0] for cell in found] == [
        f"decode-max-num-seqs-none_prefill-replicas-{n}" for n in (1, 2, 3)
    ]
    assert [len(cell.replicas) for cell in found[:2]] == [2, 3]
    assert "the roles need 20 GPUs (prefill 3 × 4, decode 1 × 8), but b200x16-dp-ep has 16" in found[2].skip_reason
    decode = found[0].workers["decode"].settings
    assert (decode.serve, decode.env) == ({}, {"A": "0.10"})


def test_a_split_and_a_whole_server_share_a_matrix(tmp_path):
    split, whole = plan(tmp_path, SPLIT + "matrix: {include: [{bench.seed: 1}, {roles: null}]}", BASE)["cells"]
    assert [[job["name"] for job in cell["nodes"][0]["jobs"]] for cell in (split, whole)] == [
        ["prefill-0", "prefill-1", "router"],
        ["serve"],
    ]


def test_a_flat_playbook_keeps_a_roles_size_that_only_looks_like_a_default(tmp_path):
    (cell,) = cells(tmp_path, "serve: -tp 4\nroles: {prefill: {parallelism: {tp: 1}}, decode: {}}", BASE)
    (again,) = cells(tmp_path, yaml.safe_dump(flatten(cell), sort_keys=False), "version: 1\ntopology: b200x16-dp-ep\n")
    assert [one.topology.parallelism.tp for one in again.workers.values()] == [1, 4]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "roles: {prefil: {}, decode: {}}",
            "p.yaml:5: roles: engine `vllm` has no role `prefil`. Did you mean `prefill`?",
        ),
        ("roles: {prefill: {}}", "`prefill` cannot make a server"),
        ("roles: {router: {}}", "the router has nothing behind it"),
        ("roles: {serve: {}, router: {replicas: 2}}", "the router is one process"),
        ("roles: {serve: {replica: 2}}", "Did you mean `replicas`?"),
        ("roles: {serve: {replicas: 0}}", "roles.serve.replicas is `0`"),
        ("roles: {serve: {serve: {port: 1}}}", "each replica gets its node's address and a free port"),
        ("roles: {serve: {command: x}}", "runs a `command` only for the router"),
        ("roles: {serve: {serve: {api-key: Zq8wLm4Tx9aa}}}", "Move it to the playbook's own `serve`"),
        ("roles: {serve: {parallelism: {tp: 9}}}", "p.yaml:5: roles.serve: tp 9 cannot be spread evenly"),
        ("roles: [prefill, decode]", "roles is a list"),
        ("roles: {serve: 2}", "roles.serve is `2`"),
        ("roles: {'a/../b': {}}\nengine: custom\ncommand: x", "roles"),
        ("roles: {Big One: {}}\nengine: custom\ncommand: x", "cannot be a role's name"),
        ("roles: {one: {replicas: 2}}\nengine: custom\ncommand: x", "has no router of its own"),
        ("roles: {serve: {}}\nfaults: {action: kill, after: 1, role: serve-1}", "the server has no `serve-1`"),
        ("faults: {action: kill, after: 1, role: prefill}", "the server has no `prefill`"),
    ],
)
def test_refusals(tmp_path, text, said):
    found = " ".join(problems(tmp_path, text, BASE))
    assert said in found and "Zq8w" not in found


def test_a_splits_router_gets_the_api_key_in_the_variable_that_it_reads_and_stays_on_loopback(tmp_path):
    key = "serve: {api-key: Zq8wLm4Tx9aa}"
    (cell,) = cells(tmp_path, SPLIT + key, BASE)
    assert (
        secret_env(cell.topology, cell).items()
        >= dict.fromkeys(["VLLM_API_KEY", "OPENAI_API_KEY"], "Zq8wLm4Tx9aa").items()
    )
    assert "Zq8w" not in json.dumps(plan(tmp_path, SPLIT + key, BASE))
    assert "would not guard 0.0.0.0" in problems(tmp_path, f"{SPLIT}{key}\nserve.host: 0.0.0.0", BASE)[0]


def test_no_two_replicas_ask_for_one_port(tmp_path):
    (cell,) = cells(tmp_path, SPLIT + "engine: sglang", BASE)
    ports = [
        port
        for node in wanted_ports(cell).values()
        for name, (first, count) in node.items()
        if "/" in name
        for port in range(first, first + count)
    ]
    assert len(ports) == len(set(ports)) > 20


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([1, 2, 4, 8, 16]), min_size=1, max_size=6))
def test_powers_of_two_fit_whenever_their_sum_does_and_never_share_a_gpu(sizes):
    wishes = [Wish("serve", number, Parallelism(tp=size)) for number, size in enumerate(sizes)]
    if sum(sizes) > 16:
        with pytest.raises(NoFitError):
            place(TOPOLOGY, wishes)
        return
    taken = [
        [(node, gpu) for node, slot in one.slots.items() for gpu in range(8)[slot]] for one in place(TOPOLOGY, wishes)
    ]
    assert list(map(len, taken)) == sizes and len({gpu for own in taken for gpu in own}) == sum(sizes)
