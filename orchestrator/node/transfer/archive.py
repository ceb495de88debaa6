"""Tell which layer each byte of a `docker save` stream belongs to, in one pass and with flat memory."""

from __future__ import annotations

import hashlib
import json
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

Read = Callable[[int], bytes]
CHUNK = 1 << 20
_BLOCK = 512
_MAX_METADATA = 1 << 20


class ArchiveError(ValueError):
    """The stream is cut short, or is no tar archive."""


def chain_ids(layers: Sequence[str]) -> list[str]:
    chains: list[str] = []
    for layer in layers:
        chains.append(_digest(f"{chains[-1]} {layer}") if chains else layer)
    return chains


def omissible(layers: Sequence[str], shared: int) -> list[str]:
    """The layers that a host with the lowest `shared` can do without. An archive holds a repeated layer once."""
    return sorted(set(layers[:shared]) - set(layers[shared:]))


def pieces(read: Read, layers: Sequence[str]) -> Iterator[tuple[str | None, bytes]]:
    """The whole stream, each piece with its layer if it has one. Without a layer's pieces it is still an archive."""
    if layers:
        yield from _members(read, layers)
    while data := read(CHUNK):
        yield None, data


def _members(read: Read, layers: Sequence[str]) -> Iterator[tuple[str | None, bytes]]:
    known = {f"blobs/{layer.replace(':', '/')}": layer for layer in layers}
    extension, overrides = b"", {}
    while any(header := _exactly(read, _BLOCK)):
        name, size, kind = _parse(header)
        if kind in b"xLK":
            if size + len(extension) > _MAX_METADATA:
                raise ArchiveError("an extended header is too long")
            body = _exactly(read, _padded(size))
            extension += header + body
            if kind == b"x":
                overrides = dict(re.findall(rb"(?m)^\d+ (path|size(?==\d{1,20}$))=(.*)$", body[:size]))
            continue
        name = overrides.get(b"path", name).decode(errors="replace").removeprefix("./")
        size = int(overrides.get(b"size", size))
        layer = known.get(name)
        yield layer, extension + header
        extension, overrides = b"", {}
        left = _padded(size)
        if re.fullmatch(r"[0-9a-f]{64}/json", name) and size <= _MAX_METADATA:
            body = _exactly(read, left)
            if found := _legacy_layer(name[:64], body[:size], layers):
                known[f"{name[:64]}/layer.tar"] = found
            yield None, body
            continue
        while left:
            data = _exactly(read, min(left, CHUNK))
            left -= len(data)
            yield layer, data
    yield None, header


def _legacy_layer(folder: str, document: bytes, layers: Sequence[str]) -> str | None:
    """Before Docker 25, the manifest that maps folders to layers comes last.

    But a folder's name is the digest of its `json` with the layer's chain id put in, so each chain can be tried.
    """
    try:
        fields = json.loads(document)
        del fields["id"]
        if "parent" in fields:
            fields["parent"] = "sha256:" + fields["parent"]
    except (ValueError, LookupError, TypeError):
        return None
    # Docker adds `os` to all but the top layer after it has taken the digest.
    for variant in ({key: value for key, value in fields.items() if key != "os"}, fields):
        for index, chain in enumerate(chain_ids(layers)):
            ordered = dict(sorted({**variant, "layer_id": chain}.items()))
            text = json.dumps(ordered, separators=(",", ":"), ensure_ascii=False)
            as_go_writes = re.sub("[<>&\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)
            if _digest(as_go_writes) == f"sha256:{folder}":
                return layers[index]
    return None


def _parse(header: bytes) -> tuple[bytes, int, bytes]:
    with suppress(tarfile.HeaderError):
        member = tarfile.TarInfo.frombuf(header, "utf-8", "replace")
        if member.size >= 0:
            return member.name.encode(), member.size, member.type
    raise ArchiveError("a header is damaged")


def _exactly(read: Read, size: int) -> bytes:
    parts = []
    while size:
        parts.append(read(size))
        if not parts[-1]:
            raise ArchiveError("the archive was cut short")
        size -= len(parts[-1])
    return b"".join(parts)


def _padded(size: int) -> int:
    return size + -size % _BLOCK


def _digest(text: str) -> str:
    return "sha256:" + hashlib.sha256(text.encode(errors="replace")).hexdigest()
