"""The stored samples, and commands run in this process, which is quicker than starting one."""

import io
import json
from contextlib import redirect_stdout
from pathlib import Path

from orchestrator.cli import app
from orchestrator.store.archive import read_archive

FORMATS = sorted(Path(__file__).parent.glob("[0-9]*/"), key=lambda folder: int(folder.name))


def unpack(name, into, samples=FORMATS[-1]):
    read_archive(samples / f"{name}.tar.gz", into / name, top=name)
    return into / name


def command(*args):
    """The JSON of a command that ends with status 0."""
    with redirect_stdout(io.StringIO()) as out:
        assert not app([*map(str, args), "--json"], standalone_mode=False)
    return json.loads(out.getvalue())
