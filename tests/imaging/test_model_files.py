import pytest

from orchestrator.imaging.model_files import looks_complete, needed_files

SHARDS = "model-00001-of-00002.safetensors model-00002-of-00002.safetensors"


@pytest.mark.parametrize(
    ("wanted", "unwanted"),
    [
        ("config.json merges.txt model.safetensors", "pytorch_model.bin tf_model.h5 README.md onnx/config.json"),
        (f"{SHARDS} model.safetensors.index.json", "consolidated.safetensors pytorch_model.bin.index.json"),
        ("model.safetensors", "model.fp16.safetensors original/consolidated.00.pth original/params.json"),
        ("consolidated.safetensors params.json tekken.json tokenizer.model.v3", ".gitattributes"),
        ("pytorch_model-00001-of-00001.bin pytorch_model.bin.index.json", "training_args.bin optimizer.pt"),
        ("model.safetensors modeling_x.py chat_template.jinja tiktoken.model", "checkpoint-9/model.safetensors"),
        ("model.safetensors 1_Pooling/config.json 2_Dense/model.safetensors", "2_Dense/pytorch_model.bin"),
    ],
)
def test_what_is_downloaded(wanted: str, unwanted: str) -> None:
    assert set(needed_files(f"{wanted} {unwanted}".split(), weights=True)) == set(wanted.split())


@pytest.mark.parametrize(
    ("names", "complete"),
    [
        (f"config.json tokenizer.json {SHARDS}", True),
        ("config.json tokenizer.json model-00001-of-00002.safetensors", False),
        ("config.json vocab.json model.safetensors", False),
        ("config.json tokenizer.json", False),
    ],
)
def test_judging_a_copy_by_its_names(names: str, complete: bool) -> None:
    assert looks_complete(names.split(), weights=True) is complete
