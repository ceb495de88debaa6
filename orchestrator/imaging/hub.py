"""Models from the Hugging Face Hub, kept in the user's own cache."""

import contextlib
import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from orchestrator.errors import BedError, InputError, OrchestratorError
from orchestrator.imaging.model_files import looks_complete, needed_files, weight_files
from orchestrator.imaging.requirement import hide_credentials

_COMMIT = re.compile(r"[0-9a-f]{40}")
_CHECKSUM = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REPO = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_LISTING_TIMEOUT_S = 30
_WORTH_A_LINE = 50_000_000

Listing = dict[str, int | None]
"""Every file of a commit, with its size where the Hub gave one."""


@dataclass(frozen=True)
class Snapshot:
    repo: str
    commit: str
    path: Path
    cache_dir: Path
    """The value for HF_HUB_CACHE."""


@dataclass(frozen=True)
class Offer:
    """A commit as the Hub lists it."""

    repo: str
    revision: str
    commit: str
    listing: Listing
    blobs: dict[str, str]
    """Each file's checksum, which is also its name in a cache, where the Hub gave that and its size."""
    endpoint: str
    gated: bool
    token: str | None = field(repr=False)
    """The token that was given, or for a gated or private model that of `hf auth login`."""
    weights: bool = True

    @property
    def names(self) -> list[str]:
        """The files that an engine needs."""
        return needed(self.repo, self.listing, self.weights)

    def size(self, name: str) -> int:
        return self.listing[name] or 0

    def url(self, name: str) -> str:
        return f"{self.endpoint}/{self.repo}/resolve/{self.commit}/{quote(name)}"


def ensure_model(
    repo: str, revision: str | None, *, weights: bool = True, token: str | None = None, say: Callable[[str], None]
) -> Snapshot:
    """Download what an engine needs, unless it is all cached: a branch then stays at the commit that it had."""
    found = find_model(repo, revision, weights=weights, token=token, say=say)
    return found if isinstance(found, Snapshot) else download(found, say)


def find_model(
    repo: str, revision: str | None, *, weights: bool, token: str | None, say: Callable[[str], None]
) -> Snapshot | Offer:
    """Return this machine's copy if it is whole, or else what the Hub has and lets us read."""
    revision = checked_revision(repo, revision)
    cache = _Cache(repo, _prepare_client())
    cached = cache.commit_of(revision)
    listing = cache.listing(cached) if cached else None
    if cached and listing and not cache.missing(cached, listing, needed(repo, listing, weights)):
        return cache.snapshot(cached)

    try:
        offer = replace(_fetch_offer(repo, revision, token), weights=weights)
    except BedError:
        # Another tool filled the cache and left no listing, as on a machine that has no network.
        if cached and not listing and looks_complete(cache.files(cached), weights=weights):
            say(f"The Hub cannot be reached: using the cached {repo} at {cached[:12]}, unchecked against its file list")
            return cache.snapshot(cached)
        raise
    if not cache.missing(offer.commit, offer.listing, offer.names):
        return download(offer, say)
    return _ask_about_files(offer)


def download(offer: Offer, say: Callable[[str], None]) -> Snapshot:
    """Complete this machine's copy."""
    cache, commit = _Cache(offer.repo, _prepare_client()), offer.commit
    missing = cache.missing(commit, offer.listing, offer.names)
    if missing:
        # Files that an earlier commit has too are only linked.
        new = [name for name in missing if not (cache.folder / "blobs" / offer.blobs.get(name, "")).is_file()]
        _check_room(cache, sum(map(offer.size, new)))
    # Stored first, so that an interrupted download is known for what it is.
    cache.remember_listing(commit, offer.listing)
    if missing:
        _download(cache.snapshot(commit), {name: offer.listing[name] for name in missing}, offer.token, say)
    if cache.commit_of(offer.revision) != commit:
        try:
            _write(cache.folder / "refs" / offer.revision, commit)
        except OSError as error:
            raise _explain(error, offer.repo, offer.revision) from error
    return cache.snapshot(commit)


