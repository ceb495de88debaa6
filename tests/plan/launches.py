"""Each way to launch vLLM on two hosts with eight GPUs each, and the flags that each node must get."""

from tests.support.planning import plan, write

H, W = "192.0.2.1", "192.0.2.2"
TOPOLOGY = f"""\
version: 1
nodes:
  a: {{ssh: a, address: {H}}}
  b: {{ssh: b, address: {W}}}
gpus: {{model: B200, per_node: 8}}
"""
API = "--host 127.0.0.1 --port 8000"
TP_PP = "--tensor-parallel-size 8 --pipeline-parallel-size 2"
EP = "--data-parallel-size 16 --enable-expert-parallel"
MASTER = f"--master-addr {H} --master-port 29501"
RPC = "--data-parallel-rpc-port 29550"
WIDE = "--tensor-parallel-size 16"


def local(size):
    return f"--data-parallel-size-local {size} --data-parallel-address {H}"


# name: (launcher, serve, the head's flags, the other node's flags)
LAUNCHES = {
    "tp-pp-ray": ("ray", "-tp 8 -pp 2", f"{API} {TP_PP} --distributed-executor-backend ray", None),
    "tp-pp-native": (
        "native",
        "-tp 8 -pp 2",
        f"{API} {TP_PP} --nnodes 2 --node-rank 0 {MASTER}",
        f"{TP_PP} --nnodes 2 --node-rank 1 {MASTER} --headless",
    ),
    "dp-one-node": ("native", "-dp 8 -ep", f"{API} --data-parallel-size 8 --enable-expert-parallel", None),
    "dp-native": (
        "native",
        "-dp 16 -ep -asc 2",
        f"{API} {EP} {local(8)} {RPC} --api-server-count 2",
        f"{EP} {local(8)} --data-parallel-start-rank 8 {RPC} --headless",
    ),
    # vLLM's short form with --nnodes is planned as the explicit one, which older releases take too.
    "dp-short-form": (
        "native",
        "-dp 16 -ep",
        f"{API} {EP} {local(8)} {RPC}",
        f"{EP} {local(8)} --data-parallel-start-rank 8 {RPC} --headless",
    ),
    "dp-ray": ("ray", "-dp 16 -ep", f"{API} {EP} --data-parallel-backend ray {local(8)} {RPC}", None),
    "dp-chosen-local-size": (
        "native",
        "-dp 8 -dpl 4",
        f"{API} --data-parallel-size 8 {local(4)} {RPC}",
        f"--data-parallel-size 8 {local(4)} --data-parallel-start-rank 4 {RPC} --headless",
    ),
    "dcp": (
        "native",
        "-tp 16 -dcp 4",
        f"{API} {WIDE} --decode-context-parallel-size 4 --nnodes 2 --node-rank 0 {MASTER}",
        f"{WIDE} --decode-context-parallel-size 4 --nnodes 2 --node-rank 1 {MASTER} --headless",
    ),
}


def planned_nodes(folder, launcher, serve, topology=TOPOLOGY):
    write(folder, topology, "t.yaml")
    text = f"version: 1\ntopology: t\nmodel: /m\nlauncher: {launcher}\nserve: {serve}"
    return plan(folder, text, base="")["cells"][0]["nodes"]


def serve_argv(node):
    return next((argv for argv in node["commands"] if argv[0] == "vllm"), None)


def assert_routes(read, kv_port=lambda parsed: None):
    """`read` has a server's jobs with what their parsers made of them. The router, last, must know every replica."""
    found = {"prefill": [], "decode": [], "serve": []}
    for job, parsed in read[:-1]:
        if job.ready:
            url = f"http://{parsed['host']}:{parsed['port']}"
            found[job.role].append([url, kv_port(parsed)] if job.role == "prefill" else url)
    router, parsed = read[-1]
    assert [parsed[key] for key in ("prefill_urls", "decode_urls", "worker_urls")] == list(found.values())
    assert (parsed["host"], parsed["port"], parsed["prometheus_host"]) == ("127.0.0.1", router.ready.port, "127.0.0.1")
