"""A draft as the data of a playbook and a topology that `plan` accepts. Each gap gets a stand-in and a note."""

import math
import re

from orchestrator.importers.draft import Draft, count, is_unresolved
from orchestrator.importers.redact import keep_secret, names_secret, scrub
from orchestrator.plan.archs import numbers
from orchestrator.plan.gpus import find_gpu, release_cuda
from orchestrator.spec.image import Image

_PER_NODE = {"GB10": 1, "Thor": 1, "GH200": 1, "GB200": 4, "GB300": 4}
_CAPABILITIES = {
    "7.0": "V100",
    "7.5": "T4",
    "8.0": "A30|A800",
    "8.6": r"A10G?|A40|RTX (A.000|30.0.*)",
    "8.9": r"L4|L[24]0|RTX (6000.?ADA|40.0.*)",
    "9.0": "H20",
    "12.0": r"RTX 50.0.*",
}
# These describe the author's hosts, or decide which code a process loads and where it sends your token.
_OF_THE_HOST = re.compile(
    r"\w*(_IFNAME|_IF_NAME|_HOST_IP|_VISIBLE_DEVICES|_PROXY|PATH|_DIR|_HOME|_CACHE|_CACHE_ROOT)|LD_\w+|HOME|BASH_ENV"
    r"|NCCL_IB_(HCA|GID_INDEX)|NVSHMEM_HCA_\w+|UCX_NET_DEVICES|MASTER_(ADDR|PORT)"
    r"|RAY_ADDRESS|HF_ENDPOINT|ORCHESTRATOR_\w+",
    re.I,
)
_SGLANG = "python3 -m sglang.launch_server --model-path {{ model }} --host {{ host }} --port {{ port }}"
_SGLANG_NODES = " --nnodes {{ nodes }} --node-rank {{ rank }} --dist-init-addr {{ head }}:{{ master_port }}"


def shape(draft: Draft, topology_name: str) -> tuple[dict[str, object], dict[str, object]]:
    env = _env(draft)
    serve = _serve(draft)
    sizes = dict(draft.sizes)
    if draft.engine == "sglang" and "enable-dp-attention" in serve and "dp" in sizes:
        serve["dp-size"] = sizes.pop("dp")  # These groups lie inside TP and add no GPUs.
    if sizes.get("tp", 1) % sizes.get("dcp", 1) and "prefill-context-parallel-size" not in serve:
        draft.note("LEFTOVER", "parallelism", f"dcp {sizes.pop('dcp')}, which does not divide tp.")
    topology, nodes = _topology(draft, sizes, count(serve.get("prefill-context-parallel-size")) or 1)
    playbook = {"version": 1, "topology": topology_name, "image": _image(draft), "model": _model(draft)}
    if draft.engine == "sglang":
        command = _SGLANG + "".join(f" --{key}-size {{{{ {key} }}}}" for key in ("tp", "pp", "dp") if key in sizes)
        playbook |= {"engine": "custom", "command": command + (_SGLANG_NODES if nodes > 1 else "")}
    if not draft.bench and not draft.cells:
        draft.note("GUESS", "bench", "the text names no load, so the default of 1000 random prompts applies.")
    if draft.secrets:
        # Listed as they are, they would hand the user's own values to whatever image the text names.
        names = ", ".join(draft.secrets)
        draft.note("BLANK", "secrets", f"no value was copied. To pass on your shell's, write `secrets: [{names}]`.")
    matrix = {"include": draft.cells} if draft.cells else {}
    playbook |= {"serve": serve, "env": env, "secrets": [], "bench": draft.bench, "matrix": matrix}
    return playbook, topology


def _model(draft: Draft) -> str:
    if not draft.model or is_unresolved(scrub(draft.model, draft.secret_values)):
        draft.note("BLANK", "model", "the text does not say which model. Give a Hub id, or a path on the nodes.")
    elif draft.model.startswith(("/", ".", "~")):
        draft.note("GUESS", "model", "a path on the author's hosts. Yours need it too, or give a Hub id.")
    return draft.model or "MODEL"


def _env(draft: Draft) -> dict[str, str]:
    for name, value in draft.env.items():
        if names_secret(name, value) and re.fullmatch(r"[A-Za-z_]\w*", name, re.A):
            keep_secret(draft, name, value)
    env = {}
    for name, value in draft.env.items():
        if name in draft.secrets:
            continue
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.A) or "\0" in value:
            draft.note("LEFTOVER", "env", f"{name}={value} is no variable.")
        elif _OF_THE_HOST.fullmatch(name):
            draft.note("LEFTOVER", "env", f"{name}={value} belongs to the author's hosts.")
        elif scrub(value, draft.secret_values) != value:
            keep_secret(draft, name, None)
        elif is_unresolved(value):
            draft.note("BLANK", "env", f"{name}={value}: the text does not give the value.")
        else:
            env[name] = value
    return env