def checked_revision(repo: str, revision: str | None) -> str:
    """Both become paths in a cache."""
    revision = revision or "main"
    if not _REPO.fullmatch(repo) or "--" in repo or ".." in repo:
        raise InputError(f"model: {repo!r} is not a Hub id. Write it as owner/name, or give the path of a folder.")
    if ".." in revision or revision.startswith("/"):
        raise InputError(f"model: {revision!r} is not a revision of {repo}. Give a branch, a tag or a commit.")
    return revision


def resolve(repo: str, revision: str, token: str | None) -> tuple[str, Listing]:
    """A revision's commit and files, from the cache or else the Hub. Downloads none of them."""
    cache = _Cache(repo, _prepare_client())
    if (commit := cache.commit_of(revision)) and (listing := cache.listing(commit)):
        return commit, listing
    offer = _fetch_offer(repo, revision, token)
    return offer.commit, offer.listing


def cached_listing(repo: str, commit: str) -> Listing | None:
    return _Cache(repo, _prepare_client()).listing(commit)


def folder_name(repo: str) -> str:
    return f"models--{repo.replace('/', '--')}"


@dataclass(frozen=True)
class _Cache:
    """One repository's folder in the Hub's documented cache layout, plus our listings."""

    repo: str
    root: Path

    @property
    def folder(self) -> Path:
        return self.root / folder_name(self.repo)

    def snapshot(self, commit: str) -> Snapshot:
        return Snapshot(self.repo, commit, self.folder / "snapshots" / commit, self.root)

    def commit_of(self, revision: str) -> str | None:
        with contextlib.suppress(OSError):
            revision = (self.folder / "refs" / revision).read_text(encoding="utf-8").strip()
        return revision if _COMMIT.fullmatch(revision) else None

    def listing(self, commit: str) -> Listing | None:
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads(self._listing_path(commit).read_text(encoding="utf-8")))
        import huggingface_hub

        # Newer clients keep a listing too, which vouches for a copy that another tool downloaded.
        with contextlib.suppress(Exception):
            tree = huggingface_hub.get_cached_repo_tree(self.repo, revision=commit, cache_dir=self.root)
            return {file.path: file.size for file in tree}
        return None

    def remember_listing(self, commit: str, listing: Listing) -> None:
        # A cache that is shared and read-only may still hold every file.
        with contextlib.suppress(OSError):
            _write(self._listing_path(commit), json.dumps(listing))

    def files(self, commit: str) -> list[str]:
        top = self.snapshot(commit).path
        return [path.relative_to(top).as_posix() for path in top.rglob("*") if path.is_file()]

    def missing(self, commit: str, listing: Listing, names: list[str]) -> list[str]:
        top = self.snapshot(commit).path
        return [name for name in names if not _is_whole(top / name, listing[name])]

    def _listing_path(self, commit: str) -> Path:
        return self.folder / ".orchestrator" / f"{commit}.json"


def _prepare_client() -> Path:
    """Turn the client's telemetry off, and give its cache folder."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True  # The variable is read only at the first import.
    return Path(constants.HF_HUB_CACHE).expanduser().absolute()


def needed(repo: str, listing: Listing, weights: bool) -> list[str]:
    names = needed_files(listing, weights=weights)
    if not names or (weights and not weight_files(listing)):
        raise InputError(
            f"model: {repo} has no {'safetensors or PyTorch weights' if weights else 'config or tokenizer'}. "
            "Choose another repository, or download the files yourself and give their path."
        )
    return names


def _fetch_offer(repo: str, revision: str, token: str | None) -> Offer:
    from huggingface_hub import HfApi, constants, get_token

    token = (token or "").strip() or None  # An error about a line end in a header would quote the token.
    api = HfApi(token=token)
    try:
        info = api.model_info(repo, revision=revision, files_metadata=True, timeout=_LISTING_TIMEOUT_S)
        if (info.gated or info.private) and not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN:
            token = token or get_token()
    except Exception as error:
        raise _explain(error, repo, revision) from error
    if not info.sha or not _COMMIT.fullmatch(info.sha):
        raise BedError(f"model: the Hub named no commit for {repo} at {revision}. Check HF_ENDPOINT.")
    files = [file for file in info.siblings or () if ".." not in file.rfilename.split("/")]
    sums = {file.rfilename: file.lfs.sha256 if file.lfs else file.blob_id for file in files if file.size is not None}
    blobs = {name: checksum for name, checksum in sums.items() if checksum and _CHECKSUM.fullmatch(checksum)}
    listing = {file.rfilename: file.size for file in files}
    return Offer(repo, revision, info.sha, listing, blobs, api.endpoint, bool(info.gated), token)


def _ask_about_files(offer: Offer) -> Offer:
    """A mirror may list no sizes or checksums, and the Hub lists a gated model's files even to strangers."""
    from huggingface_hub import get_hf_file_metadata

    listing, blobs = dict(offer.listing), dict(offer.blobs)
    for name in [name for name in offer.names if name not in blobs] or (offer.names[-1:] if offer.gated else []):
        try:
            file = get_hf_file_metadata(offer.url(name), token=offer.token, timeout=_LISTING_TIMEOUT_S)
        except Exception as error:
            raise _explain(error, offer.repo, offer.revision) from error
        if name not in blobs and file.size is not None:
            listing[name] = file.size
            if file.etag and _CHECKSUM.fullmatch(file.etag):
                blobs[name] = file.etag
    return replace(offer, listing=listing, blobs=blobs)


