# A real hang without a GPU: real vLLM on two Ray nodes, with the second rank frozen after five requests.
# /health stays 200 throughout. The run names the stuck request and the frozen rank.
version: 1
topology: local
image: {version: 0.32.0}
model: distilbert/distilgpt2
parallelism: {tp: 2}
serve:
  enforce-eager: true
  dtype: float32
  max-model-len: 512
bench:
  num-prompts: 16
  max-concurrency: 1
  random-input-len: 32
  random-output-len: 16
faults:
  - {action: freeze, after: 5}
expect:
  - {outcome: hang, category: engine_stall}
