"""The changes of SGLang's flags that are worth trying against a failure."""

from collections.abc import Iterator

from orchestrator.engines.controls import CODE, KERNELS, MEMORY, STUCK, Control, Failing


def controls(failing: Failing) -> Iterator[Control]:
    if failing.gpus and not failing.serve.get("enforce-eager") and failing.category in KERNELS | STUCK | CODE | MEMORY:
        yield Control("eager mode", {("serve", "enforce-eager"): True}, needed="not in eager mode")
