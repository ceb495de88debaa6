"""The `provider` section and a count of nodes, in topologies, playbooks and bundles."""

from functools import cache
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from orchestrator.engines import load_playbook
from orchestrator.errors import InputError
from orchestrator.investigate.guard import check_cells, check_shape
from orchestrator.plan.commands import plan_cells
from orchestrator.plan.portable import portable_playbook, portable_topology
from orchestrator.run.resume import settings_key
from orchestrator.spec.schema import playbook_schema, topology_schema
from orchestrator.spec.topology import load_topology
from tests.support.planning import cells, plan, problems, write

SLURM = "version: 1\ntopology: b200x16-slurm\nmodel: a/b\n"
KUBERNETES = SLURM.replace("slurm", "kubernetes")


def topology(folder, text, hosts=()):
    return load_topology(write(folder, f"version: 1\n{text}", "t.yaml"), hosts).topology


def slurm(text):
    return f"nodes: 2\nprovider:\n  slurm:\n    {text}"


def kubernetes(text):
    return f"nodes: 2\nprovider:\n  kubernetes:\n    {text}"


def with_sets(folder, base, *sets):
    return plan_cells(load_playbook(write(folder, base), sets=sets))[0]


@pytest.mark.parametrize(
    ("text", "name", "isolated"),
    [
        ("provider: Slurm", "slurm", False),
        ("provider:\n  slurm:", "slurm", False),
        ("provider: {slurm: {container: Pyxis}}", "slurm", True),
        ("provider: kubernetes", "kubernetes", True),
    ],
)
def test_the_provider_decides_whether_nodes_are_containers(tmp_path, text, name, isolated):
    found = topology(tmp_path, f"nodes: 2\n{text}")
    assert (list(found.nodes), found.provider.name, found.isolated) == (["node-0", "node-1"], name, isolated)
    assert found.allocated and not found.on_docker and not found.is_local


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        (slurm("time: 1h30m"), "time", 5400),
        (slurm("time: 02:00:00"), "time", 7200),
        (slurm("time: 1-12:00:30"), "time", 129630),
        (slurm("queue-timeout: 10m"), "queue_timeout", 600),
        (slurm("partition: gpu,gpu-long"), "partition", "gpu,gpu-long"),
        (slurm("sbatch: --qos high -C 'b200&ib'"), "sbatch", ("--qos", "high", "-C", "b200&ib")),
        (slurm("sbatch: [--qos high, --time-min=5]"), "sbatch", ("--qos", "high", "--time-min=5")),
        (slurm("sbatch: ['--extra=a b', --nodelist=n1]"), "sbatch", ("--extra=a b", "--nodelist=n1")),
        (kubernetes("resources: {cpu: 0.5, rdma/my-ib: 1}"), "resources", {"cpu": "0.5", "rdma/my-ib": "1"}),
        (kubernetes("pod: {hostNetwork: true}"), "pod", {"spec": {"hostNetwork": True}}),
        (kubernetes("pod: {kind: Pod, metadata: {labels: {a: 1}}}"), "pod", {"metadata": {"labels": {"a": "1"}}}),
    ],
)
def test_values(tmp_path, text, key, value):
    assert getattr(topology(tmp_path, text).provider.settings, key) == value


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("tolerations: [{value: true, tolerationSeconds: 5}]", [{"value": "true", "tolerationSeconds": 5}]),
        ("affinity: {matchLabels: {spot: false}}", {"matchLabels": {"spot": "false"}}),
        ("volumes: [{secretName: 7, defaultMode: 0400}]", [{"secretName": "7", "defaultMode": 0o400}]),
        ("containers: [{env: [{name: HF_TOKEN, valueFrom: {}}]}]", [{"env": [{"name": "HF_TOKEN", "valueFrom": {}}]}]),
    ],
)
def test_a_pod_patch_has_the_types_that_kubernetes_takes(tmp_path, written, read):
    assert list(topology(tmp_path, kubernetes(f"pod: {{{written}}}")).provider.settings.pod["spec"].values()) == [read]


