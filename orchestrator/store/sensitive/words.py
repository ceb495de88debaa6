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
_NUMBERED = re.compile(r"([a-z]+)[-_]?\d+")


def is_common(name: str) -> bool:
    return len(name) == 1 or (len(name) == 2 and name.isalpha()) or name.isdigit() or name.lower() in _COMMON


def is_numbered(name: str) -> bool:
    """As a host `gpu0` is, whose name in capitals is a device's."""
    found = _NUMBERED.fullmatch(name.lower())
    return bool(found and is_common(found[1]))
