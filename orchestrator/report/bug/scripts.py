"""A bundle's shell scripts, which reproduce its failure without this tool. They print the plan's own commands."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.plan import tools
from orchestrator.plan.cells import Cell
from orchestrator.plan.commands import endpoint, plan_server
from orchestrator.plan.mounts import model_paths
from orchestrator.plan.sites import Site, assumed_sites
from orchestrator.report.bug.render import render
from orchestrator.report.bug.setup import write_setup
from orchestrator.store.files import read_json, write_text

_VARIABLE = re.compile(r"<\$([A-Z_0-9]+)>")
_MOVED = {"api": 10_000, "ray": 10_000}
"""A script cannot look for free ports, so it keeps off those that a shared host's other users take."""


def write_scripts(folder: Path, cells: list[Cell], manifest: dict[str, Any]) -> None:
    cell, scripts = cells[-1], folder / "scripts"
    sites = _sites(cell)
    plan = plan_server(cell, sites)
    head = sites[cell.topology.head]
    host, port = endpoint(cell, head)
    shared = {"nodes": list(cell.topology.nodes), "cell": cell, "docker": cell.topology.runtime == "docker"}
    texts = {
        "site.sh": render("site.sh", **shared),
        "load.sh": render("load.sh", host=host, port=port, tool=_tool(cell, folder, port), **shared),
        "send.py": render("send.py"),
        "run.sh": render("run.sh", port=port, cause=manifest["failure"]["root_cause"], **shared),
    }
    for number, node in enumerate(plan.nodes, 1):
        env = {name: shell_word(value) for name, value in node.env.items()}
        files = {shell_word(path): shlex.quote(text) for path, text in node.files.items()}
        commands = {role: shell_line(plan.argv(node.name, role) or []) for role in ("ray", "serve")}
        values = {
            "number": number,
            "name": node.name,
            "env": env,
            "files": files,
            "ray_port": head.ports["ray"],
            **commands,
        }
        texts[f"node-{number}.sh"] = render("node.sh", **values, **shared)
    if shared["docker"]:
        texts["container.sh"] = render("container.sh", models=model_paths(cell), **shared)
    texts["setup.sh"] = write_setup(folder, cell)
    for name, text in texts.items():
        write_text(scripts / name, text)
        (scripts / name).chmod(0o755)
    write_text(folder / "README.md", render("README.md", earlier=len(cells) - 1, **manifest, **shared))


def _sites(cell: Cell) -> dict[str, Site]:
    """What only a host can tell becomes a variable of site.sh."""
    sites = {}
    for number, (name, site) in enumerate(assumed_sites(cell.topology).items(), 1):
        env = {key: value for key, value in site.env.items() if key != "NCCL_IB_HCA"} | {"HF_HUB_CACHE": "<$MODELS>"}
        sites[name] = replace(
            site,
            address=f"<$ADDRESS_{number}>",
            interface="<$INTERFACE>",
            ports={key: port + _MOVED.get(key, 0) for key, port in site.ports.items() if key != "ray_client"},
            gpus=tuple(map(str, range(len(site.gpus)))),
            folder="<$WORK>",
            home="<$WORK>/home",
            ray_temp="<$WORK>/ray",
            env=env,
        )
    return sites


def _tool(cell: Cell, folder: Path, port: int) -> str | None:
    salt = (read_json(folder / "lock.json") or {})["seeds"]["salt"] or "-"
    argv = tools.tool_argv(cell, salt)
    if argv is None:
        return None
    return shell_line([word.replace(tools.PORT, str(port)).replace(tools.OUT, "<$OUT>") for word in argv])


def shell_word(text: str) -> str:
    """Quoted, but for our own variables."""
    parts = _VARIABLE.split(text)
    return "".join(f'"${{{part}}}"' if odd % 2 else shlex.quote(part) for odd, part in enumerate(parts) if part) or "''"


def shell_line(argv: list[str]) -> str:
    return " ".join(map(shell_word, argv))
