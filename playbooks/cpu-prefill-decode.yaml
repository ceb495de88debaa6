# Real vLLM on the CPU, split into a prefill and a decode worker behind its router. Needs no GPU.
# The cell passes only if decode's own counters show that KV reached it.
version: 1
topology: local
image: {version: 0.32.0}
model: distilbert/distilgpt2
parallelism: {tp: 1}
serve:
  enforce-eager: true
  dtype: float32
  max-model-len: 512
roles:
  prefill: {}
  decode: {}
bench:
  num-prompts: 4
  max-concurrency: 2
  random-input-len: 200
  random-output-len: 8
expect:
  metrics: {kv_transferred_tokens: {min: 1}}
