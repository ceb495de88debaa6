# vllm-project/vllm#40969: on two DGX Sparks, with full CUDA graphs, a chat request never ends.
# There is no exception and the GPUs stay at 100 %. Piecewise graphs and eager mode work.
version: 1
topology: gb10x2-tp-roce
# The reporter ran vLLM 4d51588 with PR 40923, the image vllm/vllm-openai:deepseekv4-cu130, torch 2.10 and a third
# party's shim. Without that shim the commit cannot run this model here: FlashMLA and DeepGEMM lack SM 12.1.
# Replace `unavailable` with `from: NAME`, an image that serves the model on your Sparks.
image:
  unavailable: The report's stack is not public, and its vLLM commit alone cannot run DeepSeek V4 on a GB10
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
