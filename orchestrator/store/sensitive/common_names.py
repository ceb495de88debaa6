"""Names that users and hosts have, but that mean something else in most places."""

import re

_WORDS = """
    admin administrator agent ai all amd api app apps arm basic bastion bearer bench bin box build builder cache
    centos ci client cloud cluster code compute conda config container controller core cpu cuda custom data database
    datasets debian default demo deploy desktop dev developer dgx docker driver ec2-user engine env error fedora
    gateway git github gitlab gpu guest head home host hub huggingface image index inference info intel ip job jovyan
    jupyter key lab leader lib linux linuxbrew llama llm local log login logs main manager mark master max me min
    mistral ml model models name nccl net new nobody node none null nvidia oauth oauth2 operator ops orchestrator os
    peer primary prod proxy public python pytorch qwen rank ray remote repro root run runner script secret serve
    server service sglang share shared spark src ssh staff storage sys system team temp test tester tests tmp token
    tools torch train triton true false ubuntu user username users venv vllm web will work worker workers workspace
    www x-access-token __token__
"""
_COMMON = frozenset(_WORDS.split())
_PRODUCTS = """
    ada ampere blackwell fermi feynman grace hopper kepler lovelace maxwell pascal rubin tesla turing vera volta
    apple ascend cdna epyc gaudi geforce graviton habana inferentia instinct jetson metal navi neuron orin quadro radeon
    ryzen thor titan tpu trainium vega xavier xeon hgx nvlink nvswitch mellanox connectx infiniband roce
    aquila arctic aria aya baichuan bart bert bloom chameleon chatglm claude clip codestral cohere command dbrx deepseek
    devstral eagle ernie exaone falcon flux fuyu gemini gemma glm google gpt granite grok hermes hunyuan intern internlm
    internvl jamba kimi llama llava magistral mamba medusa meta microsoft minicpm minimax mistral mixtral molmo moonshot
    mpt nemo nemotron olmo openai opt orca orion ovis phi pixtral qwen qwq roberta sam seed siglip smollm solar
    starcoder step vicuna voxtral whisper yi zephyr
    aiter apex bitsandbytes cublas cudnn cutlass deepep deepgemm deepspeed dynamo flash flashinfer flashmla gloo hip
    inductor jax lmcache machete marlin megatron mooncake nixl numpy ollama onnx rocm tensorrt transformers ucx xformers
"""
_PRODUCT = re.compile(
    rf"(?:{'|'.join(_PRODUCTS.split())})(?:[-_]?[rvk]?\d(?:\.\d)?)?"
    r"|(?:dgx|hgx)?-?(?:[abhlptv]|g[bh]|mi|rtx|gtx|sm_?|gfx)(?:4|10|16|20|30|40|\d[0-9]?[0259][05])[a-z]?(?:x\d)?"
)
_NUMBERED = re.compile(r"([a-z]+)[-_]?\d+")


def is_common(name: str) -> bool:
    return len(name) == 1 or (len(name) == 2 and name.isalpha()) or name.isdigit() or name.lower() in _COMMON


def is_numbered(name: str) -> bool:
    """As a host `gpu0` is, whose name in capitals is a device's."""
    found = _NUMBERED.fullmatch(name.lower())
    return bool(found and is_common(found[1]))


def is_product(name: str) -> bool:
    """Return whether a GPU, an architecture, a family of models or a library has this name."""
    return bool(_PRODUCT.fullmatch(name.lower()))
