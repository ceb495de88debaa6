# vllm-project/vllm#40969: on two DGX Sparks, with full CUDA graphs, a chat request never ends.
# There is no exception and the GPUs stay at 100 %. Piecewise graphs and eager mode work.
version: 1
topology: gb10x2-tp-roce
image: {ref: 4d51588, prs: [40923], cuda: "13.0"}
model: /models/DeepSeek-V4-Flash
serve:
  max-model-len: 32768
  moe-backend: marlin
  kv-cache-dtype: fp8_ds_mla
  gpu-memory-utilization: 0.78
  compilation-config: {cudagraph_mode: FULL_AND_PIECEWISE}
bench:
  backend: openai-chat
  num-prompts: 64  # The report hung at request 6 or 7, others only past request 40.
  max-concurrency: 1
  random-input-len: 80
  random-output-len: 64
matrix:
  serve.compilation-config.cudagraph_mode: [FULL_AND_PIECEWISE, PIECEWISE]
  include:
    - {serve.enforce-eager: true, serve.compilation-config.cudagraph_mode: NONE}
expect:
  - when: {serve.compilation-config.cudagraph_mode: FULL_AND_PIECEWISE}
    outcome: hang
    category: engine_stall
