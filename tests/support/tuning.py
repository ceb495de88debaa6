"""Generated runs that compare set-ups: a sweep over the load, and a `seek` for each set-up."""

import json

from orchestrator.spec.limits import Limit
from orchestrator.verdict.expect import miss_words, misses
from tests.support.runs import finished, row

LIMITS = {"p99_tpot_ms": {"max": 40}, "accuracy": {"min": 0.8}}
PREEMPTED = "The server preempted 4 requests, so the latencies include recomputation."


def figures(tp, seqs, load):
    tpot = (16 + 0.9 * load * (64 / seqs) ** 0.3) / tp**0.6
    output = 1000 * load / tpot
    return {
        "completed": 64,
        "num_prompts": 64,
        "request_throughput": output / 128,
        "request_goodput": output / 160,
        "output_throughput": output,
        "output_throughput_per_gpu": output / tp,
        "median_ttft_ms": 30.0 + 4 * load,
        "p99_ttft_ms": 50.0 + 9 * load,
        "median_tpot_ms": tpot,
        "p99_tpot_ms": 1.2 * tpot,
        "accuracy": 0.8125,
    }


def missed(metrics):
    return misses({name: Limit(**bounds) for name, bounds in LIMITS.items()}, metrics)


def sweep(run, tps=(1, 2), seqs=(64,), loads=(1, 8, 32)):
    """Three repeats of each cell. At a load of 32 or more, tp 1 is preempted."""
    cells = []
    for tp, most, load in ((tp, most, load) for tp in tps for most in seqs for load in loads):
        metrics = figures(tp, most, load)
        found = missed(metrics)
        cell = row(
            f"max-concurrency-{load}_tp-{tp}_max-num-seqs-{most}-{len(cells):06x}",
            axes={"parallelism.tp": tp, "serve.max-num-seqs": most, "bench.max-concurrency": load},
            metrics=metrics,
            limits=LIMITS,
            missed=[miss.to_json() for miss in found],
            unmet=list(map(miss_words, found)),
            spread={key: {"min": 0.98 * one, "max": 1.03 * one} for key, one in metrics.items() if "put" in key},
            advisories=[PREEMPTED] * (tp == 1 and load >= 32),
        )
        cells.append(cell)
    return finished(run, cells, folder=str(run))


def seeks(run):
    """The set-ups hold 19, 37 and at least 16 users. The first is the best for each GPU."""
    cells = []
    for tp, loads in {1: [4, 16, 64, 24, 19, 20], 2: [4, 16, 64, 37, 39], 4: [4, 16]}.items():
        name, points = f"tp-{tp}-00000{tp}", []
        for number, load in enumerate(loads, 1):
            metrics = figures(tp, 64, load)
            why = "; ".join(map(miss_words, missed(metrics)))
            point = {"load": load, "result": "missed" if why else "met", "why": why, "partial": load == 64}
            points.append(point | {"folder": f"cells/{name}/{number}", "metrics": metrics})
        best = max((point for point in points if point["result"] == "met"), key=lambda point: point["load"])
        seek = {"vary": "bench.max-concurrency", "value": best["load"], "probes": len(loads), "settled": tp < 4}
        seek |= {"text": f"tp {tp} holds {best['load']} users.", "points": points}
        result = {"metrics": best["metrics"], "folder": best["folder"]}
        cells.append(row(name, axes={"parallelism.tp": tp}, limits=LIMITS, seek=seek, **result))
        sampled(run / best["folder"])
    return finished(run, cells, folder=str(run), winner=cells[0]["id"], winner_text="The best set-up is tp 1.")


def sampled(folder, samples=40):
    """Write the samples of a prefill replica and of two decode ranks, whose queue has one spike."""
    folder.mkdir(parents=True)
    lines = [
        {"time": 100 + n, "job": job, "rank": rank, "kv_cache": share * n / samples, "running": min(n, 20) * share}
        | {"queue": 9 * (n == 13), "preemptions": 7 + (n > 30 and share == 1) * 4}
        for n in range(samples)
        for job, rank, share in [("prefill-0", "0", 0.2), ("decode-0", "0", 1), ("decode-0", "1", 0.6)]
    ]
    (folder / "server-metrics.jsonl").write_text("\n".join(map(json.dumps, lines)) + '\n[]\n{"time": 1, "jo')