@pytest.mark.parametrize(
    ("text", "line", "fact", "remedy"),
    [
        ("nodes: 2", 2, "a count of nodes needs a scheduler", "Add `provider`"),
        ("nodes: 0\nprovider: slurm", 2, "there is no node", "Add one"),
        ("nodes: 257\nprovider: slurm", 2, "over the limit of 256", "Lower it"),
        ("nodes: 2\nprovider: slurn", 3, "unknown key `slurn`", "Did you mean `slurm`?"),
        ("nodes: 2\nprovider: {slurm: , kubernetes: }", 3, "one scheduler is needed", "Write either"),
        ("nodes:\n  a: {ssh: a}\nprovider: slurm", 3, "cannot have its own `ssh`", "write `nodes: 1`"),
        ("nodes: 2\nprovider: slurm\nruntime: docker", 4, "only with `container: apptainer`", "Remove `runtime`"),
        ("nodes: 2\nprovider: kubernetes\nruntime: process", 4, "always runs an image", "Remove `runtime`"),
        ("nodes: 2\nprovider: kubernetes\nmounts: ~/a:/a", 4, "starts at a home folder", "Write an absolute path"),
        (slurm("partiton: gpu"), 5, "unknown key `partiton` in provider.slurm", "Did you mean `partition`?"),
        (slurm("partition: a b"), 5, "is not a name", "without spaces"),
        (slurm("login: -oProxyCommand=x"), 5, "is not an ssh destination", "Write host"),
        (slurm("time: 90"), 5, "Slurm would read minutes", "Write it like 90m"),
        (slurm("container: docker"), 5, "cannot be `docker`", "apptainer, pyxis"),
        (slurm("sbatch: exclusive"), 5, "`exclusive` is not an option", "Write it like"),
        (slurm("sbatch: {qos: high}"), 5, "not a list of options", "Write it like"),
        (slurm("sbatch: -C 'a"), 5, "a quote is not closed", "Write it as for a shell"),
        (slurm("sbatch: [-N4]"), 5, "-N is left to orchestrator, since it comes from `nodes`", "Remove it"),
        (slurm("sbatch: --export=ALL"), 5, "keeps your environment out", "Remove it"),
        (slurm("sbatch: --job=mine"), 5, "identifies the job", "Remove it"),
        (kubernetes("namespace: My_Team"), 5, "is not a namespace", "Use small letters"),
        (kubernetes("shm: 64GB"), 5, "is not an amount", "Write it like 8 or 64Gi"),
        (kubernetes("pod: {spec: [a]}"), 5, "`spec` is not a mapping", "as in a pod's manifest"),
        (kubernetes("pod: {containers: [{env: {A: b}}]}"), 5, "`env` is not a list", "as in a pod's manifest"),
        (kubernetes("pod: {containers: [{env: [{name: HF_TOKEN, value: q7Zp2kLm9x}]}]}"), 5, "a secret", "`secrets`"),
        (
            kubernetes("pod: {initContainers: [{env: [{name: HF_TOKEN, value: q7Zp2kLm9x}]}]}"),
            5,
            "a secret",
            "`secrets`",
        ),
    ],
)
def test_errors_give_the_place_the_fact_and_the_remedy(tmp_path, text, line, fact, remedy):
    with pytest.raises(InputError) as caught:
        topology(tmp_path, text)
    (problem,) = caught.value.problems
    assert problem.startswith(f"{tmp_path}/t.yaml:{line}: ") and remedy in problem.partition(fact)[2]
    assert "q7Zp2kLm9x" not in problem


def test_hosts_cannot_be_named(tmp_path):
    with pytest.raises(InputError, match="--hosts: slurm chooses the hosts of t"):
        topology(tmp_path, "nodes: 2\nprovider: slurm", ["a", "b"])


@cache
def validator(schema):
    return Draft7Validator(schema())


@pytest.mark.parametrize(
    ("schema", "text", "valid"),
    [
        (topology_schema, "{nodes: 2, provider: slurm}", True),
        (topology_schema, slurm("{time: '1-00:00:00', sbatch: --exclusive, queue-timeout: 2h}"), True),
        (topology_schema, kubernetes("{resources: {rdma/ib: 1}, pod: {tolerations: [{key: a}]}}"), True),
        (topology_schema, slurm("partiton: gpu"), False),
        (topology_schema, slurm("container: docker"), False),
        (playbook_schema, "{nodes: 4, provider: {slurm: {time: 4h}}, provider.slurm.account: a}", True),
        (playbook_schema, "matrix: {nodes: [1, 2], provider.slurm.container: [apptainer, pyxis]}", True),
        (playbook_schema, "matrix: {provider.kubernetes.resources.cpu: [8, 16]}", True),
        (playbook_schema, "matrix: {provider.slurm.partiton: [a]}", False),
        (playbook_schema, "nodes: 0", False),
    ],
)
def test_the_schema(schema, text, valid):
    assert validator(schema).is_valid({"version": 1} | yaml.safe_load(text)) == valid


def test_an_override_keeps_the_topologys_other_settings(tmp_path):
    found = with_sets(tmp_path, SLURM, "nodes=4", "provider.slurm.time=8h").topology
    assert (len(found.nodes), found.provider.slurm.time, found.provider.slurm.container) == (4, 28800, "apptainer")
    found = with_sets(tmp_path, KUBERNETES, "provider.kubernetes.resources={nvidia.com/mlnxnics: 8}").topology
    assert found.provider.kubernetes.resources == {"rdma/ib": "1", "nvidia.com/mlnxnics": "8"}


