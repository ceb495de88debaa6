"""Masks let a controller hide a node's secrets in its logs without knowing them, once the supervisor is gone."""

from __future__ import annotations

import hashlib
import json
import mmap
import os
from collections.abc import Iterable

MASKS = "masks.json"
# The first bytes make the search fast. The digest is short, so that it confirms a place in a log and little else.
_ANCHOR_BYTES = 2
_DIGEST_BYTES = 5


def _digest(salt: bytes, data: bytes) -> str:
    return hashlib.blake2b(data, salt=salt, digest_size=_DIGEST_BYTES).hexdigest()


def write_masks(folder: str, secrets: Iterable[bytes]) -> None:
    salt, path = os.urandom(16), os.path.join(folder, MASKS)
    masks = [[secret[:_ANCHOR_BYTES].hex(), len(secret), _digest(salt, secret)] for secret in secrets]
    with open(os.open(path + ".new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump({"salt": salt.hex(), "masks": masks}, file)
    os.replace(path + ".new", path)


def secrets_in_copy(folder: str) -> set[bytes]:
    """Return the secrets that the masks in `folder` find in its files, and delete the masks."""
    path, found = os.path.join(folder, MASKS), set()
    try:
        with open(path) as file:
            stored = json.load(file)
    except FileNotFoundError:
        return set()
    os.unlink(path)
    salt = bytes.fromhex(stored["salt"])
    for parent, _, names in os.walk(folder):
        for name in names:
            if os.path.getsize(path := os.path.join(parent, name)):
                with open(path, "rb") as log, mmap.mmap(log.fileno(), 0, access=mmap.ACCESS_READ) as view:
                    found |= {_search(view, salt, *mask) for mask in stored["masks"]}
    return found - {b""}


def _search(view: mmap.mmap, salt: bytes, anchor: str, length: int, digest: str) -> bytes:
    start, at = bytes.fromhex(anchor), -1
    while (at := view.find(start, at + 1)) >= 0:
        if _digest(salt, view[at : at + length]) == digest:
            return view[at : at + length]
    return b""
