"""Have a host download a model from the Hub itself."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from importlib import resources
from urllib.parse import urlsplit

from orchestrator import interrupt
from orchestrator.errors import BedError
from orchestrator.hosts.pool import Host
from orchestrator.hosts.shell import Command
from orchestrator.imaging.hub import Offer
from orchestrator.imaging.requirement import hide_credentials
from orchestrator.imaging.ship.shipment import amount
from orchestrator.imaging.ship.survey import STAGING, Folder
from orchestrator.node.transfer.download import Blob, Job, Report
from orchestrator.progress import Progress

_PUBLIC_HUB = "huggingface.co"
_SILENCE_S = 120
_BOOT = "import json, sys; exec(compile(json.loads(sys.stdin.buffer.readline()), 'download', 'exec'))"


def download_on_host(folder: Folder, offer: Offer, files: Mapping[str, bool], progress: Progress) -> str | None:
    """Fetch the files, each with whether its copy is damaged. If the host cannot even begin, return why not."""
    host = folder.host
    if obstacle := _obstacle(host, offer):
        return obstacle
    job = _job(folder, offer, files)
    total = sum(blob["size"] for blob in job["blobs"])
    progress.say(f"{host}: downloading {offer.repo} at {offer.commit[:12]}: {len(files)} files, {amount(total)}")
    code = resources.files("orchestrator.node.transfer").joinpath("download.py").read_text("utf-8")
    ending: Report = {}
    # Closing the command closes its input, which ends it.
    with closing(host.shell.open([str(host.facts.python), "-I", "-S", "-c", _BOOT])) as command:
        command.stream.settimeout(_SILENCE_S)
        with suppress(OSError, EOFError):
            command.stream.sendall(f"{json.dumps(code)}\n{json.dumps(job)}\n".encode())
        began = False
        for report in _reports(command):
            if interrupt.requested():
                raise BedError(f"{host}: downloading {offer.repo} was interrupted. Run again to finish it.")
            began = True
            if "held" not in report:
                ending = report
            elif report["waiting"]:
                progress.status(f"{host}: waiting for another run's download of {offer.repo}")
            else:
                progress.status(f"{host}: downloading {offer.repo}: {amount(report['held'])} of {amount(total)}")
        status = command.wait(10)
    if status == 0:
        return None
    if "unreachable" in ending:
        return _shown(f"it cannot reach the Hub: {ending['unreachable']}", offer)
    if status and not (began or ending):
        return "its python3 does not run the download, which needs 3.9 or later"
    raise BedError(
        f"{host}: could not download {offer.repo}: {_shown(ending.get('failed', 'the link was lost'), offer)}. "
        "Check the host's network and disk, then run again: what arrived is kept."
    )


def _obstacle(host: Host, offer: Offer) -> str | None:
    endpoint = urlsplit(offer.endpoint)
    if not host.facts.python:
        return "it has no python3"
    if any(name not in offer.blobs for name in offer.names):
        return "the Hub gives no checksums"
    if endpoint.username or (_is_loopback(endpoint.hostname) and not _is_loopback(host.facts.ssh_address)):
        return "HF_ENDPOINT is meant for this machine"
    return None


def _is_loopback(name: str | None) -> bool:
    return name is None or name in ("localhost", "::1", "0.0.0.0") or name.startswith("127.")


def _job(folder: Folder, offer: Offer, files: Mapping[str, bool]) -> Job:
    blobs: dict[str, Blob] = {}
    for name, damaged in files.items():
        blob = Blob(name=offer.blobs[name], size=offer.size(name), url=offer.url(name), damaged=damaged, links=[])
        blobs.setdefault(blob["name"], blob)["links"].append(f"snapshots/{offer.commit}/{name}")
    return Job(
        folder=folder.path,
        staging=STAGING,
        ledger=folder.ledger,
        blobs=list(blobs.values()),
        token=offer.token,
        needs_proxy=urlsplit(offer.endpoint).hostname == _PUBLIC_HUB and not folder.host.facts.default_interface,
    )


def _reports(command: Command) -> Iterator[Report]:
    """Yield them until the command ends or falls silent."""
    rest = b""
    with suppress(OSError, ValueError):
        while data := command.stream.recv(65536):
            *lines, rest = (rest + data).split(b"\n")
            yield from map(json.loads, lines)


def _shown(text: str, offer: Offer) -> str:
    return hide_credentials(text.replace(offer.token, "***") if offer.token else text).rstrip(".")
