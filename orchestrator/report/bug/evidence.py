"""An attempt's files, made fit to share."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.store.originals import NOTICE, PROMPT_FILES
from orchestrator.store.records import REPRO
from orchestrator.store.redact import Redactor

_HEAD_BYTES, _TAIL_BYTES, _AROUND_CAUSE = 4 << 20, 12 << 20, 500
_TOTAL_BYTES = 512 << 20
_MOST_FILES = 20_000
_LINE_BYTES = 1 << 20


def files_in(folder: Path, pattern: str) -> list[Path]:
    """Without links, which could bring any file of the user's into a bundle."""
    real = folder.resolve()
    found = sorted(folder.glob(pattern))
    return [path for path in found if path.is_file() and path.resolve() == real / path.relative_to(folder)]


class SharedFiles:
    def __init__(self, attempt: Path, where: str | None, private: bool) -> None:
        self._attempt, self._private = attempt, private
        cause = re.fullmatch(r"(.+):(\d+)", where or "")
        self._causes = {cause[1]: int(cause[2])} if cause else {}
        self.notes: list[str] = []
        self._names = list(self._choose())

    def _choose(self) -> Iterator[str]:
        names = [path.relative_to(self._attempt).as_posix() for path in files_in(self._attempt, "**/*")]
        withheld = (f"{REPRO}/", NOTICE, *PROMPT_FILES, *(("out/", "bench.log") if self._private else ()))
        room, left_out = _TOTAL_BYTES, 0
        for number, name in enumerate(sorted(names, key=lambda name: ("/ray/" in name, name))):
            if name.startswith(withheld) or re.match(r"nodes/[^/]+/profile/", name):
                continue
            with (self._attempt / name).open("rb") as file:
                binary, size = b"\0" in file.read(1024) and not name.endswith(".log"), file.seek(0, 2)
            if binary or number >= _MOST_FILES or (room := room - min(size, _HEAD_BYTES + _TAIL_BYTES)) < 0:
                left_out += 1
                continue
            if size > _HEAD_BYTES + _TAIL_BYTES:
                self.notes.append(f"The middle of {name} is blank: it has {size:,} bytes.")
            yield name
        if left_out:
            self.notes.append(f"{left_out} files are left out, being binary or over the bundle's limit.")

    def texts(self) -> Iterator[tuple[str, str]]:
        return ((name, self._read(name)) for name in self._names)

    def _read(self, name: str) -> str:
        """Lines that are left out stay as empty ones, so that every line keeps its number."""
        path, cause = self._attempt / name, self._causes.get(name, -_AROUND_CAUSE)
        tail, kept, at, number = path.stat().st_size - _TAIL_BYTES, bytearray(), 0, 1
        with path.open("rb") as file:
            while line := file.readline(_LINE_BYTES):
                near = abs(number - cause) < _AROUND_CAUSE and len(kept) < 2 * _HEAD_BYTES
                ended = line.endswith(b"\n")
                kept += line if at < _HEAD_BYTES or at >= tail or near else b"\n" * ended
                at, number = at + len(line), number + ended
        return kept.decode(errors="replace")

    def write(self, folder: Path, redactor: Redactor, without_prompts: Callable[[str], str]) -> None:
        for name, text in self.texts():
            if name == "requests.jsonl" and self._private:
                text = _in_values("text", lambda _: "", text)
            if not name.endswith((".json", ".jsonl")):
                text = without_prompts(text)
            elif self._private:  # A server that refuses a prompt may quote it.
                text = _in_values("error|detail", without_prompts, text)
            target = folder / redactor.text(name).lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(_redacted(name, text, redactor), encoding="utf-8", errors="replace", newline="")


def _in_values(keys: str, change: Callable[[str], str], text: str) -> str:
    """Change the strings under those keys, in JSON that may have been cut short."""
    pattern = rf'("(?:{keys})": )("(?:\\.|[^"\\\n])*")'
    return re.sub(pattern, lambda found: found[1] + json.dumps(change(json.loads(found[2]))), text)


def _redacted(name: str, text: str, redactor: Redactor) -> str:
    if name.endswith(".json"):
        with suppress(ValueError):
            return json.dumps(redactor.data(json.loads(text)), indent=1) + "\n"
    return redactor.text(text)
