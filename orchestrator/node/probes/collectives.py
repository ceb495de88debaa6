"""Ask torch's flight recorder for each rank's last collectives."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import pickle
import time
from typing import NoReturn

from . import dump_files
from .context import CaptureContext, MissingError

FORMAT = 1
_PATIENCE = 5.0
"""Torch looks at its pipe once a second. A rank that is stopped never answers."""
_KEYS = ("process_group", "collective_seq_id", "profiling_name", "input_sizes", "retired")


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def gather(context: CaptureContext) -> None:
    pipes, dumps = (context.env.get(name) for name in ("TORCH_NCCL_DEBUG_INFO_PIPE_FILE", "TORCH_FR_DUMP_TEMP_FILE"))
    if not (pipes and dumps):
        raise MissingError("the server is not one group of several GPU ranks")
    ranks = [path[len(pipes) : -len(".pipe")] for path in sorted(glob.glob(f"{glob.escape(pipes)}*.pipe"))]
    for rank in ranks:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(dumps + rank)  # It would be an earlier server's.
    if not (waiting := [rank for rank in ranks if dump_files.ask(f"{pipes}{rank}.pipe")]):
        raise MissingError("no rank listens on the flight recorder's pipe")
    deadline = time.monotonic() + min(_PATIENCE, context.left())
    while waiting := [rank for rank in waiting if not _keep(context, dumps + rank, rank)]:
        if time.monotonic() > deadline:
            raise MissingError(f"the flight recorder of rank {', '.join(waiting)} did not answer")
        time.sleep(0.1)


def _keep(context: CaptureContext, path: str, rank: str) -> bool:
    """Write a rank's dump as JSON, and return whether it was whole."""
    try:
        with open(path, "rb") as file:
            dump = _PlainData(file).load()
    except (OSError, EOFError, pickle.UnpicklingError):
        return False
    entries = []
    for entry in dump.get("entries", ()):
        if not entry.get("is_p2p"):
            frames = [] if entry.get("retired") else entry.get("frames", [])
            entries.append({key: entry[key] for key in _KEYS if key in entry} | {"frames": frames})
    groups = {name: json.loads(group["ranks"]) for name, group in dump.get("pg_config", {}).items()}
    record = {"format": FORMAT, "rank": int(rank), "groups": groups, "entries": entries}
    context.write(f"collectives/{rank}.json", json.dumps(record))
    return True
