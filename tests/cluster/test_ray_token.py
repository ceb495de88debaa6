"""Ray before 2.52 ignores the token that it is given. The stand-ins have the files and commands of real releases."""

import os
import sys
from types import SimpleNamespace

import pytest

from orchestrator.cluster.ray_token import require_token
from orchestrator.errors import BedError
from orchestrator.hosts.local import LocalShell
from orchestrator.spec.topology import Topology

NO_COMMAND = "echo \"Error: No such command '$1'.\"; exit 2"
OFF = {"RAY_AUTH_MODE": "disabled"}


def install(folder, script, python=False, files=()):
    """Return the variables under which this is the `ray` that a node finds."""
    for name in ("__init__.py", *files):
        (folder / "site/ray" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "site/ray" / name).touch()
    (folder / "ray").write_text(f"#!{sys.executable if python else '/bin/sh'}\n{script}\n")
    (folder / "ray").chmod(0o755)
    return {"PATH": f"{folder}:{os.defpath}", "PYTHONPATH": str(folder / "site")}


def problem(env, /, **topology):
    def run(argv, limit):
        result = LocalShell().run(["env", *(f"{name}={value}" for name, value in env.items()), *argv])
        return result.status, result.text

    node = SimpleNamespace(name="a", supervisor=SimpleNamespace(run=run))
    topology = Topology.model_validate({"name": "t", "nodes": {"a": {}}, **topology})
    try:
        return require_token(node, topology, {"RAY_AUTH_MODE": "token", **env})
    except BedError as error:
        return str(error)


@pytest.mark.parametrize(
    ("script", "python", "files", "expected"),
    [
        ("raise SystemExit(2)", True, (), "has no tokens"),
        ("raise SystemExit('not to be run')", True, ["_private/authentication/authentication_token_setup.py"], None),
        ("print('a later release has moved its files')", True, (), None),
        (NO_COMMAND, False, (), "has no tokens"),
        ("echo ImportError: no msgpack; exit 1", False, (), "`ray` does not run: ImportError: no msgpack"),
    ],
)
def test_what_is_installed_decides(tmp_path, script, python, files, expected):
    found = problem(install(tmp_path, script, python, files))
    assert expected in found if expected else found is None


def test_real_ray_passes():
    assert problem({"PATH": os.path.dirname(sys.executable)}) is None


def test_only_the_user_may_do_without_a_token(tmp_path):
    env = install(tmp_path, NO_COMMAND) | OFF
    assert problem(env) is None
    assert "only you may do" in problem(env, guarded=True)
    assert problem(env, guarded=True, env=OFF) is None


@pytest.mark.slow
def test_no_node_starts_ray_if_one_has_no_tokens(user, tmp_path):
    def node(name, answer):
        script = f'[ "$1" != start ] || {{ touch {tmp_path}/started; exit 1; }}; {answer}'
        return {"env": {"PATH": install(tmp_path / name, script)["PATH"]}}

    nodes = {"a": node("new", "exit 0"), "b": node("old", NO_COMMAND)}
    said = user.run("up", user.topology(launcher="ray", nodes=nodes), status=3).stderr
    assert "b: its Ray has no tokens" in said and "RAY_AUTH_MODE: disabled" in said
    assert not (tmp_path / "started").exists()
    user.assert_nothing_left()