@pytest.mark.parametrize(
    ("base", "axis"),
    [
        (SLURM, "nodes: [2, 4]"),
        (SLURM, "provider.slurm.container: [apptainer, pyxis]"),
        (KUBERNETES, "provider.kubernetes.resources.cpu: [8, 16]"),
    ],
    ids=["nodes", "container", "resources"],
)
def test_each_value_of_an_axis_has_its_own_cluster(tmp_path, base, axis):
    found = cells(tmp_path, f"matrix: {{{axis}}}", base)
    assert len({cell.cluster_key for cell in found}) == len({cell.id for cell in found}) == 2


def test_a_condition_can_name_a_schedulers_setting(tmp_path):
    text = "matrix: {provider.slurm.partition: [a, b], exclude: {provider.slurm.partition: a}}"
    assert [cell.axes for cell in cells(tmp_path, text, SLURM)] == [{"provider.slurm.partition": "b"}]


@pytest.mark.parametrize(
    ("base", "sets"),
    [
        (SLURM, ["slurm.time=9h", "slurm.login=other", "slurm.account=a", "slurm.queue_timeout=1"]),
        (KUBERNETES, ["kubernetes.time=9h", "kubernetes.kubeconfig=/k", "kubernetes.partial_timeout=1"]),
    ],
    ids=["slurm", "kubernetes"],
)
def test_a_run_resumes_with_more_time_or_another_login(tmp_path, base, sets):
    before, after = with_sets(tmp_path, base), with_sets(tmp_path, base, *(f"provider.{one}" for one in sets))
    assert (after.cluster_key, settings_key(after)) == (before.cluster_key, settings_key(before))


def test_runs_from_before_there_were_providers_keep_their_keys(tmp_path):
    (cell,) = cells(tmp_path, "")
    assert (cell.cluster_key, cell.server_key, settings_key(cell)) == (
        "14b9c4507589",
        "7f9bc42e1c85",
        "07b4697e14a00447",
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("provider: slurm", "p.yaml:4: h100x8-tp does not run on slurm. Name a topology that does."),
        ("nodes: 2", "p.yaml:4: h100x8-tp names its hosts, so it has no count. Remove `nodes`."),
    ],
)
def test_a_playbook_never_chooses_a_scheduler(tmp_path, text, problem):
    assert problems(tmp_path, text) == [problem]


def test_a_plan_shows_what_is_asked_for(tmp_path):
    asked = plan(tmp_path, "nodes: 3\nprovider.slurm.partition: big", SLURM)["cells"][0]["allocation"]
    assert (asked["provider"], asked["nodes"], asked["gpus_per_node"]) == ("slurm", 3, 8)
    assert asked["settings"]["partition"] == "big"


@pytest.mark.parametrize("name", ["b200x16-slurm", "b200x16-kubernetes"])
@pytest.mark.parametrize("playbook", ["b200x16-split-vllm", "b200x16-split-sglang", "cutlass-mla-assert"])
@pytest.mark.slow
def test_the_shipped_playbooks_plan_alike_on_a_scheduler(playbook, name):
    def layouts(topology):
        return [(cell.layout, bool(cell.skip_reason)) for cell in plan_cells(load_playbook(playbook, topology))]

    assert layouts(name) == layouts("b200x16-dp-ep")


def test_a_bundle_has_the_shape_and_no_provider(tmp_path):
    (cell,) = cells(tmp_path, "nodes: 3\nprovider.slurm.account: ours", SLURM)
    shape, (playbook, _) = portable_topology(cell.topology), portable_playbook(cell, {})
    assert len(shape["nodes"]) == 3 and "provider" not in shape and not playbook.keys() & {"nodes", "provider"}
    check_shape(Path(write(tmp_path, yaml.safe_dump({"version": 1, **shape}), "topology.yaml")))


def test_replay_refuses_a_bundles_scheduler(tmp_path):
    with pytest.raises(InputError, match="sets provider, which only you may choose"):
        check_shape(Path(write(tmp_path, "version: 1\nnodes: 2\nprovider: slurm", "topology.yaml")))


@pytest.mark.parametrize("text", ["nodes: 64", "provider.slurm.sbatch: --qos=high", "matrix: {nodes: [64]}"])
def test_replay_refuses_a_bundle_that_adjusts_yours(tmp_path, text):
    playbook = load_playbook(write(tmp_path, SLURM + text))
    with pytest.raises(InputError, match=r"your scheduler.*, which only you may allow"):
        check_cells(playbook, plan_cells(playbook), tmp_path)


def test_replay_takes_your_own_overrides(tmp_path):
    playbook = load_playbook(write(tmp_path, SLURM), sets=["nodes=4", "provider.slurm.time=1h"])
    check_cells(playbook, plan_cells(playbook), tmp_path)
