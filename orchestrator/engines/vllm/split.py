"""vLLM's separate prefill and decode: the NIXL connector, and the counters that show its work."""

from orchestrator.engines.counters import Counters, Transfer
from orchestrator.engines.launch import Launch
from orchestrator.spec.settings import DECODE, PREFILL

_KV_ROLES = {PREFILL: "kv_producer", DECODE: "kv_consumer"}
_BY_SOURCE = "vllm:prompt_tokens_by_source_total"


def flags(launch: Launch) -> dict[str, object]:
    """Return the connector's flag. The keys that the playbook gives it lie over ours."""
    if launch.role not in _KV_ROLES:
        return {}
    config = {"kv_connector": "NixlConnector", "kv_role": _KV_ROLES[launch.role]}
    config |= {"kv_buffer_device": "cpu"} if launch.on_cpu else {}
    own = launch.flags.get("kv-transfer-config") or {}
    return {"kv-transfer-config": config | own if isinstance(own, dict) else own}


def environment(launch: Launch) -> dict[str, str]:
    if launch.role not in _KV_ROLES:
        return {}
    env = {"VLLM_NIXL_SIDE_CHANNEL_HOST": launch.address, "VLLM_NIXL_SIDE_CHANNEL_PORT": str(launch.ports["kv"])}
    if not launch.rdma_ports:  # UCX would otherwise try every interface, and fail on one that leads nowhere.
        env |= {"UCX_NET_DEVICES": launch.interface} | ({"UCX_TLS": "tcp"} if launch.on_cpu else {})
    return env


def transfer(prefill: Counters, decode: Counters) -> Transfer | None:
    """Decode counts each prompt token by its source. Its hits in the external cache include failed transfers."""
    if not (decode.has(_BY_SOURCE) or decode.has("vllm:nixl_")):
        return None
    tokens = round(decode.total(_BY_SOURCE, 'source="external_kv_transfer"')) if decode.has(_BY_SOURCE) else None
    # Some releases compute each prompt's last token again, to get its logits.
    computed = decode.total(_BY_SOURCE, 'source="local_compute"') - decode.total("vllm:request_success_total")
    return Transfer(
        moved=decode.total("vllm:nixl_bytes_transferred_sum") > 0 if tokens is None else tokens > 0,
        tokens=tokens,
        recomputed=max(0, round(computed)),
        failed=round(sum(one.total("vllm:nixl_num_failed_transfers_total") for one in (prefill, decode))),
        expired=round(prefill.total("vllm:nixl_num_kv_expired_reqs_total")),
        late=round(prefill.total("vllm:nixl_num_notifications_after_expiry_total")),
    )
