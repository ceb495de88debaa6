"""The commands of the bench tools other than the built-in one, and the prompts that the head is sent."""

import json
import re
from functools import partial
from itertools import cycle, islice

from orchestrator.engines.launch import flag_argv
from orchestrator.engines.template import render
from orchestrator.plan.archs import release_of
from orchestrator.plan.cells import Cell, digest
from orchestrator.spec.bench import BENCH_IGNORED, Bench
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.vllm_bench import TOOL_DATASETS
from orchestrator.spec.workload import BUILT_IN_ONLY, Workload

# Known only on the head, which puts them in.
PORT, OUT, DATASET = "<bench.port>", "<bench.out>", "<bench.dataset>"
_HOST = "127.0.0.1"

_SHARED = {"backend", "dataset_name", "num_prompts", "request_rate", "max_concurrency", "temperature", "top_p", "top_k"}
_RANDOM = {"random_input_len", "random_output_len", "random_range_ratio", "random_prefix_len"}
_FREE = {"dataset_name", "dataset_path", "tokenizer", "trust_remote_code", "percentile_metrics", "save_detailed"}
_FREE |= {"random_range_ratio", *Workload.key_names()} - set(BUILT_IN_ONLY)
_SETTLED = BENCH_IGNORED - _FREE
_FROM_DATA = set(TOOL_DATASETS) - {"random-rerank"}
_NO_READY_CHECK = (0, 11, 0)
"""From this release on, `vllm bench serve` can start without a request of its own."""
_FULL = (0, 11, 1)
"""From this one on, it has every flag that we pass."""
_NEW_KEYS = ("num_warmups", "extra_body")


def named_version(cell: Cell) -> str:
    """Return the engine's version that the cell's image names, which is empty if only the built engine can tell."""
    image = cell.topology.image
    if image is None:
        return ""
    name = image.ref or image.version or image.from_ or image.wheel or ""
    source = cell.engine.source
    prefix = rf"(?:{re.escape(source.releases)}:|(?:.*/)?{source.package}-)?"
    found = re.fullmatch(prefix + r"v?([0-9]+\.[0-9]+\.[0-9]+[\w.]*)(?:[-+%].*)?", name)
    return found[1] if found else ""


def _tool_version(cell: Cell) -> str:
    """Return the version of `vllm bench serve`, which only an image of that engine names."""
    return "" if cell.topology.image and cell.topology.image.engine else named_version(cell)


def _predates(version: str, release: tuple[int, ...]) -> bool:
    """A version that tells no release is taken to be current."""
    found = (*release_of(version), 0, 0)[:3]
    return any(found) and (found < release or (found == release and bool(re.search("rc|dev", version))))


def takes_extra_body(cell: Cell) -> bool:
    return cell.settings.bench.tool != "vllm" or not _predates(_tool_version(cell), _FULL)


def served_name(cell: Cell) -> str | None:
    """Return the name that a flag of the base, or else of a role, gives the model."""
    return next(filter(None, (one.needs.served_name for one in (cell, *map(cell.of_role, cell.settings.roles)))), None)


def tool_argv(cell: Cell, salt: str = "", salted: bool = False, version: str = "") -> list[str] | None:
    """Return what the head runs, or None for the built-in generator. Raises ValueError for a bad `command`.

    `version` is the installed vLLM's, where that is known.
    """
    bench, served = cell.settings.bench, served_name(cell)
    model = served or cell.settings.model
    seed = int(digest([bench.seed, salt], 7), 16) if salt else "<bench.seed>"
    if bench.command:
        values = {"base_url": f"http://{_HOST}:{PORT}", "host": _HOST, "port": PORT, "out": OUT, "seed": seed}
        return render(bench.command, values | ({"model": model} if model else {}))
    if bench.tool == "builtin":
        return None
    flags: dict[str, object] = {"host": _HOST, "port": PORT, "model": cell.settings.model, "served-model-name": served}
    flags["seed"] = bench.seed if bench.dataset or bench.dataset_name in _FROM_DATA else seed
    if cell.engine.traits.managed:
        flags["tokenizer"] = next((one.name for one in cell.needs.models if "tokenizer" in one.key[-1]), None)
        flags["trust-remote-code"] = cell.settings.serve.get("trust-remote-code") or None
    flags = {name: value for name, value in (flags | _load_flags(cell)).items() if value is not None}
    if salted:
        flags["extra-body"] = bench.extra_body | {"cache_salt": salt}
    flags |= {"percentile-metrics": "ttft,tpot,itl,e2el", "ready-check-timeout-sec": 0, "disable-tqdm": True}
    flags |= {"save-result": True, "result-dir": OUT, "result-filename": "result.json"}
    flags = _for_version(flags, version or _tool_version(cell)) | bench.flags
    return ["vllm", "bench", "serve", *flag_argv({name: value for name, value in flags.items() if value is not False})]


def _for_version(flags: dict[str, object], version: str) -> dict[str, object]:
    if _predates(version, _FULL):
        flags = flags | {"custom-skip-chat-template": flags.get("skip-chat-template", False)}
        flags |= {"skip-chat-template": False, "disable-shuffle": False}
    if _predates(version, _NO_READY_CHECK):  # There a timeout of 0 fails at once.
        flags = flags | {"ready-check-timeout-sec": False}
    return flags


