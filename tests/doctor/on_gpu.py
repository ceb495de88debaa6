"""On a machine with a GPU, torch and `transformers serve`: discover, doctor, and a matrix against a real model server.

python -m tests.doctor.on_gpu FOLDER
"""

import csv
import json
import subprocess
import sys
from pathlib import Path

PLAYBOOK = """\
version: 1
topology: here.yaml
launcher: native
engine: custom
model: {model}
command: python3 -m transformers.cli.transformers serve {{{{ model }}}} --host {{{{ host }}}} --port {{{{ port }}}}
serve: {{device: "{device}"}}
env: {{HF_HUB_OFFLINE: 1}}
bench: {{backend: openai-chat, num-prompts: 8, max-concurrency: 1, random-output-len: 64, ignore-eos: false}}
matrix:
  bench.random-input-len: [32, 512]
"""


def write_random_model(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({f"w{number}": number for number in range(8000)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w1", pad_token="w1")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 4, "num_attention_heads": 8}
    LlamaForCausalLM(LlamaConfig(vocab_size=8000, eos_token_id=1, **sizes)).save_pretrained(folder)


def orchestrator(folder, *args):
    print("$ orchestrator", *args, flush=True)
    subprocess.run([sys.executable, "-m", "orchestrator", *args], cwd=folder, check=True)


def main(folder):
    import torch

    folder.mkdir(parents=True)
    write_random_model(folder / "model")
    device = "cuda:0" if torch.cuda.is_available() else "cpu"
    (folder / "serve.yaml").write_text(PLAYBOOK.format(model=folder / "model", device=device))
    orchestrator(folder, "discover", "local", "-o", "here.yaml")
    print((folder / "here.yaml").read_text())
    orchestrator(folder, "doctor", "here.yaml", "serve.yaml")
    orchestrator(folder, "matrix", "run", "serve.yaml", "--out", "run")
    cell = json.loads((folder / "run/summary.json").read_text())["cells"][0]
    rows = list(csv.DictReader(next((folder / "run" / cell["folder"]).glob("nodes/*/telemetry.csv")).open()))
    print(len(rows), "rows of telemetry, the last:", rows[-1])
    assert max(float(row["gpu0_memory_mib"] or 0) for row in rows) > 100


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
