"""What an issue takes from SGLang and gives to it, against the real package. No server is started."""

import json
import subprocess
from pathlib import Path

import pytest

from orchestrator import node
from orchestrator.engines import ENGINES
from orchestrator.engines.issues import RandomLoad
from orchestrator.node.environment import PREFIX
from orchestrator.plan.archs import release_of
from orchestrator.spec.bench import Bench
from tests.support import sglang_env

pytestmark = pytest.mark.sglang
FORM = ENGINES["sglang"].issues
PARSE = """import dataclasses, importlib, json, sys, unittest.mock
sys.modules["datasets"] = unittest.mock.MagicMock(__spec__=sys.__spec__)  # The environment lacks it. Only MMMU uses it.
for _, _, module, *words in json.loads(sys.argv[1]):
    sys.argv[1:] = words
    print("parsed", json.dumps(dataclasses.asdict(importlib.import_module(module).parse_cli_args())))
"""


def python(*args):
    return subprocess.check_output([sglang_env.build() / "bin/python", *args], text=True)


def test_its_load_generator_reads_each_load_as_we_mean_it():
    lengths = {"random_input_len": 100, "random_output_len": 20, "num_prompts": 7}
    shaped = {"backend": "openai-chat", "random_range_ratio": 0.5, "request_rate": 2.5, "max_concurrency": 3}
    shaped |= {"num_warmups": 2, "ignore_eos": False, "temperature": 0, "top_k": 5, "extra_body": {"n": 2}}
    release = release_of(sglang_env.VERSION)
    loads = [
        RandomLoad(Bench(**lengths), "a/b", None, {}, 8000, None, release),
        RandomLoad(Bench(**lengths, **shaped), "a/b", "mine", {"tokenizer": "c/d"}, 8001, 3, release),
    ]
    said = python("-c", PARSE, json.dumps(list(map(FORM.bench, loads))))
    plain, other = (json.loads(line[7:]) for line in said.splitlines() if line.startswith("parsed "))

    exact = {"backend": "sglang-oai", "dataset_name": "random-ids", "random_range_ratio": 1, "warmup_requests": 0}
    assert plain | lengths | exact | {"disable_ignore_eos": False, "port": 8000} == plain
    wanted = {"backend": "sglang-oai-chat", "request_rate": 2.5, "max_concurrency": 3, "warmup_requests": 2}
    wanted |= {"disable_ignore_eos": True, "served_model_name": "mine", "tokenizer": "c/d", "seed": 3}
    assert other | wanted == other
    assert (round(other["random_input_len"] * other["random_range_ratio"]), other["random_input_len"]) == (50, 150)
    assert json.loads(other["extra_request_body"]) == {"temperature": 0, "top_k": 5, "n": 2}


def test_a_nodes_environment_is_what_check_env_prints():
    found = json.loads(python(Path(node.__file__).parent, "environment", FORM.collector).rpartition(PREFIX)[2])
    assert found["collector"] == "sglang.check_env" and f"\nsglang: {sglang_env.VERSION}\n" in found["collect_env"]
