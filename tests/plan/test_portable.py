"""A cell with roles as a playbook for other hosts, and the `include` entries that lead from it to other cells."""

import pytest

from orchestrator.plan.flat import difference, flatten
from orchestrator.plan.portable import portable_playbook
from orchestrator.spec import yamlwrite
from tests.support.planning import cells

SPLIT = "parallelism: {tp: 1}\nroles: {prefill: {}, decode: {}}\n"
SERVERS = [
    "",
    SPLIT,
    SPLIT + "engine: sglang\nserve: {context-length: 512}\n",
    "engine: sglang\nserve: --tp 8 --dp 4 --enable-dp-attention --ep 8\n",
    "parallelism: {tp: 2}\nroles: {serve: {replicas: 3}, router: {serve: {policy: random}}}\n",
    """parallelism: {tp: 2}
serve: {max-num-seqs: 8}
roles:
  prefill: {replicas: 2, parallelism: {tp: 1}, env: {A: "1"}}
  decode: {model: c/d, serve: {max-num-seqs: 64, kv-transfer-config: {kv_load_failure_policy: fail}}}
  router: {command: "route {{ urls.prefill }} {{ urls.decode }}"}
""",
]


def read(folder, data):
    return cells(folder, yamlwrite.document({"version": 1, "topology": "h100x8-tp", **data}), base="")


@pytest.mark.parametrize("base", range(len(SERVERS)))
def test_an_entry_leads_from_any_server_to_any_other(tmp_path, base):
    every = [cells(tmp_path, text)[0] for text in SERVERS]
    entries = [difference(flatten(every[base]), flatten(other)) for other in every]
    found = read(tmp_path, flatten(every[base]) | {"matrix": {"include": entries}})
    assert [one.values for one in found] == [one.values for one in every]


def test_a_role_loses_its_secrets_and_its_hosts_variables(tmp_path):
    env = "{MY_API_KEY: plant3d, UCX_NET_DEVICES: 'mlx5_3:1', https_proxy: 'http://p', UCX_TLS: rc}"
    roles = f"roles: {{prefill: {{env: {env}}}, decode: {{}}, router: {{serve: {{host: 10.1.2.3, port: 9000}}}}}}\n"
    data, notes = portable_playbook(cells(tmp_path, "parallelism: {tp: 1}\n" + roles)[0], {})
    assert data["roles"] == {"prefill": {"env": {"UCX_TLS": "rc"}}, "decode": {}, "router": {"serve": {"port": 9000}}}
    assert [note.partition(": ")[2] for note in notes] == ["MY_API_KEY.", "UCX_NET_DEVICES, https_proxy."]


@pytest.mark.parametrize(
    ("text", "pinned"),
    [
        (SPLIT, ["a" * 40, "a" * 40]),
        (SPLIT.replace("decode: {}", "decode: {model: c/d}"), ["a" * 40, "c" * 40]),
        (SPLIT.replace("decode: {}", "decode: {model: /models/own}"), ["a" * 40, None]),
        (SPLIT.replace("decode: {}", "decode: {serve: {revision: main}}"), ["a" * 40, "a" * 40]),
        ("engine: sglang\nserve: {tokenizer-path: c/d}\n", [None]),  # Its one revision holds for the tokenizer too.
    ],
)
def test_each_role_is_pinned_to_its_own_models_commit(tmp_path, text, pinned):
    data, _ = portable_playbook(cells(tmp_path, text)[0], {"a/b": "a" * 40, "c/d": "c" * 40})
    assert [one.settings.serve.get("revision") for one in read(tmp_path, data)[0].workers.values()] == pinned
