"""Run one rank of an all-reduce for each GPU or CPU node, as Ray tasks, from the head."""

from __future__ import annotations

import os
import time
from typing import TypedDict

from . import rank


class AllReduce(TypedDict, total=False):
    results: list[rank.RankResult]
    failure: tuple[int, str]  # A rank and its error.


def answer(ranks: list[rank.Rank], plan: rank.AllReducePlan, limit: float) -> AllReduce:
    """Return every rank's `results`, or the first `failure`, or neither if the ranks outlast `limit`."""
    deadline = time.monotonic() + limit
    import ray
    import ray.cloudpickle
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    address = os.environ["RAY_ADDRESS"]
    ray.init(address=address, _node_ip_address=address.rpartition(":")[0], logging_level="error", log_to_driver=False)
    ray.cloudpickle.register_pickle_by_value(rank)  # Ray's workers do not have the node program on their path.
    ids = {node["NodeManagerAddress"]: node["NodeID"] for node in ray.nodes() if node["Alive"]}
    task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(rank.run)
    tasks = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(ids[one["address"]], soft=False)).remote(
            number, one, plan
        )
        for number, one in enumerate(ranks)
    ]
    waiting, results = list(tasks), {}
    while waiting:
        done, waiting = ray.wait(waiting, timeout=max(0, deadline - time.monotonic()))
        if not done:
            return {}
        number = tasks.index(done[0])
        try:
            results[number] = ray.get(done[0])
        except ray.exceptions.RayError as error:
            return {"failure": (number, f"{type(error).__name__}: {error}")}
        if "error" in results[number]:
            return {"failure": (number, results[number]["error"])}
    return {"results": [results[number] for number in range(len(ranks))]}
