"""Servers to aim the load generator at, and a reader for what it writes."""

import json
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.fake_engine import contract

ROOT = Path(__file__).parents[3]
FAKE_ENGINE = ROOT / "tests" / "support" / "fake_engine"
SETTINGS = {
    "backend": "openai",
    "endpoint": None,
    "num_prompts": 1,
    "request_rate": "inf",
    "burstiness": 1.0,
    "max_concurrency": None,
    "random_input_len": 40,
    "random_output_len": 3,
    "random_range_ratio": 0.0,
    "random_prefix_len": 0,
    "seed": 0,
    "num_warmups": 0,
    "ignore_eos": True,
    "temperature": None,
    "top_p": None,
    "top_k": None,
    "extra_body": {},
    "metric_percentiles": [99],
}


def write_spec(folder, port, salt="a", strict_length=False, **settings):
    folder.mkdir(exist_ok=True)
    target = {"host": "127.0.0.1", "port": port, "model": None, "salt": salt, "strict_length": strict_length}
    defaults = {"duration": None, "checks": [], "pause_after": [], **SETTINGS}
    (folder / "spec.json").write_text(json.dumps({**target, "settings": {**defaults, **settings}}))
    return str(folder / "spec.json")


def wait_for(probe):
    deadline = time.monotonic() + 20
    while not (value := probe()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return value


class Results:
    def __init__(self, folder):
        self.folder = folder

    @property
    def summary(self):
        return json.loads((self.folder / "bench.json").read_text(), parse_constant=self._refuse)

    @property
    def progress(self):
        path = self.folder / "progress.json"
        return json.loads(path.read_text()) if path.exists() else {}

    @property
    def requests(self):
        lines = (self.folder / "requests.jsonl").read_text().splitlines()
        return sorted(map(json.loads, lines), key=lambda request: request["index"])

    def _refuse(self, constant):
        raise AssertionError(f"{constant} is not JSON")


class Engine:
    """A fake engine on a free loopback port."""

    def __init__(self, log_path, *flags):
        self._log_path = log_path
        with log_path.open("w") as log:
            argv = [sys.executable, "-S", FAKE_ENGINE, "serve", "tiny", "--port", "0", *flags]
            self.process = subprocess.Popen(argv, stdout=log, stderr=log)

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def port(self):
        return int(self.wait_for_log(r"server on http://127.0.0.1:(\d+)")[1])

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def wait_for_log(self, pattern):
        return wait_for(lambda: re.search(pattern, self.log))

    def metric(self, name):
        return contract.metrics(self.url)[name]

    def stop(self):
        self.process.kill()
        self.process.wait()


class Scripted(ThreadingHTTPServer):
    """Answers each path with the raw bytes that `routes[path](body)` returns, and others with 404."""

    request_queue_size = 128

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.routes, self.bodies, self.port = {}, [], self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.002,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        if body.get("stream"):
            self.server.bodies.append(body)
        route = self.server.routes.get(self.path)
        self.wfile.write(route(body) if route else answer({"detail": "Not Found"}, 404))

    do_GET = do_POST


def answer(document, status=200):
    body = json.dumps(document).encode()
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


def stream(*events, end=b"0\r\n\r\n"):
    """A chunked response. A dict is a data event; a string goes out as it is."""
    texts = [(e if isinstance(e, str) else f"data: {json.dumps(e)}").encode() + b"\n\n" for e in events]
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(text), text) for text in texts)
    return b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks + end


def token(text=" hi", finish_reason=None):
    return {"choices": [{"text": text, "finish_reason": finish_reason}]}


def usage(tokens):
    return {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": tokens}}


DONE = "data: [DONE]"
GOOD = stream(token(), token(), token(" bye", "length"), usage(3), DONE)
