"""Whether a run says so when the load generator, and not the server, is the limit."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.table import Row
from benchmarks.timing import ours
from tests.support.user import User

# The fake engine costs more per token than its client, so it cannot saturate it. This sends one ready-made reply.
_SERVER = r"""
import http.server, sys, time

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/health" else 404)
        self.end_headers()

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        if self.path != "/v1/completions":
            return self.do_GET()
        time.sleep(float(sys.argv[-1]))
        self.wfile.write(REPLY)

REPLY = b"HTTP/1.0 200 OK\r\n\r\n" + b'data: {"choices":[{"text":" a"}]}\n\n' * 8192 + b"data: [DONE]\n\n"
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def measure(folder: Path, runs: int = 1) -> Iterator[Row]:
    user = User(folder)
    (folder / "server.py").write_text(_SERVER)
    playbook = user.playbook(
        topology=user.topology(nodes={"a": {}}),
        command=f"{sys.executable} {folder / 'server.py'} {{{{ port }}}}",
        bench={"duration": "2s", "num-prompts": 1000, "max-concurrency": 4, "random-output-len": 8192},
        matrix={"serve.delay": [0, 0.2]},
    )
    flagged = [0, 0]
    for number in range(runs):
        cells = json.loads(ours(user, "matrix", "run", playbook, "--out", number, "--json").output)["cells"]
        flagged = [count + cell["metrics"]["client_saturated"] for count, cell in zip(flagged, cells, strict=True)]
    found = f"{flagged[0]} of {runs} flagged; beside a slow server, {flagged[1]} of {runs}"
    yield Row("A saturated load generator", found, "", "flagged", "", flagged == [runs, 0])
