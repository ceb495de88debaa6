"""The requests of a bundle, and how a user's own prompts stay out of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.store import sent
from orchestrator.store.originals import NOTICE
from orchestrator.store.publish import learn
from orchestrator.store.records import REPRO, SENT
from orchestrator.store.redact import Redactor
from orchestrator.store.sensitive.quotes import Quotes


def shared(request: dict[str, Any], number: int, redactor: Redactor, own: bool, private: bool) -> dict[str, Any]:
    """A generated prompt stays exact. The user's is redacted, or gives way to common words of the same length."""
    prompt, safe = sent.prompt_of(request), redactor.data(sent.with_prompt(request, ""))
    if private:
        return sent.with_stand_in(safe, number)
    return sent.with_prompt(safe, redactor.text(prompt)) | {sent.OWN: True} if own else sent.with_prompt(safe, prompt)


def prompt_filter(attempt: Path) -> Callable[[str], str]:
    """Return what takes the prompts out of an attempt's texts, unless its run has done so."""
    if (attempt / NOTICE).exists():
        return str
    quotes = Quotes()
    for request in sent.read_requests(attempt / REPRO / SENT):
        quotes.add(sent.prompt_of(request))
    if (attempt / "requests.jsonl").is_file():
        learn(quotes, attempt / "requests.jsonl")
    return quotes.hide
