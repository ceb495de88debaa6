"""Hardware and versions, from a report's sentences and its collect-env output."""

import re

from orchestrator.importers.draft import Draft, count
from orchestrator.plan.gpus import find_gpu

_NAMES = (
    r"(?:GB|GH|B|H)[123]00|GB10|[AH]800|A100|A10G?|A[34]0|H20|L40S?|L20|L4|T4|V100|MI[23][0-9]{2}X?"
    r"|(?:RTX[ -]?)?(?:PRO[ -]?6000|6000[ -]?(?:PRO|Ada)|A[456]000|[345]0[6-9]0(?: ?Ti)?)"
    r"|DGX[ -]Sparks?|GX10|(?:Jetson|AGX) Thor"
)
_GPU = re.compile(rf"(?:(?<![\w./:=])|(?<=[0-9]x))({_NAMES})(?:s|x[0-9]+)?(?![\w/])", re.I)
_ELSEWHERE = re.compile(
    r"\b(works?|worked|fine|ok|others?|someone|colleague|unlike|unaffected|(not|n't) (happen|occur|reproduc|test|tr)\w*"
    r"|no (problem|issue)s?|similar)\b",
    re.I,
)
_BEFORE_CARD = r"(?i)([0-9] ?[x×*] ?|\b(a|my|two|dual|single|GeForce|NVIDIA|GPUs?:) )$"
_WORDS = {"one": 1, "single": 1, "two": 2, "dual": 2, "both": 2, "three": 3, "four": 4, "five": 5, "six": 6, "eight": 8}
_NUMBER = rf"(?<![\w.=-])([0-9]{{1,3}}|{'|'.join(_WORDS)})"
_HOST = r"(?:node|machine|host|server|box)"
_TIMES = r" ?[x×*] ?"
_KIND = rf"(?:\(?(?:[0-9]{{1,2}}{_TIMES})?(?:{_NAMES}|NVIDIA|[DH]GX|GPU|identical|physical|separate)\)?[ -]){{0,4}}"
_NODE_COUNTS = [
    re.compile(pattern, re.I)
    for pattern in (
        r"#SBATCH +(?:--nodes[= ]|-N ?)([0-9]{1,3})\b",
        rf"{_NUMBER}(?:{_TIMES}|[ -]){_KIND}{_HOST}e?s\b",
        rf"{_NUMBER}(?:{_TIMES}| )(?:NVIDIA |ASUS )?(?:DGX[ -]Spark|Spark|GB10|GX10)",
        rf"{_NUMBER}{_TIMES}(?:(?:{_NAMES}){_TIMES}[48]\b|\(?[48](?:{_TIMES}| )?(?:{_NAMES}))",
        rf"(?<!NUMA )\b(?:nodes|node count|machines)\** ?[:=]\** ?{_NUMBER}\b(?!{_TIMES}|\.[0-9])",
        rf"(?<!TP )(?<!DP )(?<!PP )(?<!rank ){_NUMBER}[ -](?:node|machine)\b",
    )
]
_IMAGE = re.compile(r"(?<![\w./-])(?:vllm/vllm-openai[\w-]*|lmsysorg/sglang|nvcr\.io/nvidia/vllm):[\w.-]*\w")
_RELEASE = r"([0-9]\.[0-9]{1,2}\.[0-9]{1,2}(?:\.post[0-9])?)(?![\w+]|\.\w)"


def read_prose(draft: Draft, prose: str, whole: str) -> None:
    """Fill in what the commands left open."""
    draft.gpu = draft.gpu or _own_gpu(prose, whole)
    counts = [
        _WORDS.get(found[1].lower()) or count(found[1], 512) for one in _NODE_COUNTS for found in one.finditer(prose)
    ]
    draft.nodes = draft.nodes or next((n for n in counts if n and n > 1), 1 if 1 in counts else None)
    if fabric := re.search(r"\b(roce|infiniband)", prose, re.I):
        draft.fabric = fabric[1].lower()
    if draft.image:
        return
    if (image := _IMAGE.search(whole)) and ("sglang" in image[0]) == (draft.engine == "sglang"):
        draft.image = {"from": image[0]}
    elif draft.engine != "vllm":
        return
    elif commit := re.search(r"vLLM Version *: *\S{1,40}\+g([0-9a-f]{7,40})", whole):
        draft.image = {"ref": commit[1]}
    elif version := (
        re.search(rf"vLLM Version *: *{_RELEASE}", whole)
        or re.search(rf"\bvllm(?: version)?[ =:`]{{1,4}}v?{_RELEASE}", whole, re.I)
        or re.search(rf"\bv(?=0){_RELEASE}", prose)
    ):
        draft.image = {"version": version[1]}
    if draft.image:
        draft.note("GUESS", "image", "the text mentions this, but no command uses it.")


def gpu_name(text: str) -> str | None:
    """Return the short name of the first GPU in the text."""
    for found in _GPU.finditer(text):
        name = found[1].upper()
        if name.isdigit() and not re.search(_BEFORE_CARD, text[max(0, found.start() - 10) : found.start()]):
            continue
        name = re.sub(r"^(?:RTX[ -]?|(?=[0-9]|PRO|A[456]000))", "RTX ", name, count=1).replace("PRO6", "PRO 6")
        known = find_gpu(name.replace("SPARKS", "SPARK"))
        return known.name if known else name
    return None


def _own_gpu(prose: str, whole: str) -> str | None:
    if listed := re.search(r"(?m)\bGPU 0 *: *(?:NVIDIA|Tesla|AMD) (.{1,80})", whole):
        return gpu_name(listed[1]) or listed[1].split("(")[0].strip()
    clauses = dict.fromkeys(re.split(r"[.;!?]\s|\n|\b(?:but|while|whereas)\b", prose))
    named = [(clause, name) for clause in clauses if (name := gpu_name(clause))]
    own = [(clause, name) for clause, name in named if not _ELSEWHERE.search(clause)]
    stated = [name for clause, name in own if re.search(r"\b(hardware|gpus?|set-?up)\** ?:", clause, re.I)]
    return next(iter(stated or [name for _, name in own]), None)
