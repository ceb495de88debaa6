"""A bundle packs to the same bytes, and a stranger's file unpacks inside its folder or is refused."""

import gzip
import io
import os
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.store import archive
from orchestrator.store.archive import read_archive, write_archive

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=20)


def member(name, kind=tarfile.REGTYPE, data=b"", format=tarfile.PAX_FORMAT, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf(format) + data + bytes(-len(data) % 512)


def tar(*members):
    return b"".join(members) + bytes(1024)


def packed(*members):
    return gzip.compress(tar(*members), mtime=0)


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fill(folder, content):
    for name, data in content.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def unpack(data):
    """The files, or the message. Either way nothing else is left."""
    with tempfile.TemporaryDirectory() as name:
        folder = fill(Path(name), {"in": data})
        try:
            read_archive(folder / "in", folder / "out")
        except InputError as error:
            assert os.listdir(folder) == ["in"]
            assert str(error).startswith(f"{folder / 'in'}: ")
            assert str(error).isprintable()
            return str(error)
        assert sorted(os.listdir(folder)) == ["in", "out"]
        assert not any(path.is_symlink() or not (path.is_file() or path.is_dir()) for path in folder.rglob("*"))
        return files(folder / "out")


A = member("repro/a", data=b"one")
GOOD = packed(A)


def test_the_same_content_gives_the_same_bytes(tmp_path):
    one, two = fill(tmp_path / "one", {"a": b"1", "b/c": b"2"}), fill(tmp_path / "two", {"b/c": b"2", "a": b"1"})
    os.utime(two / "a", (1, 1))
    (two / "a").chmod(0o600)
    (two / "link").symlink_to(one)
    write_archive(tmp_path / "one.tar.gz", one)
    for _ in range(2):
        write_archive(two / "two.tar.gz", two)
        assert (two / "two.tar.gz").read_bytes() == (tmp_path / "one.tar.gz").read_bytes()
    with tarfile.open(tmp_path / "one.tar.gz") as result:
        assert result.getnames() == ["repro/a", "repro/b/c"]


def test_only_the_executable_bit_is_kept(tmp_path):
    fill(tmp_path, {"in": packed(member("repro/a", mode=0o6777, uid=7), member("repro/b", mode=0))})
    read_archive(tmp_path / "in", tmp_path / "out")
    assert [(tmp_path / "out" / name).stat().st_mode & 0o7777 for name in "ab"] == [0o755, 0o644]


def test_a_bundle_reads_as_people_pass_it_on():
    folders = [member(name, tarfile.DIRTYPE) for name in ("./", "./repro/")]
    litter = [member(name) for name in ("._repro", "repro/._a", "repro/.DS_Store")]
    for data in (tar(A), packed(*folders, member("./repro/a", data=b"one")), packed(*litter, A)):
        assert unpack(data) == {"a": b"one"}
    assert unpack(packed(member("repro/" + "n" * 200, format=tarfile.GNU_FORMAT))) == {"n" * 200: b""}


REFUSED = [
    ("is empty", b""),
    ("not a tar.gz", b"hello"),
    ("zip file", b"PK\3\4..."),
    ("HTML page", b"\n<!DOCTYPE html>"),
    ("no tar archive", gzip.compress(b"hello")),
    ("truncated", GOOD[:-5]),
    ("truncated", gzip.compress(A)),
    ("corrupt", GOOD[:-8] + bytes(8)),
    ("corrupt", packed(A, b"x" * 512)),
    ("after its end", packed(A, bytes(2**21))),
    ("no files", packed()),
    ("absolute", packed(member("/repro/a"))),
    ("leads out", packed(A, member("repro/../a"))),
    ("backslash", packed(member("repro/a\\b"))),
    ("control", packed(member("repro/a\x1b"))),
    ("control", packed(member("repro/é\0b"))),
    ("too long", packed(member("repro/" + "a" * 256))),
    ("deep", packed(member("repro/" + "a/" * 40 + "a"))),
    ("outside", packed(member("other/a"))),
    ("symbolic link", packed(member("repro/a", tarfile.SYMTYPE, linkname="b"))),
    ("hard link", packed(A, member("repro/b", tarfile.LNKTYPE, linkname="repro/a"))),
    ("device", packed(member("repro/a", tarfile.CHRTYPE))),
    ("FIFO", packed(member("repro/a", tarfile.FIFOTYPE))),
    ("sparse", packed(member("repro/a", tarfile.GNUTYPE_SPARSE))),
    ("sparse", packed(member("repro/a", pax_headers={"GNU.sparse.major": "1"}))),
    ("twice", packed(A, A)),
    ("a file and a folder", packed(A, member("repro/a/b"))),
    ("a file and a folder", packed(member("repro/a/b"), A)),
    ("more than 2048 MiB", packed(member("repro/a", size=2**31))),
    ("more than 2048 MiB", packed(member("repro/a", size=2**40))),
    ("too large", packed(member("x", tarfile.XHDTYPE, size=2**30))),
    ("too large", packed(member("x", tarfile.GNUTYPE_LONGNAME, size=2**30))),
    ("in a row", packed(*[member("x", tarfile.XHDTYPE)] * 9)),
]


@pytest.mark.parametrize(("fact", "data"), REFUSED, ids=[fact for fact, _ in REFUSED])
def test_refused(fact, data):
    assert fact in unpack(data)


def test_the_limits_hold(monkeypatch):
    monkeypatch.setattr(archive, "MAX_MEMBERS", 2)
    assert "more than 2 files" in unpack(packed(*[member("._a")] * 3))
    assert "more than 2 files" in unpack(packed(member("repro/a/b/c")))
    monkeypatch.setattr(archive, "MAX_PACKED", 10)
    assert "larger than" in unpack(GOOD)


def test_bad_paths_are_refused(tmp_path):
    fill(tmp_path, {"in": GOOD})
    for path, into, fact in [("none", "out", "No such file"), (".", "out", "not a file"), ("in", ".", "not an empty")]:
        with pytest.raises(InputError, match=fact):
            read_archive(tmp_path / path, tmp_path / into)
    assert files(tmp_path) == {"in": GOOD}


FILE_NAMES = st.lists(st.sampled_from(["a", "é b", "n" * 120]), max_size=3).map(lambda parts: "/".join([*parts, "f"]))
NAMES = st.lists(st.sampled_from(["repro", "a", "..", ".", "", "\\", "\n", "._a", "é"]), max_size=3).map("/".join)
KINDS = st.sampled_from([b"0", b"0", b"0", b"5", b"1", b"2", b"6", b"7", b"S", b"L", b"x", b"g", b"?"])


@seeded
@given(st.dictionaries(FILE_NAMES, st.binary(max_size=600), min_size=1, max_size=3))
def test_round_trip(content):
    with tempfile.TemporaryDirectory() as name:
        write_archive(Path(name, "out"), fill(Path(name, "in"), content))
        assert unpack(Path(name, "out").read_bytes()) == content


@seeded
@given(st.lists(st.tuples(NAMES, KINDS), max_size=3))
def test_any_members_unpack_inside_or_are_refused(entries):
    unpack(packed(*(member(f"repro/{name}", kind) for name, kind in entries)))


@seeded
@given(st.booleans(), st.integers(0, 2000), st.binary(max_size=3))
def test_damaged_bytes_unpack_inside_or_are_refused(compressed, at, patch):
    data = io.BytesIO(GOOD if compressed else tar(member("repro/é"), A))
    data.seek(at % len(data.getvalue()))
    data.write(patch) if patch else data.truncate()
    result = unpack(data.getvalue())
    assert not compressed or isinstance(result, str) or result == {"a": b"one"}
