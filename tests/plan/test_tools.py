"""The flags that each release's `vllm bench serve` has."""

import pytest

from orchestrator.plan.prefix_cache import isolation
from orchestrator.plan.tools import tool_argv
from tests.support.planning import cells, problems, write

BENCH = "bench: {tool: vllm, dataset-name: custom, dataset-path: own.jsonl, skip-chat-template: true}\n"
CURRENT = {"--disable-shuffle", "--skip-chat-template", "--ready-check-timeout-sec"}
OF_0_11 = {"--custom-skip-chat-template", "--ready-check-timeout-sec"}
OF_0_10 = {"--custom-skip-chat-template"}


def cell_of(folder, image):
    write(folder, '{"prompt": "hello"}\n', "own.jsonl")
    return cells(folder, f"{BENCH}image: {image}")[0]


@pytest.mark.parametrize(
    ("image", "installed", "flags"),
    [
        ("{version: 0.10.2}", "", OF_0_10),
        ("{version: 0.11.0}", "", OF_0_11),
        ("{ref: v0.11.0}", "", OF_0_11),
        ("vllm/vllm-openai:v0.11.0", "", OF_0_11),
        ("{wheel: 'https://example.invalid/vllm-0.11.0%2Bcu129-cp38-abi3-linux_x86_64.whl'}", "", OF_0_11),
        ("{version: 0.11.1}", "", CURRENT),
        ("mine:0.10.2", "", CURRENT),
        ("{ref: main}", "0.11.0rc2.dev34+g1234567", OF_0_10),
        ("{ref: main}", "0.1.dev15830", CURRENT),
    ],
)
def test_the_flags_suit_the_version(tmp_path, image, installed, flags):
    assert set(tool_argv(cell_of(tmp_path, image), version=installed)) & (CURRENT | OF_0_11) == flags


def test_a_tool_that_can_send_no_salt_gets_a_new_server(tmp_path):
    assert [isolation(cell_of(tmp_path, f"{{version: {one}}}")) for one in ("0.11.0", "0.11.1")] == ["restart", "salt"]


def test_a_key_that_the_release_lacks_is_refused(tmp_path):
    [problem] = problems(tmp_path, "image: {version: 0.11.0}\nbench: {tool: vllm, num-warmups: 2}")
    assert problem.startswith("p.yaml:5: ") and "0.11.0 lacks this" in problem
