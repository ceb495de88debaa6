# SGLang on 16 B200s: one host prefills, the other decodes, and Mooncake carries KV over InfiniBand.
# NOT RUN on this hardware. Its commands have passed SGLang's parser, and a smaller split has run on CPUs.
version: 1
topology: b200x16-dp-ep
engine: sglang
image: {version: 1.0.1}
model: deepseek-ai/DeepSeek-V3.1
parallelism: {dp: 8, expert_parallel: true}
serve:
  context-length: 16384
  moe-a2a-backend: deepep
roles:
  prefill:
    serve: {deepep-mode: normal}
  decode:
    serve: {deepep-mode: low_latency, max-running-requests: 1024}  # DeepEP's buffer holds 128 for each rank
bench:
  num-prompts: 1024
  random-input-len: 4096
  random-output-len: 512
matrix:
  bench.max-concurrency: [64, 256]
