"""Ray on a cluster's nodes. It is started again only when its command or environment changes."""

import json
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.node import Node
from orchestrator.engines.vllm import node_variables, per_node_variables
from orchestrator.errors import BedError
from orchestrator.hosts.fanout import fan_out
from orchestrator.node.ray_state import PREFIX
from orchestrator.plan.cells import digest
from orchestrator.plan.commands import NodePlan, plan_cluster, ray_gpus
from orchestrator.secrets import all_spellings, holds_secret, is_secret, secrets_in

START_TIMEOUT = 180.0
_REACH_TIMEOUT = 10.0
_PROBE = "ray-state"


def configure(
    cluster: Cluster, plans: Sequence[NodePlan], secret_env: Mapping[str, str], masked: Iterable[str] = ()
) -> None:
    """Give every node its planned environment, and leave Ray running in it, or stopped if none is planned.

    The nodes mask the secrets of both in their logs, and the values in `masked`.
    """
    by_name = {plan.name: plan for plan in plans}
    key = digest([[plan.env, plan.ray] for plan in plans] + [dict(secret_env)])
    # A Ray that `up` started has vLLM's variables. Another engine ignores them, so they are no reason to restart it.
    spare = {name: node_variables(site.address, not cluster.topology.gpus) for name, site in cluster.sites.items()}
    keys = key, digest([[spare[plan.name] | plan.env, plan.ray] for plan in plans] + [dict(secret_env)])
    per_node = per_node_variables([plan.env for plan in plans])
    token = secrets.token_hex(32)
    written = secrets_in([[plan.env, plan.serve] for plan in plans])
    passed = [value for name, value in secret_env.items() if holds_secret(name, value) or not is_secret(name)]
    hidden = all_spellings({*passed, *written, *masked, token})

    def prepare(node: Node) -> dict[str, Any] | None:
        home = cluster.sites[node.name].home
        files = {
            # Without this file a Ray head asks cloud metadata addresses which cloud it is on.
            f"{home}/ray_bootstrap_config.yaml": "{}\n",
            f"{home}/.config/vllm/ray_non_carry_over_env_vars.json": json.dumps(per_node),
        }
        own = cluster.topology.nodes[node.name].env
        env = by_name[node.name].env | {name: own.get(name, value) for name, value in secret_env.items()}
        if env["HOME"] != home and by_name[node.name].ray:
            raise BedError(f"{node.name}: `env` sets HOME, which must stay private to keep Ray offline. Remove it.")
        reply = node.link.call("configure", env=env, secrets=hidden, files=files)
        job: dict[str, Any] | None = reply["jobs"].get("ray")
        return job

    jobs = cluster.each(prepare).values()
    if all(job and job["exit"] is None and job["note"]["key"] in keys for job in jobs):
        return
    if any(jobs):
        stop(cluster)
    if plans[0].ray:
        _start(cluster, by_name, key, token)


def configure_without_ray(cluster: Cluster, secret_env: Mapping[str, str] | None = None) -> None:
    """The topology's own environment, for probes."""
    bare = cluster.topology.model_copy(update={"launcher": "native"})
    configure(cluster, plan_cluster(bare, cluster.sites), secret_env or {})


def stop(cluster: Cluster, grace: float = 5) -> None:
    def stop_on(node: Node) -> None:
        if left := node.link.call("stop", takes=grace + 25, names=["ray", _PROBE], grace=grace)["left"]:
            raise BedError(f"{node.name}: Ray is still there after SIGKILL: {', '.join(left)}. Check the host.")

    cluster.each(stop_on)


def _start(cluster: Cluster, plans: Mapping[str, NodePlan], key: str, token: str) -> None:
    began, log = time.monotonic(), f"jobs/{cluster.new_name('ray')}.log"
    cluster.progress.status("starting Ray")

    def start_on(node: Node) -> None:
        node.link.call("remove", patterns=["ray/session_2*"])
        node.link.call("write", files={"ray.token": token})
        node.link.call("start", name="ray", argv=plans[node.name].ray, log=log, note={"key": key, "log": log})

    fan_out([cluster.head], start_on).unwrap()
    _await_head(cluster)
    fan_out(list(cluster.nodes.values())[1:], start_on).unwrap()
    gpus = sum(ray_gpus(plan.ray or []) for plan in plans.values())
    state = await_ready(cluster, gpus)
    expected = sorted(site.address for site in cluster.sites.values())
    if state["addresses"] != expected:
        raise BedError(
            f"{cluster.head.name}: Ray knows its nodes as {', '.join(state['addresses'])}, not {', '.join(expected)}. "
            "Set each node's `address`."
        )
    what = f"{state['gpus']} GPUs" if cluster.topology.gpus else "CPU only"
    cluster.progress.say(
        f"Ray {state['version']} counts {state['alive']} nodes, {what} ({time.monotonic() - began:.1f} s)"
    )


