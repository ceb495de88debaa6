"""Two hosts to serving with a native launch, beside sparkrun."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.launch import PORT, Launch, launch, our_launch
from benchmarks.sparkrun import Sparkrun
from benchmarks.table import Row
from benchmarks.timing import in_turns, spread
from tests import lab as labs
from tests.support.remote import Remote

TIMES_FASTER = 8


def measure(folder: Path, runs: int = 5) -> Iterator[Row]:
    lab = labs.up(hosts=2)
    user, sparkrun = Remote(folder / "ours", lab), Sparkrun(folder / "sparkrun", lab, PORT)

    def theirs() -> Launch:
        with sparkrun.on_hosts():
            return launch(lab, sparkrun.run, sparkrun.stop)

    rivals = {
        "containers": our_launch(user, "containers"),
        "sparkrun": theirs,
        "processes": our_launch(user, "processes", runtime="process"),
    }
    launches = in_turns(runs, rivals)

    def seconds(rival: str, moment: str) -> list[float]:
        return [getattr(one, moment) for one in launches[rival]]

    for title, moment in (
        ("Two hosts to serving, native launch", "serving"),
        ("… until the command returns", "returned"),
        ("… and stopping", "stopped"),
    ):
        own, peer = seconds("containers", moment), seconds("sparkrun", moment)
        ratio, judged = median(peer) / median(own), moment == "serving"
        target, met = (f"{TIMES_FASTER}× faster", ratio >= TIMES_FASTER) if judged else ("", None)
        yield Row(title, spread(own), f"sparkrun {peers.SPARKRUN}: {spread(peer)}", target, f"{ratio:.1f}×", met)
    yield Row("Two hosts to serving, without containers", spread(seconds("processes", "serving")))
    yield Row("… and stopping", spread(seconds("processes", "stopped")))
