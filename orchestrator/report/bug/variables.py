"""Which of a node's variables a reader needs in order to run its command."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from orchestrator.engines import ENGINES
from orchestrator.secrets import HIDDEN

_ONLY_FOR_US = re.compile(
    "|".join(
        (
            # Folders and accounts
            r"HOME|PWD|USER|LOGNAME|TMPDIR|PYTHONPATH|HF_HOME|HF_HUB_CACHE|HF_HUB_OFFLINE|ORCHESTRATOR_\w+",
            # Ports, and the way to our Ray
            r"NCCL_RAS_ADDR|\w+_METRIC_PORT|RAY_ADDRESS|RAY_AUTH_TOKEN_PATH",
            # Telemetry
            r"DO_NOT_TRACK|\w+_TELEMETRY|\w+_USAGE_STATS\w*",
            # Logging and debugging
            r"PYTHONUNBUFFERED|RAY_DEDUP_LOGS|NCCL_DEBUG(_SUBSYS)?|CUDA_COREDUMP_\w+|CUDA_ENABLE_\w*COREDUMP\w*",
            r"TORCH_FR_\w+|TORCH_NCCL_(TRACE_\w+|DEBUG_INFO_\w+|DUMP_ON_TIMEOUT)",
        )
    )
)
ADDRESSES = tuple(name for engine in ENGINES.values() if (name := engine.traits.address_variable))
_BETWEEN_NODES = (*ADDRESSES, "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "NCCL_IB_HCA")
_CHOICE_OF_GPUS = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


def is_only_for_us(name: str) -> bool:
    return bool(_ONLY_FOR_US.fullmatch(name))


def that_matter(
    env: Mapping[str, str], own: Mapping[str, str], cluster: Sequence[Mapping[str, str]], networked: bool
) -> dict[str, str]:
    """Return the reporter's `own` variables, then the rest of `env` that changes what the engine does.

    `cluster` has every node's environment. A secret is left out, since its placeholder would replace the reader's.
    """
    unwanted = {*own, *(() if networked else _BETWEEN_NODES)}
    if len({one.get("CUDA_VISIBLE_DEVICES") for one in cluster}) == 1:
        unwanted |= set(_CHOICE_OF_GPUS)
    if "RAY_ADDRESS" not in env:
        unwanted |= {name for name in env if name.startswith("RAY_")}
    our_folder = f"{PurePosixPath(env.get('HOME', '')).parent}/"
    ours = {
        name: value
        for name, value in env.items()
        if not (name in unwanted or is_only_for_us(name) or value.startswith(our_folder))
    }
    # A node's own value wins over the playbook's. PYTHONPATH alone has a folder of ours put before it.
    chosen = {name: value if name == "PYTHONPATH" else env.get(name, value) for name, value in own.items()}
    return {name: value for name, value in (chosen | ours).items() if value != HIDDEN}
