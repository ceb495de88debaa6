"""What an earlier controller left: finished attempts in the run folder, and nodes on the hosts."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.cluster.find import recorded_nodes
from orchestrator.cluster.node import Node
from orchestrator.errors import BedError
from orchestrator.hosts.fanout import fan_out
from orchestrator.hosts.pool import Host
from orchestrator.imaging.software import Software
from orchestrator.plan.cells import Cell, digest
from orchestrator.progress import Progress
from orchestrator.store.evidence import Evidence
from orchestrator.store.run import RunFolder
from orchestrator.verdict.judge import Verdict, judge
from orchestrator.verdict.logs import Rules


def settings_key(cell: Cell) -> str:
    """Changes with all in the files that can change a result. Of the deadlines, only those that make verdicts."""
    values = {key: value for key, value in cell.values.items() if key not in ("repeats", "topology")}
    values["timeouts"] = {
        key: value for key, value in values["timeouts"].items() if key not in ("link", "lease", "stop")
    }
    return digest([cell.cluster_key, values, cell.references], 16)


def software_key(cell: Cell, software: Software) -> str:
    """Changes with what the names in the files stood for: the image's content, the packages, the model's commit."""
    lock = {key: software.lock.get(key) for key in ("content", "overlay", "packages")}
    return digest([lock, software.lock.get("models", {}).get(cell.settings.model)], 16)


def finished_attempts(run: RunFolder, cell: Cell, rules: Rules) -> list[tuple[Path, Verdict, str]]:
    """The attempts that still count, oldest first, each with its software's key."""
    found = []
    for folder in run.attempts(cell.id):
        evidence = Evidence.read(folder)
        if evidence and evidence.settings_key == settings_key(cell) and not (folder / "retried").exists():
            verdict = judge(folder, rules)
            if verdict.outcome != "inconclusive":
                found.append((folder, verdict, evidence.software_key))
    return found


def had_other_settings(run: RunFolder, cell: Cell) -> bool:
    keys = {evidence.settings_key for evidence in map(Evidence.read, run.attempts(cell.id)) if evidence}
    return any(keys) and settings_key(cell) not in keys


def remove_leftovers(run: RunFolder, hosts: Mapping[str, Host], grace: float, progress: Progress) -> None:
    """This run's nodes from before a kill would hold their GPUs until their lease ends."""

    def remove(node: Node) -> None:
        with suppress(BedError):
            if node.link.call("hello")["attached"]:
                return  # A copy of the run folder is being run.
        progress.say(f"{node.name}: ending what the earlier controller left")
        with run.recovering(node.record["cluster"]) as folder:
            node.remove(grace, folder)

    fan_out([node for node in recorded_nodes(hosts) if node.record["holder"].get("run") == run.id], remove).unwrap()
