import ast
import hashlib
import io
import json
import tarfile
import threading
from dataclasses import replace
from ipaddress import IPv4Interface
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.imaging.ship import direct
from orchestrator.imaging.ship.image_info import describe
from orchestrator.imaging.ship.images import read_load_output
from orchestrator.imaging.ship.survey import File, Survey
from orchestrator.node import transfer
from orchestrator.node.transfer.archive import ArchiveError, chain_ids, omissible, pieces
from orchestrator.node.transfer.lanes import Lane, spread

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def sha(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def tar(members, form):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form) as archive:
        for name, data in sorted(members.items()):
            info = tarfile.TarInfo(name)
            info.size = len(data)
            if form == tarfile.PAX_FORMAT:  # As Docker writes a layer of over 8 GiB.
                info.pax_headers = {"size": str(len(data))}
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def oci(layers):
    return {f"blobs/sha256/{sha(data)[7:]}": data for data in layers} | {"index.json": b"{}", "manifest.json": b"[]"}


def legacy(layers):
    members, parent = {"manifest.json": b"[]"}, {}
    for data, chain in zip(layers, chain_ids([sha(data) for data in layers]), strict=True):
        hashed = {"created": "1970-01-01T00:00:00Z", "layer_id": chain} | {k: f"sha256:{v}" for k, v in parent.items()}
        name = sha(json.dumps(hashed, separators=(",", ":")).encode())[7:]
        document = {"id": name, **parent, "created": hashed["created"], "os": "linux"}
        members |= {f"{name}/VERSION": b"1.0", f"{name}/json": json.dumps(document).encode(), f"{name}/layer.tar": data}
        parent = {"parent": name}
    return members


@seeded
@given(
    st.lists(st.binary(min_size=4, max_size=1500).map(b"layer".__add__), min_size=1, max_size=5),
    st.integers(0, 5),
    st.sampled_from([oci, legacy]),
    st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.integers(1, 2000),
)
def test_exactly_the_shared_layers_are_left_out(layers, shared, layout, form, step):
    members, digests = layout(layers), [sha(data) for data in layers]
    whole = tar(members, form)
    stream = io.BytesIO(whole)
    found = list(pieces(lambda size: stream.read(min(size, step)), digests))
    assert b"".join(data for _, data in found) == whole
    omit = omissible(digests, shared)
    with tarfile.open(fileobj=io.BytesIO(b"".join(data for layer, data in found if layer not in omit))) as archive:
        kept = {one.name: archive.extractfile(one).read() for one in archive}
    assert kept == {name: data for name, data in members.items() if data in layers[shared:] or data not in layers}


@seeded
@given(st.integers(0, 4000), st.binary(max_size=20), st.booleans(), st.sampled_from([oci, legacy]))
def test_a_damaged_archive_is_refused_or_passed_on_unchanged(at, junk, cut, layout):
    whole = tar(layout([b"one", b"two"]), tarfile.PAX_FORMAT)
    damaged = whole[:at] + junk + (b"" if cut else whole[at + len(junk) :])
    passed = b""
    try:
        for _, data in pieces(io.BytesIO(damaged).read, [sha(b"one"), sha(b"two")]):
            passed += data
    except ArchiveError:
        assert damaged.startswith(passed)
    else:
        assert passed == damaged


@seeded
@given(st.lists(st.sampled_from([b"wrote", b"stat", b"free", b"link", b"81a4 3 1.5"]) | st.binary(max_size=9)))
def test_a_damaged_ledger_vouches_for_nothing_and_spoils_nothing_before_it(fields):
    survey = Survey()
    survey.read(b"stat\x0081a4 7 2.5\0./a b\nc\0" + b"\0".join(fields))
    assert survey.files["a b\nc"] == File(7, "2.5", 0o644)
    assert survey.digest("a b\nc") is None


def test_content_is_the_same_on_old_and_new_engines():
    common = {"Os": "linux", "Architecture": "arm64", "RootFS": {"Layers": [sha(b"a")]}}
    unset = {"Hostname": "", "Image": sha(b"parent"), "User": "", "Labels": None, "OnBuild": None, "Tty": False}
    old = describe(common | {"Id": sha(b"config"), "Size": 9, "Config": {"Cmd": ["sh"], **unset}})
    new = describe(common | {"Id": sha(b"index"), "Size": 4, "Variant": "v8", "Config": {"Cmd": ["sh"]}})
    assert (old.content, old.platform) == (new.content, "linux/arm64")
    for change in ({"Config": {"Cmd": ["bash"]}}, {"RootFS": {"Layers": [sha(b"b")]}}, {"Architecture": "amd64"}):
        assert describe(common | {"Id": old.id, "Config": {"Cmd": ["sh"]}} | change).content != old.content


def test_a_failure_to_unpack_is_noticed():
    loaded = f"Loaded image ID: {sha(b'')}\n"
    assert read_load_output(loaded) == ([sha(b"")], "")
    assert read_load_output(f"{loaded}Error unpacking image x: not found\n")[1] == "Error unpacking image x: not found"


def test_a_stuck_reader_is_dropped_and_the_other_gets_everything():
    got, release = [], threading.Event()
    stuck, fine = Lane(lambda _: release.wait(), lambda: None, ()), Lane(got.append, lambda: None, ())
    spread([(None, b"x")] * 100, [stuck, fine], patience=0.1)
    fine.thread.join(5)
    release.set()
    assert (len(got), stuck.stalled, fine.stalled) == (100, True, False)


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [
        (["192.0.2.2/24", "198.51.100.2/24"], ["198.51.100.1", "192.0.2.1"]),
        (["203.0.113.2/24"], ["192.0.2.1"]),
        (["192.0.2.1/24"], []),
    ],
)
def test_the_fabric_is_tried_first_and_no_address_that_the_target_has_too(trio, theirs, expected):
    def facts(addresses):
        named = [(f"eth{n}", IPv4Interface(one)) for n, one in enumerate([*addresses, "127.0.0.1/8", "172.17.0.1/16"])]
        return replace(trio[0].facts, addresses=named, default_interface="eth0", ssh_address="192.0.2.1")

    assert direct.addresses(facts(["192.0.2.1/24", "198.51.100.1/24"]), facts(theirs)) == expected


@pytest.mark.parametrize("name", ["archive", "lanes", "peer"])
def test_what_runs_on_hosts_is_python_3_9(name):
    tree = ast.parse(Path(transfer.__file__).with_name(f"{name}.py").read_text(), feature_version=(3, 9))
    assert any(isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in tree.body)