def _check_room(cache: _Cache, size: int) -> None:
    blobs = cache.folder / "blobs"
    there = next(path for path in (blobs, *blobs.parents) if os.path.exists(path))
    if not os.access(there, os.W_OK | os.X_OK):
        raise BedError(f"{there}: cannot store {cache.repo}: you may not write there. Allow it, or set HF_HUB_CACHE.")
    if size > (free := shutil.disk_usage(there).free):
        raise BedError(
            f"{cache.root}: this machine has {free / 1e9:,.1f} GB free, and {cache.repo} needs {size / 1e9:,.1f} GB. "
            "Make room, or set HF_HUB_CACHE."
        )


def _download(snapshot: Snapshot, files: Listing, token: str | None, say: Callable[[str], None]) -> None:
    """One file at a time, in this thread: the client's pool would hold up Ctrl-C until its shards are done."""
    from huggingface_hub import HfApi
    from huggingface_hub.utils.tqdm import disable_progress_bars

    total = sum(size or 0 for size in files.values())
    amount = f", {total / 1e6:,.0f} MB" if total >= 1e6 else ""
    say(f"Downloading {snapshot.repo} at {snapshot.commit[:12]}: {len(files)} files{amount}")
    api = HfApi(token=token)
    disable_progress_bars("huggingface_hub")
    for number, (name, size) in enumerate(files.items(), 1):
        if size and size >= _WORTH_A_LINE:
            say(f"Downloading {name} ({number} of {len(files)}, {size / 1e6:,.0f} MB)")
        try:
            api.hf_hub_download(
                snapshot.repo,
                name,
                revision=snapshot.commit,
                cache_dir=snapshot.cache_dir,
                force_download=(snapshot.path / name).exists(),  # It is there, but with the wrong size.
            )
        except Exception as error:
            raise _explain(error, snapshot.repo, snapshot.commit) from error


def _explain(error: Exception, repo: str, revision: str) -> OrchestratorError:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__  # The client reports a refusal, too, as a lost connection.
    if isinstance(error, errors.GatedRepoError):
        return InputError(
            f"model: {repo} is gated. Accept its terms on its Hub page, then set HF_TOKEN or run `hf auth login`."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"model: {repo} has no revision {revision}. Give one of its branches, tags or commits.")
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (401, 403, 404):
        return InputError(
            f"model: the Hub does not have {repo} at {revision}, or does not let you read it. "
            "Check the spelling; for a private model, set HF_TOKEN or run `hf auth login`."
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
        return BedError(
            f"{constants.HF_HUB_CACHE}: cannot store {repo}: {error.strerror}. Make room, or set HF_HUB_CACHE."
        )
    if constants.HF_HUB_OFFLINE:
        return BedError(f"model: {repo} is not fully cached, and HF_HUB_OFFLINE is set. Unset it for one run.")
    reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return BedError(
        hide_credentials(
            f"model: {repo} is not fully cached, and {constants.ENDPOINT} did not deliver it: {reason}. "
            "Check the network and run again: finished files are kept."
        )
    )


def _is_whole(path: Path, size: int | None) -> bool:
    return path.is_file() and size in (None, path.stat().st_size)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
