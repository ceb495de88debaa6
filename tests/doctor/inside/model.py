"""A model's folder, whose shards are sparse files of any size."""

import json

LLAMA = {"num_attention_heads": 24, "num_key_value_heads": 4, "num_hidden_layers": 8}
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]


def write_model(folder, config=LLAMA, shard_bytes=16, tensor="mlp.up", kind="BF16"):
    folder.mkdir(parents=True)
    index = {f"layers.{number}.{tensor}": shard for number, shard in enumerate(SHARDS)}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    for name, shard in index.items():
        header = json.dumps({name: {"dtype": kind, "data_offsets": [0, shard_bytes]}}).encode()
        with (folder / shard).open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            file.truncate(8 + len(header) + shard_bytes)
    return folder
