"""Files read as their author meant them, however they were typed or saved."""

import codecs

import pytest

from orchestrator.engines import load_playbook
from orchestrator.errors import InputError
from orchestrator.spec.scalars import parse_duration
from orchestrator.spec.topology import load_topology
from tests.support.planning import BASE, cells, write

TEXT = BASE + "env:\n  A: café\n"
SAVED = {
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "utf-16-le": codecs.BOM_UTF16_LE + TEXT.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "no-break-spaces": TEXT.replace(" ", "\xa0"),
    "fence": f"```yaml\n{TEXT}```\n",
    "markers": f"---\n{TEXT}...\n",
}


@pytest.mark.parametrize("name", SAVED)
def test_ways_to_save(tmp_path, name):
    settings = load_playbook(write(tmp_path, SAVED[name])).settings()
    assert (settings.model, settings.env) == ("a/b", {"A": "café"})


@pytest.mark.parametrize(("word", "encoding"), [("café", "cp1252"), ("你好", "gbk")])
def test_a_legacy_encoding_is_refused_with_its_line(tmp_path, word, encoding):
    path = write(tmp_path, TEXT.replace("café", word).encode(encoding))
    with pytest.raises(InputError) as error:
        load_playbook(path)
    assert str(error.value) == f"{path}:{len(TEXT.splitlines())}: this is not UTF-8. Save the file as UTF-8."


@pytest.mark.parametrize("word", ["off", "no", "true", "13.0", "0.10", "12e4567", "1234567", "0123456", "1:30", "0x1f"])
def test_text_keeps_its_spelling(tmp_path, word):
    (cell,) = cells(tmp_path, f"env:\n  A: {word}\nimage:\n  version: {word}")
    assert (cell.settings.env["A"], cell.settings.image.version) == (word, word)


@pytest.mark.parametrize("commit", ["12e4567", "1234567", "0123456"])
def test_a_commit_and_a_cuda_version_keep_their_spelling(tmp_path, commit):
    (cell,) = cells(tmp_path, f"image: {{ref: {commit}, cuda: 13.0}}")
    assert (cell.settings.image.ref, cell.settings.image.cuda) == (commit, "13.0")


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("90s", 90), ("2m", 120), ("1h30m", 5400), ("2 Minutes", 120), ("500ms", 0.5)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-1s", "1:30", "inf", "nan", "2 weeks", "9" * 400])
def test_bad_durations(text):
    with pytest.raises(ValueError, match="not a positive duration"):
        parse_duration(text)


def test_topology_spellings(tmp_path):
    text = (
        "version: 1\nname:\nnodes: {no: me@host, 2: }\ngpus: {model: nvidia gb10, per-node: 2}\nfabric: RoCE\n"
        "parallelism: {expert-parallel: yes}"
    )
    topology = load_topology(write(tmp_path, text, "my lab.yaml")).topology
    assert {name: node.ssh for name, node in topology.nodes.items()} == {"no": "me@host", "2": None}
    assert (topology.name, topology.gpus.model, topology.gpus.per_node) == ("my-lab", "GB10", 2)
    assert (topology.fabric, topology.parallelism.expert_parallel) == ("roce", True)


def test_anchors_merge(tmp_path):
    found = cells(tmp_path, "matrix:\n  include:\n  - &one {bench.seed: 1, serve.a: x}\n  - {<<: *one, bench.seed: 2}")
    assert [(cell.settings.bench.seed, cell.settings.serve) for cell in found] == [(1, {"a": "x"}), (2, {"a": "x"})]


def test_relative_paths_start_at_the_file(tmp_path):
    write(tmp_path, "version: 1\nnodes: {a: {}}", "topologies/mine.yml")
    (cell,) = cells(
        tmp_path, "version: 1\ntopology: mine\nmodel: ./m\nimage: {wheel: ./v.whl, pip: [x, ../y]}", base=""
    )
    assert (cell.topology.name, cell.settings.model) == ("mine", f"{tmp_path}/m")
    assert (cell.settings.image.wheel, cell.settings.image.pip) == (f"{tmp_path}/v.whl", ("x", f"{tmp_path.parent}/y"))


def test_a_pasted_bench_command(tmp_path):
    line = "vllm bench serve --model a/b --port 1 --num_prompts=8 --input-len 4 --request-rate inf --no-ignore-eos"
    bench = cells(tmp_path, f"bench: {line}")[0].settings.bench
    assert (bench.num_prompts, bench.random_input_len, bench.ignore_eos) == (8, 4, False)
