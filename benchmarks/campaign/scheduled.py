"""One injection under a scheduler: run, strike, heal, wait for the job to go, and resume. `down` never runs."""

import signal
import time
from pathlib import Path

import yaml

from benchmarks.campaign import oracle
from benchmarks.campaign.controller import Controller
from benchmarks.campaign.draw import Injection
from benchmarks.campaign.inputs import PLAYBOOK, write_files
from benchmarks.campaign.schedulers import Scheduler
from benchmarks.campaign.trial import Result

_RUN = ("matrix", "run", PLAYBOOK, "--out", "run")
_REASONS = {
    "cancel": "cancelled|deleted",
    "delete-pod": "deleted",
    "preempt": "preempted",
    "evict": "evicted",
    "time-limit": "time limit",
    "lose-head": "lost (a|its) node",
    "lose-worker": "lost (a|its) node",
}
_LEASE = 10
_SETTLE = 5
_UNATTENDED = 75
"""The seconds in which a job must go without a controller: 30 for a first contact, the lease twice, and some slack."""


def try_injection(injection: Injection, bed: Scheduler, folder: Path) -> Result:
    began, result, run = time.monotonic(), Result(injection), folder / "run"
    kills = injection.fault.startswith("sigkill")
    launcher = "ray" if injection.phase == "ray" else "native"
    topology = yaml.safe_load(bed.lab.topology.read_text()) | {"launcher": launcher}
    write_files(folder, topology, injection, {"link": "20s"} | ({"lease": f"{_LEASE}s"} if kills else {}))
    bed.admit(injection.phase != "queue")
    controller = Controller(folder, "run", _RUN, injection)
    phase, before = controller.await_stop(), oracle.finished(run)
    try:
        if phase and (_kill(injection, bed, controller) if kills else bed.strike(injection)):
            result.landed = phase
    finally:
        bed.admit(True)
        controller.send(signal.SIGCONT)
        struck = controller.finish()
    result.status, result.finished_before = struck.status, len(before)
    result.violations += oracle.check_command(struck, (-signal.SIGKILL,) if kills else (0, 3))
    result.violations += oracle.check_claims(run, struck)
    if not kills:
        result.violations += oracle.check_reasons(run, struck, _REASONS[injection.fault])
        result.violations += oracle.check_evidence(run)
    earlier, ended = oracle.finished(run) | before, time.monotonic()
    bed.heal()
    result.violations += _left(bed, "run", _UNATTENDED if kills or injection.fault.startswith("lose-") else _SETTLE)
    result.freed = round(time.monotonic() - ended, 1)

    resumed = Controller(folder, "resume", (*_RUN, "--resume")).finish()
    result.violations += oracle.check_command(resumed, (0,))
    result.violations += oracle.check_claims(run, resumed)
    result.violations += oracle.check_kept(run, earlier)
    result.violations += _left(bed, "resume", _SETTLE)
    if bed.spoilt:
        bed.reset()
    result.seconds = round(time.monotonic() - began, 1)
    return result


def _kill(injection: Injection, bed: Scheduler, controller: Controller) -> bool:
    if injection.fault == "sigkill-all":
        bed.kill_helpers(controller)
    controller.send(signal.SIGKILL)
    return True


def _left(bed: Scheduler, name: str, seconds: float) -> list[oracle.Violation]:
    deadline = time.monotonic() + seconds
    left, gone = bed.differences()
    while left and time.monotonic() < deadline:
        time.sleep(1)
        left, gone = bed.differences()
    return [
        *(("left behind", f"{name}: {line[:200]}") for line in left),
        *(("stranger hurt", f"{name}: {line}") for line in gone),
    ]
