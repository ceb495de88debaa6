"""`matrix merge`: the shards of one matrix as one run folder."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.matrix.resume import merge_contents
from orchestrator.matrix.summary import exit_status, write_summary
from orchestrator.report import write_reports
from orchestrator.store.files import read_json, write_json
from orchestrator.store.run import FORMAT, reserve


def merge(folders: Sequence[Path], out: Path) -> dict[str, Any]:
    """The shards are copied, and left as they are. One that is missing or unfinished is a problem of the result."""
    shards = _read_shards(folders)
    first = next(iter(shards.values()))
    part = first["shard"]
    reserve(out)
    shutil.copytree(folders[0] / "inputs", out / "inputs", dirs_exist_ok=True)
    lock = read_json(folders[0] / "lock.json") or {"clusters": {}}
    rows: dict[str, tuple[Path, dict[str, Any]]] = {}
    problems: list[str] = []
    for folder, summary in shards.items():
        number = summary["shard"]["number"]
        problems += [f"shard {number}: {problem}" for problem in summary["problems"]]
        if summary["exit_status"] in (None, 130):
            problems.append(f"shard {number} did not finish. Resume it, then merge again.")
        for key, cluster in (read_json(folder / "lock.json") or {}).get("clusters", {}).items():
            if lock["clusters"].setdefault(key, cluster) != cluster:
                lock["clusters"][f"{key}-shard-{number}"] = cluster
        for row in summary["cells"]:
            # Several shards may have run one cell, as a reference. A failure of any of them must show.
            if row["id"] in part["order"] and (
                row["id"] not in rows or (row["unmet"] and not rows[row["id"]][1]["unmet"])
            ):
                rows[row["id"]] = (folder, row)
        with (out / "events.jsonl").open("ab") as journal, (folder / "events.jsonl").open("rb") as events:
            shutil.copyfileobj(events, journal)
    for cell, (folder, _) in rows.items():
        if (folder / "cells" / cell).is_dir():
            shutil.copytree(folder / "cells" / cell, out / "cells" / cell, symlinks=True)
    present = {summary["shard"]["number"] for summary in shards.values()}
    problems += [
        f"shard {number} of {part['of']} is missing." for number in range(1, part["of"] + 1) if number not in present
    ]
    cells = [rows[cell][1] for cell in part["order"] if cell in rows]
    merged = {"format": FORMAT, "playbook": first["playbook"], "folder": str(out), "finished": True}
    merged |= {"exit_status": exit_status(cells, problems), "problems": problems, "shard": None, "cells": cells}
    write_json(out / "lock.json", lock)
    merge_contents(folders, out)
    write_summary(out, merged)
    write_reports(out, merged)
    return merged


def _read_shards(folders: Sequence[Path]) -> dict[Path, dict[str, Any]]:
    shards: dict[Path, dict[str, Any]] = {}
    for folder in folders:
        summary = read_json(folder / "summary.json")
        if not isinstance(summary, dict) or summary.get("format") != FORMAT or not summary.get("shard"):
            raise InputError(f"{folder}: is not the folder of a run with --shard. Name each shard's --out.")
        if any("/" in cell or cell.startswith(".") for cell in summary["shard"]["order"]):
            raise InputError(f"{folder}: its summary.json names a cell that is a path. Run the shard again.")
        for other, known in shards.items():
            if any(summary["shard"][key] != known["shard"][key] for key in ("matrix", "of")):
                raise InputError(f"{folder}: is a shard of another matrix than {other}. Merge the shards of one run.")
            if summary["shard"]["number"] == known["shard"]["number"]:
                raise InputError(f"{folder}: is the same shard as {other}. Name each once.")
        shards[folder] = summary
    return shards
