# vllm-project/vllm#27043: DeepSeek V3.2 on eight B200s starts cleanly, then dies under load with
# `CUDA error (...mla_combine.cu:201): invalid configuration argument`.
version: 1
topology: b200x8-dp-ep
# The report used a source checkout and names no commit. This is the release that was current then;
# to test a checkout of your own, write: image: {source: ../vllm}
image: {version: 0.11.0}
model: deepseek-ai/DeepSeek-V3.2-Exp
serve:
  port: 9256
bench:
  dataset-name: random
  random-input-len: 256
  random-output-len: 256
  request-rate: inf
  num-prompts: 1024
matrix:
  # The control comes first, on the same server: a light load must pass.
  bench.num-prompts: [8, 1024]
expect:
  - when: {bench.num-prompts: 1024}
    outcome: crash
    category: cuda_launch_config
    pattern: invalid configuration argument
