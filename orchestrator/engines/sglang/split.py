"""SGLang's separate prefill and decode: Mooncake's transfer, and the counters that show its work."""

from orchestrator.engines.counters import Counters, Transfer
from orchestrator.engines.launch import Launch
from orchestrator.spec.settings import DECODE, PREFILL

TCP_SINCE, _BACKUP_SINCE = (0, 5, 13), (0, 5, 18)
_FAILURES = ("sglang:num_transfer_failed_reqs_total", "sglang:num_bootstrap_failed_reqs_total")


def flags(launch: Launch) -> dict[str, object]:
    if launch.role not in (PREFILL, DECODE):
        return {}
    flags: dict[str, object] = {"disaggregation-mode": launch.role}
    if launch.role == PREFILL:
        if "disaggregation-bootstrap-port" in launch.flags:
            raise ValueError("each replica gets a free --disaggregation-bootstrap-port, and the router too. Remove it")
        flags["disaggregation-bootstrap-port"] = launch.ports["kv"]
    if launch.rdma_ports:
        flags["disaggregation-ib-device"] = ",".join(dict.fromkeys(one.partition(":")[0] for one in launch.rdma_ports))
    elif not () < launch.release < TCP_SINCE:
        flags["disaggregation-transfer-backend"] = "mooncake_tcp"
    if launch.on_cpu and not () < launch.release < _BACKUP_SINCE:
        # Its default keeps a retracted request's KV in memory that CUDA has pinned.
        flags["disaggregation-decode-retraction-backup"] = "cpu_tensor"
    return flags


def environment(launch: Launch) -> dict[str, str]:
    """Do what `mooncake_tcp` does in the releases before it. Mooncake would take any RDMA device that it finds."""
    over_tcp = launch.role in (PREFILL, DECODE) and not launch.rdma_ports
    chosen = launch.flags.keys() & {"disaggregation-ib-device", "disaggregation-transfer-backend"}
    return {"MC_FORCE_TCP": "1"} if over_tcp and not chosen and () < launch.release < TCP_SINCE else {}


def transfer(prefill: Counters, decode: Counters) -> Transfer | None:
    """Prefill counts what it sends. Decode cannot compute a prompt, so all that it served had reached it."""
    if not prefill.has("sglang:"):
        return None
    moved = prefill.total("sglang:kv_transfer_total_mb_sum") > 0
    return Transfer(
        moved=moved,
        tokens=round(decode.total("sglang:prompt_tokens_total")) if moved else 0,
        failed=round(max(sum(map(one.total, _FAILURES)) for one in (prefill, decode))),
    )
