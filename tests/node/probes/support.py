"""A real supervisor in a folder, and a client for it. Needs only the standard library."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

NODE = Path(__file__).parents[3] / "orchestrator" / "node"
MEASURED = Path(__file__).with_name("measured") / "h200.json"
ACTOR = str(Path(__file__).with_name("actor.py"))


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Supervisor:
    def __init__(self, folder, runtime="process"):
        self.folder = folder
        shutil.copytree(NODE, folder / "node")
        (folder / "bin").mkdir()
        names = {"owner": "tester", "since": 0, "topology": "probes", "cluster": "c1", "node": "a", "runtime": runtime}
        holder = {"id": "h1", "owner": "tester", "since": 0, "lease": 120}
        (folder / "node.json").write_text(json.dumps({**names, "holder": holder, "ray_temp": str(folder / "ray-link")}))
        self.process = subprocess.Popen([sys.executable, str(folder / "node"), "supervise"])
        self.socket = socket.socket(socket.AF_UNIX)
        descriptor = os.open(folder, os.O_RDONLY)  # The folder's own path may be too long for a socket.
        until(lambda: self.socket.connect_ex(f"/proc/self/fd/{descriptor}/supervisor.sock") == 0)
        os.close(descriptor)
        self.replies = self.socket.makefile("rb")
        self.configure()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)
        self.replies.close()
        self.socket.close()

    def ask(self, op, holder="h1", **arguments):
        self.socket.sendall(json.dumps({"op": op, "holder": holder, **arguments}).encode() + b"\n")
        reply = json.loads(self.replies.readline())
        self.replies.read(reply.pop("size"))
        return reply

    def call(self, op, **arguments):
        reply = self.ask(op, **arguments)
        assert "error" not in reply, reply
        return reply

    def configure(self, secrets=(), **env):
        path = os.pathsep.join([str(self.folder / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]])
        self.call("configure", env={"PATH": path, "NCCL_RAS_ADDR": "", **env}, secrets=list(secrets), files={})

    def program(self, name, script):
        """Put a stand-in first on the jobs' PATH."""
        path = self.folder / "bin" / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def start(self, job, *argv):
        self.call(
            "start",
            name=job,
            argv=list(argv),
            log=f"{job}.log",
            kind={"ray": "ray", "serve": "engine"}.get(job, "tool"),
        )

    def act(self, job, behaviour, *children):
        """Run `actor.py` as a job, and return the pids by title once all are at their posts."""
        self.start(job, sys.executable, "-S", ACTOR, job, behaviour, *children)

        def posts():
            lines = (self.folder / f"{job}.log").read_text().splitlines()
            found = {line.split()[1]: int(line.split()[2]) for line in lines if line.startswith("ready ")}
            return len(found) > len(children) and found

        return until(posts)

    def activity(self):
        return self.call("poll")["activity"]
