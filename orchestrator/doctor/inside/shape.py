"""The sizes in a model's config.json that decide how it can be split, under the names that engines know."""

from collections.abc import Mapping

from orchestrator.engines.checks import ModelShape

_NESTED = ("thinker_config", "text_config", "llm_config", "language_config")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads", "decoder_attention_heads")
_KV_HEADS = (
    "n_head_kv",
    "num_kv_heads",
    "num_key_value_heads",
    "multi_query_group_num",
    "num_attention_groups",
    "kv_n_heads",
    "n_kv_heads",
)
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers")
_EXPERTS = ("num_experts", "moe_num_experts", "n_routed_experts", "num_local_experts")


def read_shape(config: Mapping[str, object], overrides: object = None) -> ModelShape:
    whole = _merged(config, overrides) if isinstance(overrides, dict) else config
    text = _text_model(whole)
    heads = _first(text, _HEADS)
    multi_query = text.get("multi_query") and not text.get("new_decoder_architecture")
    dense = heads and not any(word in str(whole).lower() for word in ("expert", "moe"))
    return ModelShape(
        heads=heads,
        kv_heads=1 if multi_query else _first(text, _KV_HEADS) or (None if whole.keys() & _NESTED else heads),
        layers=_first(text, _LAYERS),
        stored_layers=_first(_text_model(config), _LAYERS),
        experts=0 if dense else _first(text, _EXPERTS),
        mla=bool(text.get("kv_lora_rank") or text.get("compress_ratios")),
        quantized=bool(whole.get("quantization_config") or text.get("quantization_config")),
    )


def _merged(config: Mapping[str, object], changes: Mapping[str, object]) -> dict[str, object]:
    merged = dict(config)
    for key, value in changes.items():
        old = config.get(key)
        merged[key] = _merged(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return merged


def _text_model(config: Mapping[str, object]) -> dict[str, object]:
    for key in _NESTED:
        if isinstance(inner := config.get(key), dict):
            return _text_model(inner)
    parts = [one for one in map(config.get, ("attn_config", "ffn_config", "moe")) if isinstance(one, dict)]
    return {key: value for part in (*parts, config) for key, value in part.items()}


def _first(config: Mapping[str, object], names: tuple[str, ...]) -> int | None:
    return next((value for name in names if type(value := config.get(name)) is int and value > 0), None)
