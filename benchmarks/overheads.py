"""What the test bed itself costs on two lab hosts: the quick checks, a 2 × 3 matrix, and a one-line patch.

python -m benchmarks.overheads
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator import paths
from tests import lab
from tests.hosts.remote import Remote
from tests.hosts.test_build import one_line_patch
from tests.user import User

RUNS = 5
MATRIX = {"serve.tag": ["x", "y"], "bench.max-concurrency": [1, 2, 4]}


def report(title: str, work: Callable[[int], object]) -> None:
    seconds = []
    for number in range(RUNS):
        began = time.perf_counter()
        work(number)
        seconds.append(time.perf_counter() - began)
    print(f"{title:42}{statistics.median(seconds):5.2f} s ({min(seconds):.2f} to {max(seconds):.2f})", flush=True)


def patch_the_cpu_image(user: Remote) -> None:
    """Builds the image first, which takes minutes."""
    topology = str(user.lab.topology)
    image = user.json("build", "quickstart", "--topology", topology)["clusters"][0]["image"]
    patch = one_line_patch(user.lab.hosts[0], image)
    size = int(user.lab.hosts[0].sh(f"docker inspect --format '{{{{.Size}}}}' {image}"))
    moved = []

    def build(number: int) -> None:
        (user.folder / "p").write_text(patch.replace("the patch ran", f"patch {time.time()}"))
        changed = ("--set", f"image.patches={user.folder / 'p'}")
        moved.append(user.json("build", "quickstart", "--topology", topology, *changed)["clusters"][0]["bytes_moved"])

    report("a one-line patch on both hosts", build)
    print(f"  it moves {max(moved):,} bytes, of an image of {size:,}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(f"Medians of {RUNS} runs of the whole command, with the range")
        local, remote = User(Path(folder, "local")), Remote(Path(folder, "remote"), lab.up(hosts=2))
        for name, user in (("local processes", local), ("containers on two hosts", remote)):
            playbook = user.playbook(matrix=MATRIX)
            report(
                f"2 × 3 matrix, {name}", lambda n, user=user, playbook=playbook: user.matrix(playbook, out=f"run{n}")
            )
        report("doctor --quick", lambda _: remote.run("doctor", "pair.yaml", "--quick"))
        report("doctor, which starts and ends the nodes", lambda _: remote.run("doctor", "pair.yaml"))
        remote.env["ORCHESTRATOR_HOME"] = str(paths.home())
        patch_the_cpu_image(remote)
