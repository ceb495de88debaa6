"""What `doctor` asks from inside a node. Each question is a module whose `answer` returns facts, and judges nothing."""

from __future__ import annotations

import importlib
import json
import os

PREFIX = "check: "


def report(folder: str, question: str, request: str) -> int:
    """Print the answer to a question. `request` is JSON, or the name of a JSON file in the node's folder."""
    if not request.startswith("{"):
        with open(os.path.join(folder, request)) as file:
            request = file.read()
    facts = importlib.import_module(f"{__name__}.{question}").answer(**json.loads(request))
    print(f"\n{PREFIX}{json.dumps(facts)}", flush=True)
    return 0