def _await_head(cluster: Cluster) -> None:
    """Every node must reach the head's port. A worker that tried too early would back off for 5 s."""
    site, deadline, open_since = cluster.sites[cluster.head.name], time.monotonic() + START_TIMEOUT, None
    target = {"host": site.address, "port": site.ports["ray"], "limit": 1}
    while True:
        refusals = cluster.each(lambda node: node.link.call("reaches", takes=2, **target)["refusal"])
        if not any(refusals.values()):
            return
        _check_running(cluster)
        if not refusals[cluster.head.name]:
            open_since = open_since or time.monotonic()
        if time.monotonic() > (open_since + _REACH_TIMEOUT if open_since else deadline):
            raise BedError(
                f"{name}: cannot reach Ray's head at {site.address}:{site.ports['ray']}: {refusal}. "
                "Check the firewall, or set each node's `address`."
                for name, refusal in refusals.items()
                if refusal
            )


def _check_running(cluster: Cluster) -> None:
    for name, polled in cluster.each(lambda node: node.link.call("poll")).items():
        if (job := polled["jobs"].get("ray")) and job["exit"] is not None:
            lines = tail(cluster.nodes[name], job["note"]["log"])
            remedy = " Add Ray to the image, or use `launcher: native`." if job["exit"] == 127 else ""
            raise BedError(f"{name}: `ray start` ended with status {job['exit']}.{remedy} Its last lines:\n{lines}")


def await_ready(cluster: Cluster, free_gpus: int) -> dict[str, Any]:
    """Wait until Ray itself counts every node, and `free_gpus` that nothing holds."""
    head, deadline = cluster.head, time.monotonic() + START_TIMEOUT
    output = ""
    while (left := deadline - time.monotonic()) > 0:
        log = f"jobs/probes/{cluster.new_name(_PROBE)}.log"
        argv = head.runtime.program(_PROBE, str(len(cluster.nodes)), str(free_gpus), str(left), site_packages=True)
        head.link.call("start", name=_PROBE, argv=argv, log=log, note={})
        status = _await_probe(cluster, deadline + 10)
        output = tail(head, log)
        head.link.call("stop", takes=25, names=[_PROBE], grace=0)
        if "No module named 'ray'" in output:
            raise BedError(f"{head.name}: the engine's Python has no Ray. Add it, or use `launcher: native`.")
        if state := parse_state(output):
            if status == 0:
                return state
            raise BedError(
                f"{head.name}: after {START_TIMEOUT:g} s Ray counts {state['alive']} of {len(cluster.nodes)} nodes and "
                f"{state['free_gpus']} of {free_gpus} free GPUs. Check that the nodes can reach each other."
            )
    raise BedError(f"{head.name}: Ray did not answer within {START_TIMEOUT:g} s. Its probe ended with:\n{output}")


def _await_probe(cluster: Cluster, deadline: float) -> int | None:
    seen = -1
    while time.monotonic() < deadline:
        reply = cluster.head.link.call("poll", takes=0.5, seen=seen, wait=0.5)
        seen = reply["version"]
        _check_running(cluster)
        if (status := reply["jobs"][_PROBE]["exit"]) is not None:
            return int(status)
    return None


def state(head: Node, limit: float = 30) -> dict[str, Any] | None:
    """What Ray counts now, or None if it does not answer."""
    argv = head.runtime.program(_PROBE, "0", "0", "0", site_packages=True)
    return parse_state(head.link.call("run", takes=limit, argv=argv, limit=limit)["output"])


def parse_state(output: str) -> dict[str, Any] | None:
    lines = [line.removeprefix(PREFIX) for line in output.splitlines() if line.startswith(PREFIX)]
    return dict(json.loads(lines[-1])) if lines else None


def tail(node: Node, log: str, lines: int = 8) -> str:
    text = node.link.call("fetch", patterns=[log], offsets={}, final=True)["data"].decode(errors="replace")
    return "\n".join(text.strip().splitlines()[-lines:])
