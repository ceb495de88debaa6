"""The real client, against a small Hub on loopback."""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import huggingface_hub.constants
import pytest

from orchestrator.errors import BedError, InputError
from orchestrator.imaging.hub import Snapshot, ensure_model
from tests.imaging.conftest import Serve

REPO = "lab/tiny"
COMMIT = "a" * 40
FILES = {name: name.encode() for name in ("config.json", "tokenizer.json", "model.safetensors", "pytorch_model.bin")}


@dataclass
class Hub:
    requests: list[str] = field(default_factory=list)
    agents: set[str] = field(default_factory=set)
    refusals: dict[str, tuple[int, str]] = field(default_factory=dict)
    """A status and an error code for the paths that hold the key."""
    token: str = ""
    files: dict[str, bytes] = field(default_factory=lambda: dict(FILES))
    listed: dict[str, dict[str, object]] = field(default_factory=dict)
    """What the listing says of a file instead of the truth."""
    divert: Callable[[BaseHTTPRequestHandler], object] = lambda request: False
    """Returns true if it has answered a request for a file."""

    def entry(self, name: str) -> dict[str, object]:
        data = self.files[name]
        entry = {
            "rfilename": name,
            "size": len(data),
            "blobId": hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest(),
        }
        large = {"lfs": {"size": len(data), "sha256": hashlib.sha256(data).hexdigest(), "pointerSize": 134}}
        return entry | (large if name.endswith((".safetensors", ".bin")) else {}) | self.listed.get(name, {})

    def etag(self, name: str) -> str:
        entry: Any = self.entry(name)
        return str(entry["lfs"]["sha256"] if "lfs" in entry else entry["blobId"])


@pytest.fixture
def hub(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, serve: Serve) -> Hub:
    state = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path = urlsplit(self.path).path
            state.requests.append(path)
            state.agents.add(self.headers["User-Agent"])
            for part, (status, code) in state.refusals.items():
                if part in path:
                    return self.reply(status, b"", {"X-Error-Code": code})
            if path.startswith("/api/"):
                info = {
                    "id": REPO,
                    "sha": COMMIT,
                    "gated": bool(state.token),
                    "siblings": [*map(state.entry, state.files)],
                }
                return self.reply(200, json.dumps(info).encode(), {})
            if state.token and self.headers["Authorization"] != f"Bearer {state.token}":
                return self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
            if state.divert(self):
                return None
            name = unquote(path.partition("/resolve/")[2].partition("/")[2])
            start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
            headers = {"X-Repo-Commit": COMMIT, "ETag": state.etag(name)}
            return self.reply(206 if start else 200, state.files[name][start:], headers)

        do_HEAD = do_GET

        def reply(self, status: int, body: bytes, headers: dict[str, str]) -> None:
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    endpoint = f"http://{serve(Handler)}"
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": False,
    }
    for name, value in settings.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "0")
    assert huggingface_hub.hf_hub_url(REPO, "config.json", endpoint=endpoint).startswith(endpoint)
    return state


def ensure(revision: str | None = None, **options: Any) -> Snapshot:
    return ensure_model(REPO, revision, say=print, **options)


def names(snapshot: Snapshot) -> set[str]:
    return {path.name for path in snapshot.path.iterdir()}


@pytest.mark.parametrize("revision", [None, "v1", "refs/pr/1", COMMIT, COMMIT[:7]])
def test_once_downloaded_it_is_found_with_no_request(hub: Hub, revision: str | None) -> None:
    snapshot = ensure(revision)
    assert snapshot.commit == COMMIT
    assert names(snapshot) == {"config.json", "tokenizer.json", "model.safetensors"}
    hub.requests.clear()
    assert ensure(revision) == snapshot
    assert ensure(COMMIT, weights=False) == snapshot
    assert hub.requests == []
    as_vllm_finds_it = huggingface_hub.snapshot_download(
        REPO, revision=revision, cache_dir=snapshot.cache_dir, local_files_only=True, ignore_patterns="*"
    )
    assert Path(as_vllm_finds_it) == snapshot.path


def test_no_telemetry(hub: Hub) -> None:
    ensure()
    assert all(REPO in path for path in hub.requests)
    assert not any("agent/" in agent or "torch/" in agent for agent in hub.agents)


def test_weights_can_come_later(hub: Hub) -> None:
    assert names(ensure(weights=False)) == {"config.json", "tokenizer.json"}
    assert "model.safetensors" in names(ensure())


def test_an_interrupted_download_is_not_complete(hub: Hub, monkeypatch: pytest.MonkeyPatch) -> None:
    hub.refusals["model.safetensors"] = (400, "")
    with pytest.raises(BedError, match="finished files are kept"):
        ensure(COMMIT)
    with monkeypatch.context() as offline, pytest.raises(BedError, match="HF_HUB_OFFLINE"):
        offline.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        ensure(COMMIT)
    hub.refusals.clear()
    hub.requests.clear()
    assert "model.safetensors" in names(ensure(COMMIT))
    assert not any("config.json" in path for path in hub.requests)


def test_a_cut_file_is_fetched_again(hub: Hub) -> None:
    weights = ensure().path / "model.safetensors"
    weights.resolve().chmod(0o644)
    weights.write_bytes(b"m")
    ensure()
    assert weights.read_bytes() == FILES["model.safetensors"]


def test_a_copy_made_by_another_tool_works_when_the_hub_is_down(hub: Hub) -> None:
    snapshot = ensure()
    shutil.rmtree(snapshot.path.parent.parent / ".orchestrator")
    hub.refusals["/"] = (503, "")
    assert ensure() == snapshot
    (snapshot.path / "tokenizer.json").unlink()
    with pytest.raises(BedError, match="not fully cached"):
        ensure()


def test_a_model_too_large_for_this_machine_is_refused_from_its_listing(hub: Hub) -> None:
    hub.listed["model.safetensors"] = {"size": 10**18}
    with pytest.raises(BedError, match=r"GB free, and lab/tiny needs 1,000,000,000\.0 GB"):
        ensure()
    assert all(path.startswith("/api/") for path in hub.requests)


def test_a_gated_model_needs_the_token(hub: Hub) -> None:
    hub.token = "hf_test"
    with pytest.raises(InputError, match=r"gated.*HF_TOKEN"):
        ensure()
    assert "model.safetensors" in names(ensure(token="hf_test\r\n"))


@pytest.mark.parametrize(
    ("code", "message"), [("RepoNotFound", "Check the spelling"), ("RevisionNotFound", "no revision")]
)
def test_what_the_hub_lacks(hub: Hub, code: str, message: str) -> None:
    hub.refusals["/"] = (404, code)
    with pytest.raises(InputError, match=message):
        ensure()


def test_a_refused_file_is_not_blamed_on_the_network(hub: Hub) -> None:
    hub.refusals["/resolve/"] = (403, "")
    with pytest.raises(InputError, match="does not let you read it"):
        ensure()


@pytest.mark.parametrize("repo", ["", "a/b/c", "../x", "a b"])
def test_what_is_not_an_id(hub: Hub, repo: str) -> None:
    with pytest.raises(InputError, match="not a Hub id"):
        ensure_model(repo, None, say=print)
