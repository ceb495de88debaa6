"""One rank of the all-reduce. Ray copies this module to its workers, so it imports nothing of the node program."""

from __future__ import annotations

import datetime
import os
import statistics
import time
from typing import Any, Callable, TypedDict

_SECONDS_A_SAMPLE = 0.3


class Rank(TypedDict):
    node: str
    address: str
    gpu: int | None
    folder: str
    env: dict[str, str]


class AllReducePlan(TypedDict):
    world: int
    rendezvous: str
    bytes: int
    timeout: float
    rounds: list[dict[str, list[int]]]


class Sample(TypedDict):
    wrong: int
    small_s: float
    large_s: float


class RankResult(TypedDict, total=False):
    all: Sample
    pairs: dict[str, Sample]
    error: str


def run(number: int, own: Rank, plan: AllReducePlan) -> RankResult:
    """Run one rank. It leaves NCCL's log and the steps that it began in its folder: all there is after a hang."""
    os.makedirs(own["folder"], exist_ok=True)
    stem = os.path.join(own["folder"], str(number))
    os.environ.update(own["env"], NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET", NCCL_DEBUG_FILE=f"{stem}.nccl")

    def step(text: str) -> None:
        with open(f"{stem}.steps", "a") as file:
            file.write(f"{number} {text}\n")

    step("importing torch")
    try:
        return _take_part(number, own["gpu"], plan, step)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


def _take_part(number: int, gpu: int | None, plan: AllReducePlan, step: Callable[[str], None]) -> RankResult:
    import torch
    import torch.distributed as dist

    device = "cpu" if gpu is None else f"cuda:{gpu}"
    if gpu is not None:
        step("opening its GPU")
        torch.cuda.set_device(gpu)
    step(f"meeting the other ranks at {plan['rendezvous']}")
    dist.init_process_group(
        "gloo" if gpu is None else "nccl",
        init_method=f"tcp://{plan['rendezvous']}",
        rank=number,
        world_size=plan["world"],
        timeout=datetime.timedelta(seconds=plan["timeout"]),
    )

    def seconds(tensor: Any, group: Any, repeats: int) -> float:
        began = time.perf_counter()
        for _ in range(repeats):
            dist.all_reduce(tensor, group=group)
        if gpu is not None:
            torch.cuda.synchronize()
        return (time.perf_counter() - began) / repeats

    def typical(tensor: Any, group: Any) -> float:
        """Time the median of five batches. The ranks agree on their length first, or some would wait for ever."""
        once = torch.tensor([seconds(tensor, group, 2)], device=device)
        dist.all_reduce(once, op=dist.ReduceOp.MAX, group=group)
        repeats = max(1, min(200, int(_SECONDS_A_SAMPLE / 5 / max(once.item(), 1e-6))))
        return statistics.median(seconds(tensor, group, repeats) for _ in range(5))

    def measure(members: list[int], group: Any) -> Sample:
        large = torch.full((plan["bytes"] // 4,), number + 1, dtype=torch.float32, device=device)
        dist.all_reduce(large, group=group)
        wrong = int((large != sum(members) + len(members)).sum().item())
        large.zero_()
        return {"wrong": wrong, "small_s": typical(large[:2].clone(), group), "large_s": typical(large, group)}

    step("the all-reduce of all ranks")
    result: RankResult = {"all": measure(list(range(plan["world"])), None), "pairs": {}}
    for pairs in plan["rounds"]:
        step("waiting for the next round of pairs")
        seconds(torch.zeros(1, device=device), None, 1)
        groups = [dist.new_group(members) for members in pairs.values()]  # Every rank must create every group.
        for index, (name, members) in enumerate(pairs.items()):
            if number in members:
                step(f"the all-reduce of {name}")
                result["pairs"][name] = measure(members, groups[index])
                dist.destroy_process_group(groups[index])
    step("waiting for the others to finish")
    seconds(torch.zeros(1, device=device), None, 1)
    dist.destroy_process_group()
    step("done")
    return result
