"""Secrets are masked on their way to the disk, and in files that others write."""

import os

from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.node.files import Files
from orchestrator.node.log_writer import _Log

SECRETS = frozenset([b"hf_secret", b"hf_secret_longer"])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from([*sorted(SECRETS), b"hf_", b"text\n", b"secret"]), max_size=8), st.integers(1, 20))
def test_a_secret_is_masked_however_it_is_cut(tmp_path_factory, parts, step):
    path, whole = tmp_path_factory.mktemp("node") / "log", b"".join(parts)
    log, files = _Log(os.open(path, os.O_WRONLY | os.O_CREAT)), Files("")
    for start in range(0, len(whole), step):
        log.write(whole[start : start + step], SECRETS)
    os.close(log.descriptor)
    files.secrets = SECRETS
    assert path.read_bytes() == files.mask(whole)


def test_a_growing_file_is_masked_in_place(tmp_path):
    files = Files(str(tmp_path))
    files.secrets = SECRETS
    for piece in (b"a hf_se", b"cret b"):
        with (tmp_path / "log").open("ab") as file:
            file.write(piece)
        files.mask_in_place(["*"])
    assert (tmp_path / "log").read_bytes() == b"a ********* b"