def _load_flags(cell: Cell) -> dict[str, object]:
    """Return the flags that describe the load. Defaults are left out where older releases lack the flag."""
    bench, values = cell.settings.bench, cell.values["bench"]
    chat = bench.backend == "openai-chat"
    names = _SHARED | (_RANDOM if bench.dataset_name.startswith("random") else set())
    names |= {f"{bench.dataset_name.partition('_')[0]}_output_len"} & {"custom_output_len", "sharegpt_output_len"}
    flags = {name.replace("_", "-"): values[name] for name in sorted(names)} | {
        "endpoint": bench.endpoint or ("/v1/chat/completions" if chat else "/v1/completions"),
        "burstiness": values["burstiness"],
        "num-warmups": bench.num_warmups or None,
        "ignore-eos": bench.ignore_eos,
        "extra-body": bench.extra_body or None,
        "metric-percentiles": ",".join(f"{percent:g}" for percent in bench.metric_percentiles),
        "goodput": [f"{name}:{limit}" for name, limit in (values["goodput"] or {}).items() if limit is not None],
    }
    if bench.dataset:
        flags |= {"dataset-path": DATASET, "disable-shuffle": True}
        flags["skip-chat-template"] = bench.dataset_name == "custom" and (bench.skip_chat_template or chat)
    elif bench.dataset_name in TOOL_DATASETS:
        flags |= {"dataset-path": bench.dataset_path, "skip-chat-template": bench.skip_chat_template}
    return flags | _workload_flags(bench)


def _workload_flags(bench: Bench) -> dict[str, object]:
    """The run itself profiles, and rewrites a trace with the usual names and in seconds."""
    ours = ("profile", "self_timed", "timed_trace_label", "timed_trace_sec")
    flags = {name.replace("_", "-"): value for name, value in bench.shape.items() if not name.startswith(ours)}
    if buckets := bench.random_mm_bucket_config:
        flags["random-mm-bucket-config"] = f"{{{', '.join(f'{size}: {share}' for size, share in buckets.items())}}}"
    return flags | ({"no-self-timed": True} if bench.dataset_name == "timed_trace" and not bench.self_timed else {})


def dataset_file(bench: Bench) -> tuple[str, str] | None:
    """Return the name and text of the head's file: the entries that the bench can need, in the order of their use."""
    if not bench.dataset:
        return None
    if bench.dataset_name == "timed_trace":
        arrivals = [one.arrival for one in bench.dataset.first(bench.num_prompts) if one.arrival]
        arrivals.sort(key=lambda one: one.timestamp)
        start, unit = arrivals[0].timestamp, bench.timed_trace_sec_multiplier
        lines = (one._replace(timestamp=(one.timestamp - start) * unit)._asdict() for one in arrivals)
        return "dataset.jsonl", "".join(json.dumps(line) + "\n" for line in lines)
    draw = bench.dataset.first if bench.flags.get("disable-shuffle") else partial(bench.dataset.shuffled, bench.seed)
    if bench.dataset_name == "sharegpt":
        # Only the head can count tokens, and it drops some entries.
        spare = draw(1000 + 4 * bench.num_prompts)
        return "dataset.json", json.dumps(
            [{"conversations": [{"value": e.prompt}, {"value": e.answer}]} for e in spare]
        )
    if bench.dataset_name == "recorded":
        count = bench.num_warmups + bench.num_prompts
        needed = list(islice(cycle(bench.dataset.first(count)), count))
    else:
        needed = list(draw(bench.num_prompts))
    rows = (
        {"prompt": one.prompt, "output_tokens": one.output_tokens or 1} | ({"at": one.at} if bench.self_timed else {})
        for one in needed
    )
    return "dataset.jsonl", "".join(json.dumps(row) + "\n" for row in rows)


def _profile_problem(cell: Cell) -> str | None:
    topology = cell.topology
    if not cell.engine.traits.profiles:
        return "only vLLM and SGLang can be profiled. Remove it"
    apart = topology.neighbours(topology.head) != list(topology.nodes)
    if topology.launcher == "ray" and apart and not (topology.isolated or topology.allocated):
        return "Ray would have every host write to the head's folder. Use containers, or `launcher: native`"
    return None


def tool_problems(playbook: Playbook, cell: Cell) -> list[str]:
    bench, problems = cell.settings.bench, []

    def refuse(text: str, *key: str) -> None:
        problems.append(f"{playbook.place(cell.choice, *key)}: {'.'.join(key)}: {text}".removesuffix(".") + ".")

    if bench.profile and (problem := _profile_problem(cell)):
        refuse(problem, "bench", "profile")
    if bench.tool == "builtin":
        return problems
    if cell.settings.faults:
        refuse(f"tool `{bench.tool}` cannot pause for a fault. Use the built-in tool, or remove them", "faults")
    for name in () if takes_extra_body(cell) else _NEW_KEYS:
        if getattr(bench, name):
            fact = f"`vllm bench serve` of {named_version(cell)} lacks this"
            refuse(f"{fact}. Use the built-in tool, or vLLM 0.11.1 or later", "bench", name)
    for name in bench.flags:
        if name.replace("-", "_") in _SETTLED:
            refuse("the run sets this flag. Remove it", "bench", "flags", name)
        elif name.replace("-", "_") in set(Bench.key_names()) - _FREE:
            refuse("this is a key of `bench`. Move it there", "bench", "flags", name)
    try:
        tool_argv(cell)
    except ValueError as error:
        refuse(str(error), "bench", "command")
    return [problem.replace("?.", "?") for problem in problems]
