"""Whether a node's image or environment can run on its GPUs."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from orchestrator import paths
from orchestrator.engines.base import Engine
from orchestrator.node.fit import STEP_SECONDS, Device, FitReport, Library, VisibleGpus
from orchestrator.plan.archs import gencode, numbers, runs_on, targets_of
from orchestrator.plan.gpus import driver_for
from orchestrator.plan.images import ImagePlan, engine_of

Verdict = Literal["fits", "does_not_fit", "unknown"]
Run = Callable[[list[str], float], tuple[int | None, str]]
Finding = tuple[Verdict, str]
"""With `fits`, the text is only a note."""

_WRONG_CODE = (200, 209)
_OLD_DRIVER = (35, 222, 803, 804)


@dataclass(frozen=True)
class Fit:
    verdict: Verdict
    reasons: list[str]
    """The gravest first. Under `fits` they are notes."""
    inventory: dict[str, Library] = field(default_factory=dict)


def check_fit(run: Run, program: Callable[..., list[str]], plan: ImagePlan) -> Fit:
    """Judge a node's fit. `run(argv, timeout)` runs in the node, and `program(*args)` is the node program's argv."""
    if plan.gpu is None:
        return Fit("fits", [])
    source = (paths.shipped("images") / "canary" / "canary.cu").read_text(encoding="utf-8")
    timeout = 2 * STEP_SECONDS + 15
    flags = [f"--flag={gencode(target)}" for target in targets_of(plan.cuda_archs)]
    flags.append(f"--package={engine_of(plan.image).source.kernel_package}")
    status, text = run(program("fit", f"--source={source}", *flags), timeout)
    documents = re.findall(r'^\{"gpus": .*\}', text, re.M)
    try:
        facts = json.loads(documents[-1])
    except (IndexError, ValueError):
        ending = f"did not end in {timeout} s" if status is None else f"ended with status {status} and no report"
        return Fit("unknown", [f"The check {ending}. {text.strip()[-400:]}".strip()])
    return judge(facts, plan)


def judge(facts: FitReport, plan: ImagePlan) -> Fit:
    """Return the verdict on a document from `node fit`."""
    libraries = facts["inventory"].get("libraries", {})
    if error := facts["gpus"]["error"]:
        return Fit("unknown", [f"No GPU was seen: {error}. Check the driver and the node's GPUs."], libraries)
    cuda = facts["engine"]["cuda"] or (None if plan.cuda_is_assumed else plan.cuda)
    engine = engine_of(plan.image)
    findings = [*_driver(facts["gpus"], cuda, plan), *_coverage(facts, engine), *_canary(facts, cuda, plan)]
    for device in facts["gpus"]["devices"]:
        findings += _code(engine, libraries, device, facts["gpus"]["driver_cuda"], cuda)
        if plan.gpu and device["capability"] != plan.gpu.capability:
            note = (
                f"The topology names {plan.gpu.name} ({plan.gpu.capability}), but the node has {_name(device)}. "
                "Correct `gpus.model`."
            )
            findings.append(("fits", note))
    findings.sort(key=lambda finding: ("does_not_fit", "unknown", "fits").index(finding[0]))
    return Fit(findings[0][0] if findings else "fits", list(dict.fromkeys(text for _, text in findings)), libraries)


def _is_core(name: str, engine: Engine) -> bool:
    own = rf"{engine.source.kernel_package}/{engine.source.core_libraries}"
    return bool(re.fullmatch(rf"{own}|torch/lib/libtorch_cuda\.so", name))


def _name(device: Device) -> str:
    return f"{device['name']} ({device['capability']})"


def _driver(gpus: VisibleGpus, cuda: str | None, plan: ImagePlan) -> Iterator[Finding]:
    branch, has = numbers(gpus["driver"])[0], f"but the node has {gpus['driver']}"
    gpu = plan.gpu
    if gpu and branch < (gpu.min_driver or 0) and gpus["devices"][0]["capability"] == gpu.capability:
        yield "fits", f"{gpu.name} is listed as needing driver {gpu.min_driver}, {has}. Upgrade it if the engine fails."
    if not cuda or branch >= (needed := driver_for(cuda) or 0):
        return
    fact = f"CUDA {cuda} needs driver {needed} or later, {has}."
    if numbers(gpus["driver_cuda"] or "")[:1] >= numbers(cuda)[:1]:
        yield "fits", f"{fact} A compatibility package stands in for it."
    elif gpus["compatibility"]:
        yield "unknown", f"{fact} VLLM_ENABLE_CUDA_COMPATIBILITY is set, which works on some GPUs only."
    else:
        yield "does_not_fit", f"{fact} Upgrade the driver, or use an image with an older CUDA."


def _coverage(facts: FitReport, engine: Engine) -> Iterator[Finding]:
    """Report a missing engine, or one that was not built for CUDA at all."""
    packages, own = facts["engine"]["packages"], engine.source.kernel_package
    if error := facts["inventory"]["error"]:
        yield "unknown", f"The engine's libraries were not read: {error}. Add cuobjdump to the image."
        return
    core = {name: one for name, one in facts["inventory"]["libraries"].items() if _is_core(name, engine)}
    holders = {name.partition("/")[0] for name, one in core.items() if one["error"] or one["cubin"] or one["ptx"]}
    if own in packages:
        for package in packages.keys() - holders:
            # A library with no device code is a CPU build. An engine with no library may keep it somewhere else.
            certain = package == "torch" or any(name.startswith(f"{own}/") for name in core)
            text = f"{package} in {packages[package]} holds no CUDA code. Use a CUDA build."
            yield "does_not_fit" if certain else "unknown", text
    elif not holders and not (facts["canary"].get("built") and not facts["canary"]["error"]):
        yield "unknown", f"There is no {engine.traits.title}, CUDA build of torch or built canary to judge by."


def _code(
    engine: Engine, libraries: dict[str, Library], device: Device, driver_cuda: str | None, cuda: str | None
) -> Iterator[Finding]:
    for name, library in libraries.items():
        core = _is_core(name, engine)
        if library["error"]:
            yield "unknown" if core else "fits", f"{name} was not read: {library['error']}."
            continue
        targets = library["cubin"] + library["ptx"]
        usable = [target for target in targets if runs_on(target, device["capability"])]
        if not targets or any(target.startswith("sm_") for target in usable):
            continue
        if not usable:
            fact = f"{name} has no code for {_name(device)}, only {', '.join(targets)}."
            remedy = f"Use an image built for {device['capability']}."
        elif cuda and driver_cuda and numbers(driver_cuda) < numbers(cuda)[:2]:
            fact = f"{name} has only PTX of CUDA {cuda} for {_name(device)}, and the driver knows CUDA {driver_cuda}."
            remedy = f"Upgrade the driver, or use an image built for {device['capability']}."
        else:
            if core:
                yield "fits", f"{name} has only PTX for {_name(device)}, so the first start compiles it and is slow."
            continue
        yield ("does_not_fit", f"{fact} {remedy}") if core else ("fits", f"{fact} Features that need it will fail.")


def _canary(facts: FitReport, cuda: str | None, plan: ImagePlan) -> Iterator[Finding]:
    canary = facts["canary"]
    if canary["error"]:
        # Without nvcc the inventory is evidence enough. A canary that exists but hangs or dies is a bad sign.
        yield "unknown" if "built" in canary else "fits", f"The canary gave no result: {canary['error']}."
        return
    for result in canary["results"]:
        if result["right"]:
            continue
        error = result["error"]
        fact = f"The canary for {', '.join(plan.cuda_archs)} " + (
            f"failed with CUDA error {error}, {result['text']}." if error else "computed a wrong answer."
        )
        # One compiled on the spot shares neither its targets nor, perhaps, its CUDA with the engine.
        if error in _WRONG_CODE:
            yield "does_not_fit" if canary["built"] else "fits", f"{fact} Check `gpus` in the topology."
        elif error not in _OLD_DRIVER:
            yield "unknown", f"{fact} Check that visible GPU {result['device']} is free and healthy."
        elif not canary["built"] and numbers(result["cuda"])[:1] != numbers(cuda or "")[:1]:
            yield "fits", f"{fact} It was compiled with CUDA {result['cuda']}, which is not the engine's."
        else:
            verdict: Verdict = "unknown" if facts["gpus"]["compatibility"] else "does_not_fit"
            yield verdict, f"{fact} Upgrade the driver, or use an image with an older CUDA."
