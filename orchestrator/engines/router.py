"""A router's command: the playbook's own, or the one that vLLM's and SGLang's routers both take."""

from orchestrator.engines.launch import Job, Routing, flag_argv
from orchestrator.engines.template import with_flags
from orchestrator.spec.settings import DECODE, PREFILL, SERVE

_LOOPBACK = "127.0.0.1"


def own_router(template: str, routing: Routing) -> Job:
    values = {
        "host": routing.host,
        "port": routing.ports["api"],
        "metrics_port": routing.ports["metrics"],
        "urls": {role: [one.url for one in workers] for role, workers in routing.workers.items()},
        "kv_ports": {role: [one.kv_port for one in workers] for role, workers in routing.workers.items()},
    }
    return Job(with_flags(template, values, routing.flags))


def router_job(module: str, split_flag: str, routing: Routing, tells_kv_ports: bool) -> Job:
    workers = routing.workers
    if SERVE in workers:
        behind = ["--worker-urls", *(one.url for one in workers[SERVE])]
    else:
        behind = [split_flag]
        for one in workers[PREFILL]:
            behind += ["--prefill", one.url, *[str(one.kv_port)] * tells_kv_ports]
        behind += [word for one in workers[DECODE] for word in ("--decode", one.url)]
    flags = {
        "host": routing.host,
        "port": routing.ports["api"],
        # Its own counters would otherwise be on every interface, at a port that every router on the host wants.
        "prometheus-host": _LOOPBACK,
        "prometheus-port": routing.ports["metrics"],
        "worker-startup-check-interval": 1,
    }
    flags |= {name: value for name, value in routing.flags.items() if name not in ("host", "port")}
    argv = flag_argv({name: value for name, value in flags.items() if value is not False})
    return Job(["python3", "-m", module, *behind, *argv])
