"""Make a failing cell smaller while it fails in the same way."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.investigate.search import Failure, Search
from orchestrator.investigate.trials import Trial
from orchestrator.investigate.vary import Changes, try_vary
from orchestrator.secrets import is_secret

_COUNT, _WIDTH = ("bench", "num_prompts"), ("bench", "max_concurrency")
_INPUT, _OUTPUT = ("bench", "random_input_len"), ("bench", "random_output_len")
# Without these the engine would take more memory or a download, or could not load the model at all.
_KEPT_FLAGS = {"gpu-memory-utilization", "max-model-len", "kv-cache-memory-bytes", "load-format", "trust-remote-code"}
_SHORTEST = 8
_SHORTEST_OVERLAPPING = 64
"""Shorter replies would overlap only by luck."""


@dataclass
class Shrinker:
    search: Search
    failure: Failure
    harmless: list[Changes]
    """Changes with which the cell is known not to fail in this way."""
    steps: list[Trial] = field(default_factory=list)
    """Each failure that was smaller than the one before."""
    _reuse: bool = True
    """Whether a server's earlier benches have not been seen to bring the failure on."""

    @property
    def best(self) -> Trial:
        return self.steps[-1] if self.steps else self.failure.first

    def shrink(self) -> None:
        """The load goes first, which makes every later trial shorter."""
        bench = self.best.cell.settings.bench
        sized = self.best.verdict.outcome != "start_failure" and bench.tool != "command"
        if sized:
            self._requests()
            self._concurrency()
        self._drop([changes for changes in self._removals() if changes not in self.harmless])
        self._halve_layout()
        if sized and not bench.dataset:
            self._lengths()

    def _fails(self, changes: Changes, fresh: bool = True) -> Trial | None:
        search, flaky = self.search, self.failure.rate.passes
        if cell := try_vary(search.playbook, self.best.cell, changes):
            runs = (
                search.until_sure(cell, self.failure) if flaky else [search.trials.run(cell, fresh or not self._reuse)]
            )
            if runs[-1].fails_like(self.failure.first):
                return runs[-1]
        return None

    def _take(self, changes: Changes, fresh: bool = True) -> bool:
        if trial := self._fails(changes, fresh):
            self.steps.append(trial)
        return bool(trial)

    def _requests(self) -> None:
        if self.best.cell.settings.bench.duration and not self._take(
            {("bench", "duration"): None, _COUNT: self.best.sent}
        ):
            return
        bench = self.best.cell.settings.bench
        if bench.max_concurrency and 0 < self.best.sent < bench.num_prompts:
            self._take({_COUNT: self.best.sent})
        count = self.best.cell.settings.bench.num_prompts
        if bench.max_concurrency and bench.max_concurrency < count:
            self._reuse = False  # Requests that end before others begin: it may be their number that counts.
        self._lowest(_COUNT, count)

    def _concurrency(self) -> None:
        bench = self.best.cell.settings.bench
        width = min(bench.max_concurrency or bench.num_prompts, bench.num_prompts)
        if width > 1 and self._take({_WIDTH: width - 1}, fresh=False):
            self._lowest(_WIDTH, width - 1)

    def _lowest(self, path: tuple[str, ...], high: int) -> None:
        """The lowest value that fails. `high` does."""
        low = 0
        if self._reuse and not self.failure.rate.passes:
            if not (found := self._climb(path, high)):
                return
            low = found.cell.values["bench"][path[1]]
            if found.fresh:
                self.steps.append(found)
            if found.fresh or self._take({path: low}):
                return
            self._reuse = False
        middle = high - 1  # A sequence that was cut at the failing request is most often right already.
        while low < middle < high:
            low, high = (low, middle) if self._take({path: middle}) else (middle, high)
            middle = (low + high) // 2

    def _climb(self, path: tuple[str, ...], high: int) -> Trial | None:
        """A pass costs a bench and a failure a server, so go up: by doubling, in strides, then one by one."""
        low, found = 0, None
        for stage in ("doubling", "strides", "ones"):
            stride = math.isqrt(high - low) + 1 if stage == "strides" else 1
            while (value := max(2 * low, 1) if stage == "doubling" else low + stride) < high:
                if trial := self._fails({path: value}, fresh=False):
                    high, found = value, trial
                else:
                    low = value
        return found

    def _removals(self) -> Iterator[Changes]:
        cell = self.best.cell
        settings, sizes = cell.settings, cell.topology.parallelism
        flags = [name for name in settings.serve if name not in _KEPT_FLAGS and not is_secret(name)]
        yield from ({("serve", name): None} for name in flags)
        yield from ({("env", name): None} for name in settings.env if not is_secret(name))
        if settings.engine != "vllm":
            return
        if settings.serve.get("load-format") != "dummy" and not settings.checks:
            yield {("serve", "load-format"): "dummy"}
        if sizes.expert_parallel:
            yield {("parallelism", "expert_parallel"): False}
        yield from ({("parallelism", key): 1} for key in ("dcp", "dp", "pp", "tp") if getattr(sizes, key) > 1)
        if cell.topology.launcher == "ray":
            yield {("launcher",): "native"}

    def _drop(self, removals: list[Changes]) -> None:
        """All at once, since most are beside the point; else each half."""
        if not removals or self._take({path: value for one in removals for path, value in one.items()}):
            return
        if len(removals) > 1:
            self._drop(removals[: len(removals) // 2])
            self._drop(removals[len(removals) // 2 :])

    def _halve_layout(self) -> None:
        for key in ("dp", "pp", "tp") if self.best.cell.settings.engine == "vllm" else ():
            while (size := getattr(self.best.cell.topology.parallelism, key) // 2) > 1:
                if (smaller := {("parallelism", key): size}) in self.harmless or not self._take(smaller):
                    break

    def _lengths(self) -> None:
        """To within a factor of four."""
        bench = self.best.cell.settings.bench
        overlapping = min(bench.max_concurrency or bench.num_prompts, bench.num_prompts) > 1
        floors = {
            _INPUT: _SHORTEST,
            _OUTPUT: _SHORTEST_OVERLAPPING if overlapping else _SHORTEST,
        }
        floors = {path: floor for path, floor in floors.items() if floor < getattr(bench, path[1])}
        if len(floors) > 1 and self._take(floors, fresh=False):
            return
        for path, length in floors.items():
            while length < getattr(bench, path[1]) and not self._take({path: length}, fresh=False):
                length *= 4
