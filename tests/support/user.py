"""Use the product as a person does: write files, run the command, look at what is left."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

FAKE_ENGINE = str(Path(__file__).parent / "fake_engine")
COMMAND = str(Path(sys.executable).with_name("orchestrator"))
NATIVE = {"nodes": {"a": {}, "b": {}}, "runtime": "process", "launcher": "native"}
ENDLESS = {"serve": {"fake-itl": 0.1}, "bench": {"num-prompts": 1000}}
"""Five minutes of requests. More prompts would only take longer to write."""


def fake_command(folder=None):
    """As in a real engine, the head answers only once every rank has joined."""
    folder = folder or FAKE_ENGINE
    join = "--fake-join {{ head }} {{ master_port }} {{ nodes }}"
    return f"python3 {folder} --host {{{{ host }}}} --port {{{{ port }}}} {join} --fake-rank {{{{ rank }}}}"


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return result


class User:
    def __init__(self, folder, **env):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.env = os.environ | {"ORCHESTRATOR_HOME": str(folder / "home"), "TEST_FOLDER": str(folder)} | env
        self.topologies = set()
        self.children = []

    def write(self, name, **data):
        (self.folder / name).write_text(yaml.safe_dump({"version": 1, **data}, sort_keys=False))
        return name

    def topology(self, name="pair", **changes):
        self.topologies.add(self.write(f"{name}.yaml", **NATIVE | changes))
        return f"{name}.yaml"

    def playbook(self, name="play.yaml", **changes):
        """A quick bench of the fake engine."""
        bench = {"num-prompts": 4, "max-concurrency": 1, "random-input-len": 40, "random-output-len": 4}
        data = {"engine": "custom", "command": fake_command()} | changes | {"bench": bench | changes.get("bench", {})}
        data["topology"] = data.get("topology") or self.topology()
        return self.write(name, **{key: value for key, value in data.items() if value is not None})

    def start(self, *args):
        pipe = subprocess.PIPE
        child = subprocess.Popen(
            [COMMAND, *args], cwd=self.folder, env=self.env, text=True, stdin=pipe, stdout=pipe, stderr=pipe
        )
        self.children.append(child)
        return child

    def finish(self, child, status=0, stdin=""):
        out, err = child.communicate(stdin)
        assert child.returncode == status, f"{out}\n{err}"
        return subprocess.CompletedProcess(child.args, status, out, err)

    def run(self, *args, status=0, stdin=""):
        return self.finish(self.start(*args), status, stdin)

    def json(self, *args, status=0):
        return json.loads(self.run(*args, "--json", status=status).stdout)

    def matrix(self, playbook, *args, status=0, out="run"):
        return self.json("matrix", "run", playbook, "--out", out, *args, status=status)["cells"]

    def read(self, cell, name, out="run"):
        return (self.folder / out / cell["folder"] / name).read_text()

    def events(self, out="run"):
        path = self.folder / out / "events.jsonl"
        return [json.loads(line)["event"] for line in path.read_text().splitlines()] if path.exists() else []

    def await_requests(self, out="run"):
        eventually(lambda: any((self.folder / out).glob("cells/*/*/requests.jsonl")), 60)

    def processes(self):
        """All that this user's commands started. Engines overwrite their environment, but keep their folder."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                inside = Path(os.readlink(entry / "cwd")).is_relative_to(self.folder)
                if inside or f"TEST_FOLDER={self.folder}\0".encode() in (entry / "environ").read_bytes():
                    found[int(entry.name)] = (entry / "cmdline").read_bytes().replace(b"\0", b" ").decode()
            except OSError:
                continue
        return found

    def assert_nothing_left(self):
        assert self.processes() == {}
        assert list(self.folder.glob("home/clusters/*/*/*")) == []

    def clean_up(self):
        for child in self.children:
            if child.poll() is None:
                child.kill()
                child.communicate()
        for topology in self.topologies if self.processes() else ():
            self.start("down", topology, "--grace", "0", "--force").communicate()