def _serve(draft: Draft) -> dict[str, object]:
    serve = {}
    for path, value in draft.serve.items():
        key = ".".join(path)
        if (hidden := scrub(value, draft.secret_values)) != value:
            draft.note("BLANK", "serve", f"--{key} {hidden} holds a secret, which was not copied.")
            continue
        serve[key] = value
        if isinstance(value, str) and value.startswith(("/", "./", "~/")) and key != "served-model-name":
            draft.note("GUESS", "serve", f"{key} names a path, which your nodes need too.")
    if serve.get("trust-remote-code"):
        draft.note("GUESS", "serve", "trust-remote-code runs the model's own Python. Keep it if you trust the model.")
    return serve


def _image(draft: Draft) -> dict[str, object]:
    image = draft.image
    try:
        Image.model_validate(image)
    except ValueError:
        draft.note("BLANK", "image", f"{' '.join(map(str, image.values()))} names no image or commit.")
        image = {}
    gpu = find_gpu(draft.gpu or draft.likely_gpu or "H100")
    cuda = release_cuda(str(image.get("version", "")))
    if cuda and (not gpu or numbers(cuda) < numbers(gpu.min_cuda or "")):
        draft.note("GUESS", "image", f"this release has CUDA {cuda}, which may not suit the GPU.")
        return {"from": f"vllm/vllm-openai:v{image['version']}"}
    if not image:
        draft.note("GUESS", "image", "the text names no version, so this is the latest.")
    return image or {"from": "lmsysorg/sglang:latest" if draft.engine == "sglang" else "vllm/vllm-openai:latest"}


def _topology(draft: Draft, sizes: dict[str, int], pcp: int) -> tuple[dict[str, object], int]:
    gpus = _gpus(draft)
    layouts = [
        [cell.get(f"parallelism.{key}", sizes.get(key, 1)) for key in ("tp", "pp", "dp")]
        for cell in draft.cells or [{}]
    ]
    tp, pp, dp = max(layouts, key=math.prod)
    replica, world = tp * pp * pcp, tp * pp * pcp * dp
    room = draft.per_node or _PER_NODE.get(gpus["model"], 8)
    even = [n for n in range(1, 513) if world % n == 0 and (world // n % replica == 0 or replica % (world // n) == 0)]
    if draft.nodes in even and world // draft.nodes <= 128:
        nodes = draft.nodes
    else:
        nodes = next((n for n in even if world // n <= room), even[-1])
        stated = (
            f"{world} ranks do not spread evenly over the text's {draft.nodes}"
            if draft.nodes
            else "the text has no count"
        )
        draft.note(
            "GUESS", "nodes", f"{stated}. These are the fewest nodes that hold the ranks, at up to {room} GPUs each."
        )
    draft.note("BLANK", "nodes", "put your own ssh destinations here, head first, or pass --hosts.")
    topology: dict[str, object] = {
        "version": 1,
        "nodes": {f"node-{n}": {"ssh": f"node-{n}.invalid"} for n in range(1, nodes + 1)},
        "gpus": gpus | {"per_node": min(world // nodes, 128)},
    }
    if nodes > 1:
        topology["fabric"] = draft.fabric or "tcp"
        draft.note("GUESS", "fabric", "the text mentions it." if draft.fabric else "the text names no fabric.")
        if not draft.launcher and draft.engine == "vllm":
            draft.note("GUESS", "launcher", "the text does not name Ray.")
    launcher = draft.launcher if draft.engine == "vllm" else None
    return topology | {"launcher": launcher or "native", "parallelism": sizes}, nodes


def _gpus(draft: Draft) -> dict[str, str]:
    name = draft.gpu or draft.likely_gpu
    if name and not draft.gpu:
        draft.note("GUESS", "gpus", "a GPU that the recipe is meant for.")
    if known := find_gpu(name or ""):
        return {"model": known.name}
    for capability, pattern in _CAPABILITIES.items():
        if name and re.fullmatch(pattern, name):
            return {"model": name, "capability": capability}
    fact = f"the text's {name} is no GPU that this tool knows" if name else "the text names no GPU"
    draft.note("BLANK", "gpus", f"{fact}, and H100 stands in. Name yours, or remove `gpus` to run on the CPU.")
    return {"model": "H100"}
