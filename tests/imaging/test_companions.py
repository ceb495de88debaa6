import pytest

from orchestrator.engines import ENGINES
from orchestrator.imaging.layers import packages_for, recipe_for
from orchestrator.imaging.recipe import make_recipe
from orchestrator.imaging.survey import Survey
from orchestrator.spec.image import Image
from orchestrator.spec.topology import load_topology

CPU, GPU = (load_topology(name).topology for name in ("local", "gb10x2-tp-roce"))
NIXL, ROUTER = {"nixl", "nixl-cu12"}, {"vllm-router"}


def split(engine="vllm", **keys):
    traits = ENGINES[engine].traits
    return Image.model_validate(keys).serving(engine, traits.router_needs + traits.split_needs)


def added(recipe):
    steps = [step for step in recipe.steps if not step.resolve and not step.hashed and not step.cpu_torch]
    return {item.line.partition("==")[0] for step in steps for item in step.requirements}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, NIXL | ROUTER),
        ({"tools": False}, set()),
        ({"pip": ["NIXL[cu12]>=1.4", "nixlike"]}, ROUTER),
        ({"pip": ["vllm_router @ https://example.invalid/a.zip"]}, NIXL),
        ({"pip": ["https://example.invalid/vllm_router-0.2-py3-none-any.whl"]}, NIXL),
        ({"pip": ["git+https://example.invalid/nixl.git@main"]}, ROUTER),
    ],
)
def test_an_environment_gets_what_pip_does_not_name(keys, expected):
    assert added(recipe_for(CPU, split(version="0.32.0", **keys))) == expected


def test_a_server_without_roles_keeps_its_environment():
    assert recipe_for(CPU, Image(version="0.32.0")) == make_recipe(version="0.32.0", cpu=True)


@pytest.mark.parametrize(
    ("engine", "has", "cuda", "expected"),
    [
        ("vllm", "vllm", "13.0.1", NIXL | ROUTER | {"nixl-cu13"}),
        ("vllm", "vllm nixl-cu13", "13.0.1", ROUTER),
        ("sglang", "sglang-router mooncake-transfer-engine-cuda13", "13.0.1", set()),
        ("sglang", "sglang-router", "12.9.1", {"mooncake-transfer-engine"}),
        ("sglang", "sglang", None, {"sglang-router", "mooncake-transfer-engine-cuda13"}),
    ],
)
def test_an_image_gets_what_it_lacks_for_its_cuda(engine, has, cuda, expected):
    found = Survey("3.12.0", "aarch64", "2.36", dict.fromkeys(has.split(), "1"), ["ray", "py-spy"], True, cuda, "", {})
    assert added(packages_for(GPU, split(engine, **{"from": "mine"}), found).recipe) == expected
